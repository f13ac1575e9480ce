"""Comparing a graph with the plain PyTorch model."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.manifest import Check, Contract, Precision, logit_tolerance
from colonformer_trt.evaluation.gate.outputs import stray_pixels
from colonformer_trt.model.checkpoint import Checkpoint
from colonformer_trt.model.deploy.network import Deployed
from colonformer_trt.runtime.backend import Backend


class Answer(NamedTuple):
    frames: NDArray[np.uint8]
    logits: NDArray[np.float32]


def reference_answers(
    checkpoint: Checkpoint, contract: Contract, batches: Iterable[NDArray[np.uint8]]
) -> list[Answer]:
    """What the model gives with no rewrite applied."""
    plain = Deployed(checkpoint, contract, rewrite=False)
    with torch.inference_mode():
        answers = [Answer(batch, plain(torch.tensor(batch))[1].numpy()) for batch in batches]
    if not all(np.isfinite(answer.logits).all() for answer in answers):
        raise InputError("These weights give NaN or infinite logits even in FP32. Train again.")
    return answers


def compare(backend: Backend, answers: list[Answer], precision: Precision, data: str) -> Check:
    """Raises CheckFailed unless the logits agree, and the other outputs follow from them."""
    errors, stray = [], 0
    for answer in answers:
        outputs = backend.submit(list(answer.frames))()
        for found, expected in zip(outputs.logits, answer.logits, strict=True):
            errors.append((np.abs(found - expected).max(), np.abs(expected).max()))
        stray += sum(stray_pixels(outputs, i, backend.contract) for i in range(len(answer.frames)))
    # Each frame has a limit of its own, so that one with huge logits cannot excuse the others.
    limited = [(float(error), logit_tolerance(precision, float(peak))) for error, peak in errors]
    error, limit = max(limited, key=lambda pair: np.nan_to_num(pair[0] / pair[1], nan=np.inf))
    if not error <= limit or stray:
        cure = "Export without --fp16." if precision == "fp16" else "Please report this as a bug."
        raise CheckFailed(
            f"The {precision.upper()} graph disagrees with the PyTorch model: logits differ by "
            f"{error:.3g} (limit {limit:.3g}), and {stray} mask pixels do not follow from them.\n"
            f"Nothing was written. {cure}"
        )
    return Check(
        name=f"{precision.upper()} graph against PyTorch",
        passed=True,
        backend=backend.name,
        hardware=backend.hardware,
        simulated=precision != "fp32",
        data=data,
        frames=len(errors),
        measured={"logit_error": error},
        limits={"logit_error": limit},
    )
