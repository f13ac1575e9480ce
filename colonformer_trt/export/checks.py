"""Comparing a graph with the plain PyTorch model."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.manifest import Check, Contract, Precision, logit_tolerance
from colonformer_trt.model.checkpoint import Checkpoint
from colonformer_trt.model.deploy.network import Deployed
from colonformer_trt.runtime.backend import Backend
from colonformer_trt.runtime.known_answer import OutputErrors, output_errors

SPREAD_TRIALS = 16
# A graph rounds in more places than the trials add noise, so it may err a few times as much.
SPREAD_FACTOR = 4


class Answer(NamedTuple):
    frames: NDArray[np.uint8]
    logits: NDArray[np.float32]


class PlainModel:
    """The checkpoint with no rewrite applied, and its answers on `batches`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        contract: Contract,
        batches: Iterable[NDArray[np.uint8]],
        data: str,
    ) -> None:
        self.checkpoint, self.contract, self._data = checkpoint, contract, data
        self._model = model = Deployed(checkpoint, contract, rewrite=False)
        with torch.inference_mode():
            self.answers = [Answer(each, model(torch.tensor(each))[1].numpy()) for each in batches]
        if not all(np.isfinite(answer.logits).all() for answer in self.answers):
            raise InputError("These weights give NaN or infinite logits even in FP32. Train again.")

    def compare(self, backend: Backend, precision: Precision) -> Check:
        """Raises CheckFailed unless the logits agree, and the other outputs follow from them.

        In FP16, a frame is set aside if rounding moves the plain model as far. The first batch
        never is: it becomes the known answer, which every device must reproduce.
        """
        errors, unsteady, others = [], 0, OutputErrors()
        for answer in self.answers:
            outputs = backend.submit(list(answer.frames), mask=True)()
            others = others.merged(output_errors(outputs, len(answer.frames), backend.contract))
            for frame, found, expected in zip(
                answer.frames, outputs.logits, answer.logits, strict=True
            ):
                # A limit for each frame, so that one with huge logits cannot excuse the others.
                error = float(np.abs(found - expected).max())
                limit = logit_tolerance(precision, float(np.abs(expected).max()))
                excusable = precision == "fp16" and answer is not self.answers[0]
                if excusable and limit < error <= SPREAD_FACTOR * self._rounding_spread(frame):
                    unsteady += 1
                else:
                    errors.append((error, limit))
        error, limit = max(errors, key=lambda pair: np.nan_to_num(pair[0] / pair[1], nan=np.inf))
        if not error <= limit or others.fault:
            cause = (
                others.fault
                if error <= limit
                else f"logits differ by {error:.3g} (limit {limit:.3g})"
            )
            cure = (
                "Export without --fp16." if precision == "fp16" else "Please report this as a bug."
            )
            raise CheckFailed(
                f"The {precision.upper()} graph disagrees with the PyTorch model: {cause}.\n"
                f"Nothing was written. {cure}"
            )
        return Check(
            name=f"{precision.upper()} graph against PyTorch",
            passed=True,
            backend=backend.name,
            hardware=backend.hardware,
            simulated=precision != "fp32",
            data=self._data,
            frames=len(errors),
            measured={"logit_error": error} | ({"unsteady_frames": unsteady} if unsteady else {}),
            limits={"logit_error": limit},
        )

    def _rounding_spread(self, frame: NDArray[np.uint8]) -> float:
        """How far the logits move when each layer errs by FP16's last digit.

        On a featureless frame attention is a near tie, which can magnify rounding a hundredfold.
        No graph is involved, so a graph's fault cannot raise this.
        """
        plain, frames = self._model, torch.tensor(frame[None])
        random = torch.Generator().manual_seed(0)

        def disturb(_layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
            return output * (1 + (torch.rand(output.shape, generator=random) - 0.5) * 2**-10)

        with torch.inference_mode(), ExitStack() as hooks:
            image = plain.preprocess(frames)
            exact = plain.network(image)[-1]
            for layer in plain.network.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear | nn.LayerNorm):
                    hooks.enter_context(layer.register_forward_hook(disturb))
            moves = (plain.network(image)[-1] - exact for _ in range(SPREAD_TRIALS))
            return max(float(move.abs().max()) for move in moves)
