"""ColonFormer, as the paper describes it, and our variant D."""

from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from colonformer_trt.core.errors import InputError, warn
from colonformer_trt.core.frames import Size
from colonformer_trt.core.variants import DATA_LICENCE, Architecture, WeightsInfo
from colonformer_trt.model import dino
from colonformer_trt.model.decoder import MlpDecoder, UPerDecoder, resize
from colonformer_trt.model.encoder import Encoder
from colonformer_trt.model.refinement import AxialPass, Refiner

RANGE_SLACK = 0.25  # for overshoot from resizing or noise; scaled pictures go far past it
IMAGENET_SCALING = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ColonFormer(nn.Module):
    """The network, with random weights. `from_pretrained` loads a trained one.

    `info` holds its input size and scaling, and its licence. `load_state_dict` restores it.

    Args:
        variant: "XXS", "XS", "S", "L", "XL", "XXL" or "D".
        encoder: "mit" (the default) or "pvt". D has parts of its own.
        decoder: "uper" (the default) or "mlp".
        refinement: "ra-ra" (the default), "a-ra" or "none".
        size: The size that pictures are resized to, 352 or "448x352". The default is the variant's.
    """

    def __init__(
        self,
        variant: Architecture | str = "L",
        *,
        encoder: str | None = None,
        decoder: str | None = None,
        refinement: str | None = None,
        size: int | str | None = None,
    ) -> None:
        super().__init__()
        named = Architecture().changed(variant=variant) if isinstance(variant, str) else variant
        architecture = named.changed(encoder=encoder, decoder=decoder, refinement=refinement)
        self.architecture = architecture
        shape = architecture.default_size if size is None else Size.parse(size)
        origin = "a network in memory"
        self.info = WeightsInfo(architecture, origin, DATA_LICENCE, shape, *IMAGENET_SCALING)
        # While the weights are as they were loaded, the gate knows them by their file's hash.
        self.file_hashes: dict[str, str] = {}
        self.trained_on: frozenset[str] = frozenset()  # each training image's `short_hash`
        self._given_size = None if size is None else shape
        self._has_default_scaling = isinstance(variant, str)
        self.register_state_dict_post_hook(_store_info)
        self.register_load_state_dict_pre_hook(_restore_info)
        self.encoder: Encoder | dino.Encoder
        self.decoder: UPerDecoder | MlpDecoder | dino.Decoder
        refined_widths: tuple[int, ...] = ()
        if architecture.variant == "D":
            self.encoder, self.decoder = dino.Encoder(), dino.Decoder()
        else:
            _, widths, _, decoder_width = architecture.dimensions
            self.encoder = Encoder(architecture)
            uper = architecture.decoder == "uper"
            self.decoder = UPerDecoder(widths, decoder_width) if uper else MlpDecoder(widths)
            refined_widths = () if architecture.refinement == "none" else widths[:0:-1]
        self.refiners = nn.ModuleList(
            Refiner(width, residual=architecture.refinement == "ra-ra") for width in refined_widths
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        """Map a scaled B×3×H×W image to logit maps, each B×1×h×w at its own stride.

        They are the global map (stride 4), then, with refinement, the maps at strides 32, 16
        and 8. The last is the prediction. D has one map, at stride 3.5.
        """
        features = self.encoder(image)
        maps = [self.decoder(features)]
        for refiner, feature in zip(self.refiners, reversed(features), strict=False):
            maps.append(refiner(feature, maps[-1]))
        return maps

    def prepare(self, images: Tensor) -> Tensor:
        """Resize and scale pictures for `forward`, as a bundle does.

        Args:
            images: B×3×H×W RGB of any size: uint8, or floats from 0 to 1.
        """
        images = torch.as_tensor(images)
        is_rgb = images.ndim == 4 and images.shape[1] == 3
        if not is_rgb or not (images.is_floating_point() or images.dtype == torch.uint8):
            raise InputError(
                f"Give B×3×H×W RGB, as uint8 or floats; not {tuple(images.shape)} {images.dtype}."
            )
        info, weight = self.info, next(self.parameters())
        images = images.to(weight.device)
        if images.dtype == torch.uint8:
            images = images / 255
        elif images.min() < -RANGE_SLACK or images.max() > 1 + RANGE_SLACK:
            raise InputError(
                "Floats must run from 0 to 1. Give the pictures unscaled, or as uint8."
            )
        mean, std = (images.new_tensor(each).view(3, 1, 1) for each in (info.mean, info.std))
        return ((resize(images, (info.size.height, info.size.width)) - mean) / std).to(weight.dtype)

    def probability(self, images: Tensor) -> Tensor:
        """Each pixel's probability of polyp, B×1×H×W. Call `eval()` first, unless training.

        Args:
            images: As for `prepare`.
        """
        return resize(self(self.prepare(images))[-1].float(), images.shape[2:]).sigmoid()

    @staticmethod
    def from_pretrained(source: Path | str) -> "ColonFormer":
        """Load a trained network, in FP32, on the CPU and in eval mode.

        Args:
            source: "D" or "XXS"; a checkpoint file, ours or the authors'; or a Hugging Face
                repository, "owner/name", that holds one as `model.safetensors`.
        """
        from colonformer_trt.model.pretrained import load_network

        return load_network(source)

    def load_encoder(self, source: Path | str | None = None) -> None:
        """Give the encoder pretrained weights, to train from.

        Args:
            source: A file, a folder or a hub name. The default is the variant's own, from the hub.
        """
        from colonformer_trt.model.pretrained import load_encoder

        name, licence = load_encoder(self, source)
        origin = f"a network in memory, from {name}"
        self.info = replace(self.info, origin=origin, licence=f"{DATA_LICENCE}; encoder: {licence}")

    def save(self, path: Path | str) -> None:
        """Write a checkpoint that every command takes.

        Args:
            path: The file, such as "model.safetensors". It is replaced whole, or not at all.
        """
        from colonformer_trt.model.checkpoint import load_checkpoint, save_checkpoint

        load_checkpoint(self)  # raises if the file would not load
        save_checkpoint(path, self, self.info, trained_on=self.trained_on)


def _store_info(network: ColonFormer, _tensors: object, _prefix: str, metadata: Any) -> None:
    """Weights that lost their input scaling would give wrong masks, and no error."""
    metadata["info"] = msgspec.json.encode(network.info).decode()


def _restore_info(
    network: ColonFormer, _tensors: object, _prefix: str, metadata: Any, *_: object
) -> None:
    if "info" in metadata:
        info = msgspec.json.decode(metadata["info"], type=WeightsInfo)
        if info.architecture == network.architecture:
            network.info = replace(info, size=network._given_size or info.size)
            network._has_default_scaling = False
    elif network._has_default_scaling:
        warn(
            "These tensors do not say how their input is scaled, so ImageNet's scaling is kept. "
            "Load a checkpoint with ColonFormer.from_pretrained, or set network.info."
        )


def untrained_network(architecture: Architecture) -> ColonFormer:
    """Seeded weights for timing. No gate or bias is zero, so no layer can be optimised away."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        network = ColonFormer(architecture).eval()
        for module in network.modules():
            if isinstance(module, AxialPass):
                module.gamma.fill_(0.05)
            elif isinstance(bias := getattr(module, "bias", None), Tensor):
                bias.uniform_(-0.1, 0.1)
    return network
