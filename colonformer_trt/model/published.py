"""The tensor names in the authors' published checkpoints."""

import re
from collections.abc import Callable, Mapping

from torch import Tensor

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.variants import VARIANTS, Architecture

# Applied in order. Published stages count from 1, and refiners from the finest.
_RENAMES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"^backbone\.patch_embed(\d)\.proj", lambda m: f"encoder.stages.{int(m[1]) - 1}.embed"),
    (r"^backbone\.patch_embed(\d)\.norm", lambda m: f"encoder.stages.{int(m[1]) - 1}.embed_norm"),
    (r"^backbone\.block(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.blocks"),
    (r"^backbone\.norm(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.norm"),
    (r"\.norm1\.", ".attention_norm."),
    (r"\.norm2\.", ".feed_forward_norm."),
    (r"\.attn\.q\.", ".attention.query."),
    (r"\.attn\.kv\.", ".attention.key_value."),
    (r"\.attn\.proj\.", ".attention.output."),
    (r"\.attn\.sr\.", ".attention.reduce."),
    (r"\.attn\.norm\.", ".attention.reduce_norm."),
    (r"\.mlp\.fc1\.", ".feed_forward.expand."),
    (r"\.mlp\.dwconv\.dwconv\.", ".feed_forward.depthwise."),
    (r"\.mlp\.fc2\.", ".feed_forward.contract."),
    (r"^decode_head\.conv_seg", "decoder.classify"),
    (r"^decode_head\.psp_modules\.(\d)\.1", r"decoder.pooled.\1"),
    (r"^decode_head\.bottleneck", "decoder.top"),
    (r"^decode_head\.lateral_convs", "decoder.laterals"),
    (r"^decode_head\.fpn_convs", "decoder.smoothers"),
    (r"^decode_head\.fpn_bottleneck", "decoder.fuse"),
    (r"^CFP_(\d)", lambda m: f"refiners.{3 - int(m[1])}.pyramid"),
    (r"^aa_kernel_(\d)", lambda m: f"refiners.{3 - int(m[1])}.axial"),
    (r"^ra(\d)_conv(\d)", lambda m: f"refiners.{3 - int(m[1])}.correct.{int(m[2]) - 1}"),
    (r"\.dconv_(\d)_(\d)", lambda m: f".branches.{int(m[1]) - 1}.{int(m[2]) - 1}"),
    (r"\.bn_relu_1\.", ".input_act."),
    (r"\.bn_relu_2\.", ".output_act."),
    (r"\.bn_relu\.", ".act."),
    (r"\.conv1x1_1\.", ".narrow."),
    (r"\.conv1x1\.conv\.", ".mix."),
    (r"\.conv0\.conv\.", ".pointwise."),
    (r"\.conv1\.conv\.", ".spatial."),
    (r"\.Hattn\.", ".height_pass."),
    (r"\.Wattn\.", ".width_pass."),
    (r"\.(query|key|value)_conv\.conv\.", r".\1."),
    (r"\.bn\.", ".norm."),
    (r"\.acti\.", ".prelu."),
)


def rename(published_name: str) -> str:
    """Our name for a published tensor. A name that is already ours stays as it is."""
    name = published_name.removeprefix("module.")
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def detect_architecture(tensors: Mapping[str, Tensor]) -> Architecture:
    """Tell the variant from renamed tensors. Published models all have UPer and RA-RA."""
    expand = tensors.get("encoder.stages.0.blocks.0.feed_forward.expand.weight")
    if expand is None or expand.ndim != 2:
        raise InputError("its tensors are not those of a ColonFormer.")
    hidden, width = expand.shape
    blocks = {name.rpartition(".attention.")[0] for name in tensors if ".attention." in name}
    depths = tuple(sum(f".stages.{i}." in block for block in blocks) for i in range(4))
    for variant, dimensions in VARIANTS.items():
        if (width, depths) == (dimensions.widths[0], dimensions.depths):
            return Architecture(variant, "pvt" if hidden == 8 * width else "mit")
    raise InputError(f"no variant has an encoder {width} wide with {depths} blocks per stage.")
