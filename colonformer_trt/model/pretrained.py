"""Pretrained weights for a network or its encoder, from the Hugging Face hub or a local file."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.files import sha256
from colonformer_trt.core.packaged import packaged_weights
from colonformer_trt.core.variants import Architecture, EncoderKind
from colonformer_trt.model import published
from colonformer_trt.model.checkpoint import (
    load_checkpoint,
    load_exactly,
    network_sha256,
    read_tensors,
)
from colonformer_trt.model.network import ColonFormer

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
LICENCES: dict[EncoderKind, str] = {
    "mit": "MiT, NVIDIA Source Code License for SegFormer (non-commercial)",
    "pvt": "PVTv2, Apache-2.0",
    "dinov2": "DINOv2, Apache-2.0",
}

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt")
_UNUSED = re.compile(r"(module\.)?(head|classifier|decode_head)\.|.*\.mask_token")
_PROJECTIONS = {"k": "key", "v": "value", "o": "proj"}

# From transformers' and timm's names to the original MiT's, which `published.rename` knows.
_RENAMES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"^(module\.)?(segformer\.|backbone\.)?(encoder\.)?", ""),
    (r"^patch_embeddings\.(\d)", lambda m: f"patch_embed{int(m[1]) + 1}"),
    (r"^block\.(\d)", lambda m: f"block{int(m[1]) + 1}"),
    (r"^layer_norm\.(\d)", lambda m: f"norm{int(m[1]) + 1}"),
    (r"^patch_embed\.", "patch_embed1."),
    (r"^stages\.(\d)\.(downsample|patch_embeddings)", lambda m: f"patch_embed{int(m[1]) + 1}"),
    (r"^stages\.(\d)\.blocks", lambda m: f"block{int(m[1]) + 1}"),
    (r"^stages\.(\d)\.(layer_)?norm", lambda m: f"norm{int(m[1]) + 1}"),
    (r"\.layer_norm_?", ".norm"),
    (r"\.attention\.self\.", ".attn."),
    (r"\.attention\.output\.dense\.", ".attn.proj."),
    (r"\.query\.", ".q."),
    (r"\.dense(\d)\.", r".fc\1."),
    (r"\.mlp\.dwconv\.(weight|bias)", r".mlp.dwconv.dwconv.\1"),
    # What transformers 5 calls them in memory, and so in a saved state dict.
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.attention\.(\w)_proj\.", lambda m: f".attn.{_PROJECTIONS.get(m[1], m[1])}."),
    (r"\.attention(\.sequence_reduction){2}\.", ".attn.sr."),
    (r"\.attention\.sequence_reduction\.", ".attn."),
)
# From transformers' names, in files and in memory, to ours.
_DINO_RENAMES = (
    (r"^(dinov2\.)?(encoder\.)?", "encoder."),
    (r"embeddings\.patch_embeddings\.projection", "embed.patches"),
    (r"embeddings\.cls_token", "embed.class_token"),
    (r"embeddings\.position_embeddings", "embed.positions"),
    (r"\.layer\.", ".blocks."),
    (r"\.layernorm\.", ".norm."),
    (r"\.norm1\.", ".attention_norm."),
    (r"\.norm2\.", ".feed_forward_norm."),
    (r"layer_scale1\.lambda1", "attention_gain"),
    (r"layer_scale2\.lambda1", "feed_forward_gain"),
    (r"mlp\.fc1", "feed_forward.expand"),
    (r"mlp\.fc2", "feed_forward.contract"),
    (r"attention\.query|q_proj", "query"),
    (r"attention\.key|k_proj", "key"),
    (r"attention\.value|v_proj", "value"),
    (r"output\.dense|o_proj", "output"),
)


class EncoderSource(NamedTuple):
    name: str
    licence: str


def hub_name(architecture: Architecture) -> str:
    if architecture.variant == "D":
        return "facebook/dinov2-small"
    scale = architecture.dimensions.encoder_scale
    return f"nvidia/mit-b{scale}" if architecture.encoder == "mit" else f"timm/pvt_v2_b{scale}.in1k"


def load_network(source: Path | str) -> ColonFormer:
    packaged = None if Path(source).is_file() else packaged_weights(str(source))
    checkpoint = load_checkpoint(packaged or _locate(str(source), "Check the name.")[0])
    network = checkpoint.network
    network.file_hashes = {network_sha256(network): str(checkpoint.sha256)}
    return network


def load_encoder(network: ColonFormer, source: Path | str | None = None) -> EncoderSource:
    """Fill the network's encoder from a file, a folder, or a hub name (by default, its own).

    `{n}` in `source` stands for the n of MiT-Bn or PVTv2-Bn.
    """
    architecture = network.architecture
    source = str(source or hub_name(architecture))
    if architecture.variant != "D":
        source = source.replace("{n}", str(architecture.dimensions.encoder_scale))
    cure = (
        "Give a local copy with --encoder-weights FILE, start from a trained model with "
        "--checkpoint FILE, or start from random weights with --scratch."
    )
    file, name = _locate(source, cure)
    stored, _ = read_tensors(file)
    try:
        tensors = _as_dino(stored) if architecture.variant == "D" else _as_mit(stored, architecture)
        load_exactly(torch.nn.ModuleDict({"encoder": network.encoder}), tensors)
    except InputError as error:
        raise InputError(f"Cannot use {source} as the encoder: {error}") from None
    name = name or f"the encoder {sha256(file)[:12]}"  # a user's file name stays out of bundles
    return EncoderSource(name, LICENCES[_family(stored, architecture)])


def _locate(source: str, cure: str) -> tuple[Path, str | None]:
    """The weights' file and, if they are the hub's, their name there. `cure` ends an error."""
    path = Path(source)
    if path.is_dir():
        for name in WEIGHT_FILES:
            if (path / name).is_file():
                return path / name, None
        raise InputError(f"{path} holds neither {' nor '.join(WEIGHT_FILES)}.")
    if path.exists() or path.suffix in _FILE_SUFFIXES or not _HUB_NAME.fullmatch(source):
        return path, None
    return _download(source, cure), source


def _download(repository: str, cure: str) -> Path:
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError

    try:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, WEIGHT_FILES[0]))
        except EntryNotFoundError:  # not in the repository or, offline, not in the cache
            return Path(huggingface_hub.hf_hub_download(repository, WEIGHT_FILES[1]))
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise InputError(
            f"Cannot download {repository} from the Hugging Face hub ({type(error).__name__}). "
            + cure
        ) from None


def _renamed(
    stored: Mapping[str, Tensor], renames: Iterable[tuple[str, Any]], joined: str
) -> dict[str, Tensor]:
    """transformers keeps keys and values in two layers. They become one, named `joined`."""
    tensors = {}
    for name, tensor in stored.items():
        if not _UNUSED.match(name):
            for pattern, replacement in renames:
                name = re.sub(pattern, replacement, name)
            tensors[name] = tensor
    for name in [name for name in tensors if ".key." in name]:
        value = name.replace(".key.", ".value.")
        if value in tensors and tensors[value].shape == tensors[name].shape:
            pair = tensors.pop(name), tensors.pop(value)
            tensors[name.replace(".key.", f".{joined}.")] = torch.cat(pair)
    return tensors


def _as_dino(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    tensors = _renamed(stored, _DINO_RENAMES, "key_value")
    if "encoder.embed.class_token" not in tensors:
        raise InputError("its tensors are not those of DINOv2, as transformers saves it.")
    return tensors


def _as_mit(stored: Mapping[str, Tensor], wanted: Architecture) -> dict[str, Tensor]:
    originals = _renamed(stored, _RENAMES, "kv")
    tensors = {published.rename(f"backbone.{name}"): each for name, each in originals.items()}
    _check_fit(tensors, wanted)
    return tensors


def _check_fit(tensors: Mapping[str, Tensor], wanted: Architecture) -> None:
    try:
        found = published.detect_architecture(tensors)
    except InputError:
        raise InputError("its tensors are not those of a MiT or PVTv2 encoder.") from None
    if (found.variant, found.feed_forward_ratios) != (wanted.variant, wanted.feed_forward_ratios):
        raise InputError(
            f"it fits --variant {found.variant} --encoder {found.encoder}. "
            f"{wanted} needs the weights of {hub_name(wanted)}."
        )


def _family(stored: Mapping[str, Tensor], architecture: Architecture) -> EncoderKind:
    """MiT-B5 and PVTv2-B5 have the same shapes. Unless the names are timm's, MiT's terms hold."""
    if architecture.variant != "XXL":
        return architecture.encoder
    return "pvt" if any("stages.1.downsample." in name for name in stored) else "mit"
