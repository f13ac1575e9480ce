"""The parity gate, from paths to a result recorded in the manifest."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from colonformer_trt.core.bundle import Bundle
from colonformer_trt.core.errors import InputError
from colonformer_trt.core.options import convert
from colonformer_trt.evaluation.gate.compare import run_gate
from colonformer_trt.evaluation.gate.frames import GateData
from colonformer_trt.evaluation.gate.limits import GateLimits
from colonformer_trt.evaluation.gate.models import (
    open_reference,
    require_trained,
)
from colonformer_trt.evaluation.gate.verification import Verification
from colonformer_trt.runtime.loader import Model


def verify(
    bundle: Bundle | Path | str,
    reference: Model,
    data: Path | str,
    *,
    limits: GateLimits | Mapping[str, float] | None = None,
    backend: str = "auto",
    every: int = 1,
    record: bool = True,
) -> Verification:
    """Run a bundle against its reference on real frames. A failure is returned, not raised.

    Args:
        bundle: The bundle, or its folder.
        reference: Its checkpoint, packaged model or live network; or an FP32 bundle of it, which
            needs no torch.
        data: Images, a video, a labelled set, or a folder of sets.
        limits: Overrides the limits that the bundle was exported with.
        backend: "tensorrt" or "onnxruntime". "auto" runs the engine if there is a CUDA device.
        every: Take each nth frame only.
        record: Store the result, passed or not, in the bundle's manifest.
    """
    if isinstance(limits, Mapping):
        limits = convert(limits, GateLimits, "limits")
    bundle = bundle.path if isinstance(bundle, Bundle) else bundle
    opened = Bundle.open(bundle)
    require_trained(opened.manifest.weights, bundle)
    if record and not os.access(opened.path, os.W_OK):
        raise InputError(f"{bundle} is read-only, so it cannot hold the result. Add --no-record.")
    frames = GateData(data, every)
    expected = open_reference(reference, opened.manifest.contract)
    with closing(expected.backend):
        given = limits.given if limits else None
        result = run_gate(opened, expected, frames, limits=given, backend=backend)
    return _record(result) if record else result


def _record(result: Verification) -> Verification:
    """The manifest is read afresh, since a long run leaves time for another command to write."""
    current = Bundle.open(result.bundle.path)
    if current.manifest.files != result.bundle.manifest.files:
        raise InputError(f"{current.path} changed while the gate ran. Run it again.")
    return replace(result, bundle=current.record(result.check))
