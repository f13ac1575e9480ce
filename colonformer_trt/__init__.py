"""ColonFormer polyp segmentation, from training data to a checked TensorRT engine."""

from typing import TYPE_CHECKING, Any

from colonformer_trt.core.errors import CheckFailed, CtrtError, InputError

if TYPE_CHECKING:
    from colonformer_trt.runtime.segmenter import Segmenter

__all__ = ["CheckFailed", "CtrtError", "InputError", "Segmenter"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command's --help does not wait for NumPy and OpenCV.
    if name == "Segmenter":
        from colonformer_trt.runtime.segmenter import Segmenter

        return Segmenter
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
