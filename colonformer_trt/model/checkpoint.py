"""Reading and writing checkpoints: our safetensors, and the authors' published `.pth` files."""

import hashlib
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from msgspec.structs import replace
from torch import Tensor

from colonformer_trt.core.errors import InputError, is_out_of_memory, name_some
from colonformer_trt.core.files import atomic_file, check_unicode, sha256
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.model import published
from colonformer_trt.model.network import ColonFormer, untrained_network
from colonformer_trt.model.pth import read_pth

FORMAT_VERSION = 2
PUBLISHED_LICENCE = "Non-commercial: the terms of the ColonFormer authors' release and of MiT"


@dataclass(frozen=True)
class Checkpoint:
    network: ColonFormer  # FP32, on the CPU, in eval mode
    info: WeightsInfo
    sha256: str | None = None
    format_version: int = FORMAT_VERSION

    @property
    def shared_origin(self) -> str:
        """For what is made from it. In version 1 the origin may name the user's folders."""
        if self.format_version == 1:
            return f"the version 1 checkpoint {str(self.sha256)[:12]}"
        return self.info.origin


def untrained_checkpoint(architecture: Architecture) -> Checkpoint:
    size = architecture.default_size
    info = WeightsInfo(architecture, "seeded untrained weights", "Apache-2.0", size, trained=False)
    return Checkpoint(untrained_network(architecture), info)


def save_checkpoint(
    path: Path | str,
    network: ColonFormer,
    info: WeightsInfo,
    *,
    half: bool = False,
    trained_on: Iterable[str] = (),
) -> None:
    """Write atomically. `half` stores in FP16 the matrices and kernels that fit its range."""
    with atomic_file(Path(path)) as partial:
        partial.write_bytes(_serialised(network, info, half, trained_on))


def network_sha256(network: ColonFormer) -> str:
    """The hash of the file that `network.save` would write."""
    return hashlib.sha256(_serialised(network, network.info, False, network.trained_on)).hexdigest()


def _serialised(
    network: ColonFormer, info: WeightsInfo, half: bool, trained_on: Iterable[str]
) -> bytes:
    def stored(tensor: Tensor) -> Tensor:
        tensor = tensor.detach().cpu().contiguous()
        return tensor.half() if half and tensor.ndim > 1 and tensor.abs().max() < 6e4 else tensor

    tensors = {name: stored(tensor) for name, tensor in network.state_dict().items()}
    # One key, because safetensors orders several at random and the file's hash would vary.
    header = _Header(FORMAT_VERSION, msgspec.Raw(msgspec.json.encode(info)), sorted(trained_on))
    return safetensors.torch.save(
        tensors, {"colonformer_trt": msgspec.json.encode(header).decode()}
    )


def load_checkpoint(source: Path | str | ColonFormer) -> Checkpoint:
    """Read a file by its content, whatever its name, or take a copy of a live network."""
    if isinstance(source, torch.nn.Module):
        try:
            _check_plain(source)
            network = _filled(source.info, source.state_dict())
        except InputError as error:
            raise InputError(f"Cannot use this network: {error}") from None
        network.trained_on, digest = source.trained_on, network_sha256(source)
        return Checkpoint(network, source.info, source.file_hashes.get(digest, digest))
    path = Path(source)
    tensors, metadata = read_tensors(path)
    header = _Header(FORMAT_VERSION)
    try:
        if "colonformer_trt" in metadata:
            header, info = _read_header(metadata["colonformer_trt"])
        else:
            tensors, info = _adopt_published(tensors)
        digest = sha256(path)
        # The network may be trained further, so it must not claim the file's origin.
        origin = f"a network in memory, from the checkpoint {digest[:12]}"
        network = _filled(replace(info, origin=origin), tensors)
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error}") from None
    network.trained_on = frozenset(header.trained_on)
    return Checkpoint(network, info, digest, header.format_version)


def _check_plain(network: torch.nn.Module) -> None:
    """Only the weights are copied, so anything else that computes would be lost unseen."""
    if not isinstance(network, ColonFormer):
        raise InputError(f"it is wrapped in {type(network).__name__}. Give the ColonFormer inside.")
    with torch.device("meta"):
        plain = dict(ColonFormer(network.architecture).named_modules())
    for name, module in network.named_modules():
        own = getattr(module.forward, "__func__", None)
        if name not in plain or own is not type(plain[name]).forward:
            raise InputError(f"{name or 'it'} has a forward of its own, which cannot be exported.")
        if module._forward_hooks or module._forward_pre_hooks:
            raise InputError(f"{name or 'it'} has forward hooks. Remove them first.")
    if type(network).prepare is not ColonFormer.prepare:
        raise InputError("it has a prepare of its own. Set its scaling in `info` instead.")


def _filled(info: WeightsInfo, tensors: Mapping[str, Tensor]) -> ColonFormer:
    with torch.device("meta"):
        network = ColonFormer(info.architecture)
    load_exactly(network, tensors)
    network.info = info
    return network.eval()


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and metadata of a safetensors or torch file. No code in it is run."""
    if not path.is_file():
        raise InputError(f"There is no checkpoint file at {path}.")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if is_safetensors:
        check_unicode(path)
    try:
        if is_safetensors:
            with safetensors.safe_open(path, "pt") as stored:
                names = stored.keys()
                return {name: stored.get_tensor(name) for name in names}, stored.metadata() or {}
        content = read_pth(path)
    except Exception as error:  # the unpickler fails in many ways on a damaged file
        if is_out_of_memory(error):
            raise
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise InputError(
                f"{path} holds pickled code or objects, which are never run. "
                "Save a ColonFormer with network.save(path), and any other model as a state dict."
            ) from None
        raise InputError(f"{path} is not a checkpoint, or is cut short or damaged.") from None
    tensors = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(tensors, dict) or not all(
        isinstance(name, str) and isinstance(tensor, Tensor) for name, tensor in tensors.items()
    ):
        raise InputError(f"{path} holds neither a state dict nor a 'state_dict' entry.")
    return tensors, {}


def load_exactly(module: torch.nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load `tensors`, refusing any that is missing, left over, misshapen or not finite."""
    expected = module.state_dict()
    shared = [name for name in expected if name in tensors]
    faults = {
        "missing": sorted(expected.keys() - tensors.keys()),
        "unexpected": sorted(tensors.keys() - expected.keys()),
        "of the wrong shape": [n for n in shared if tensors[n].shape != expected[n].shape],
        "NaN or infinite": [n for n in shared if not tensors[n].isfinite().all()],
        "negative variances": [n for n in shared if "running_var" in n and tensors[n].min() < 0],
    }
    if found := [f"{fault}: {name_some(names, 3)}" for fault, names in faults.items() if names]:
        raise InputError(f"tensors are {'; '.join(found)}.")
    # Copied, so that the weights do not depend on a memory-mapped file.
    copies = {
        name: tensors[name].to("cpu", like.dtype, copy=True) for name, like in expected.items()
    }
    module.load_state_dict(copies, assign=True)


class _Header(msgspec.Struct, omit_defaults=True):
    format_version: int
    weights: msgspec.Raw = msgspec.Raw()
    trained_on: list[str] = []


def _read_header(text: str) -> tuple[_Header, WeightsInfo]:
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format_version > FORMAT_VERSION:
            raise InputError(
                f"it has format version {header.format_version}. Upgrade colonformer-trt."
            )
        return header, msgspec.json.decode(header.weights, type=WeightsInfo)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"its description is damaged ({error}).") from None


def _adopt_published(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], WeightsInfo]:
    if any(name.startswith(("encoder.stages.", "encoder.blocks.")) for name in tensors):
        # Its input scaling and refinement are unknown, and a guess would give wrong masks.
        raise InputError("it does not describe itself. Write it with network.save(path).")
    renamed = {published.rename(name): tensor for name, tensor in tensors.items()}
    if len(renamed) < len(tensors):
        raise InputError("it holds some tensors twice, with and without the 'module.' prefix.")
    architecture = published.detect_architecture(renamed)
    return renamed, WeightsInfo(architecture, "a file in the published format", PUBLISHED_LICENCE)
