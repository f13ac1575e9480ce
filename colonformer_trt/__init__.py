"""ColonFormer polyp segmentation, from training data to a checked TensorRT engine.

Each name is imported on first use, so a device needs no torch and `--help` waits for nothing.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from colonformer_trt.core.errors import CheckFailed, CtrtError, CtrtWarning, InputError

if TYPE_CHECKING:
    from colonformer_trt.bench.run import benchmark
    from colonformer_trt.evaluation.evaluate import evaluate
    from colonformer_trt.evaluation.gate.limits import GateLimits
    from colonformer_trt.evaluation.gate.verify import verify
    from colonformer_trt.export.build import build as build_engine
    from colonformer_trt.export.gate import diagnose
    from colonformer_trt.export.pipeline import export as export_bundle
    from colonformer_trt.model.network import ColonFormer
    from colonformer_trt.runtime.predict.run import predict
    from colonformer_trt.runtime.result import Detection, Result
    from colonformer_trt.runtime.segmenter import Segmenter
    from colonformer_trt.runtime.video.alarm import Alarm, AlarmSettings
    from colonformer_trt.training.loss import segmentation_loss, video_loss
    from colonformer_trt.training.recipe import Recipe
    from colonformer_trt.training.run import train

__version__ = "0.1.0"
__all__ = [
    "Alarm", "AlarmSettings", "CheckFailed", "ColonFormer", "CtrtError", "CtrtWarning", "Detection",
    "GateLimits", "InputError", "Recipe", "Result", "Segmenter", "__version__", "benchmark",
    "build_engine", "diagnose", "evaluate", "export_bundle", "predict", "segmentation_loss",
    "train", "verify", "video_loss",
]  # fmt: skip

_LAZY_IMPORTS = {
    "Alarm": "runtime.video.alarm.Alarm",
    "AlarmSettings": "runtime.video.alarm.AlarmSettings",
    "ColonFormer": "model.network.ColonFormer",
    "Detection": "runtime.result.Detection",
    "GateLimits": "evaluation.gate.limits.GateLimits",
    "Recipe": "training.recipe.Recipe",
    "Result": "runtime.result.Result",
    "Segmenter": "runtime.segmenter.Segmenter",
    "benchmark": "bench.run.benchmark",
    "build_engine": "export.build.build",
    "diagnose": "export.gate.diagnose",
    "evaluate": "evaluation.evaluate.evaluate",
    "export_bundle": "export.pipeline.export",
    "predict": "runtime.predict.run.predict",
    "segmentation_loss": "training.loss.segmentation_loss",
    "train": "training.run.train",
    "verify": "evaluation.gate.verify.verify",
    "video_loss": "training.loss.video_loss",
}

# ONNX Runtime would report to Microsoft, from a thread that also hangs a forked child's exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, member = _LAZY_IMPORTS[name].rpartition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), member)


def __dir__() -> list[str]:
    return __all__
