"""Making the INT8 graph: calibrate, then return layers to FP16 until the masks agree."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.manifest import CalibrationMethod, Check, Contract, Quantization
from colonformer_trt.core.progress import track
from colonformer_trt.data.footage import Samples
from colonformer_trt.data.pixels import encode_batches
from colonformer_trt.evaluation.gate.agreement import Agreement
from colonformer_trt.evaluation.gate.limits import breaches
from colonformer_trt.evaluation.gate.models import simulated_backend
from colonformer_trt.export.checks import Answer
from colonformer_trt.graph.calibration import measure_peaks
from colonformer_trt.graph.editing import serialize
from colonformer_trt.graph.int8 import (
    Peak,
    activation_names,
    eligible_layers,
    to_int8,
    with_switches,
)
from colonformer_trt.graph.macs import node_macs
from colonformer_trt.graph.session import cpu_session
from colonformer_trt.runtime.onnx_backend import OnnxBackend

MOST_FRAMES = 500
HELD_OUT_EVERY = 5
RANKING_BATCHES = 4
# The shares of the eligible MACs that are tried in FP16, in turn.
RETURNED_SHARES = (0.03, 0.08, 0.145, 0.25, 0.4, 0.6, 0.8)
# This share of the MACs can go back to FP16 at little cost in speed, so limits are strict below it.
CHEAP_SHARE = 0.1


class _Trial(NamedTuple):
    check: Check
    worst_first: list[Answer]


def _with_headroom(limits: dict[str, float], returned_share: float) -> dict[str, float]:
    """Allow only part of the disagreement that the gate does, since it will see other frames."""
    part = 0.1 if returned_share <= CHEAP_SHARE else 0.5
    return limits | {x: 1 - part * (1 - limits[x]) for x in ("mean_agreement", "worst_agreement")}


class _Split:
    """The pictures to calibrate on or, with `held_out`, every fifth, which judges the result."""

    def __init__(self, samples: Samples, *, held_out: bool) -> None:
        self._samples, self._held_out = samples, held_out
        self.source, self.count = samples.source, 0

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        for index, picture in enumerate(self._samples.spread(MOST_FRAMES)):
            if (index % HELD_OUT_EVERY == 1) == self._held_out:
                self.count += 1
                yield picture


class Quantizer:
    def __init__(
        self, fp32: ir.Model, fp16: ir.Model, contract: Contract, samples: Samples
    ) -> None:
        self._fp32, self._fp16, self._contract = fp32, fp16, contract
        self._calibration = _Split(samples, held_out=False)
        self._held_out = _Split(samples, held_out=True)

    def run(
        self, method: CalibrationMethod, limits: dict[str, float] | None
    ) -> tuple[ir.Model, Quantization, tuple[Check, ...]]:
        """`limits` are the gate's, or None for untrained weights, whose masks mean nothing."""
        contract = self._contract
        layers = eligible_layers(self._fp16)
        macs = {str(node.name): node_macs(node) // contract.batch for node in layers}
        if not macs:
            raise CheckFailed("No layer of this model has a range that INT8 can hold. Use --fp16.")
        if limits:
            self._answers = self._fp32_answers(limits["speck_margin"])
        inputs = activation_names(self._fp32, macs)
        batches = encode_batches(track(self._calibration, "Calibrating"), contract)
        measured = measure_peaks(self._fp32, set(inputs.values()), batches, method)
        peaks = {layer: measured[name] for layer, name in inputs.items()}
        returned, checks = self._search(peaks, macs, limits) if limits else ([], ())
        kept = {layer: peak for layer, peak in peaks.items() if layer not in returned}
        quantization = Quantization(
            method=method,
            calibration_frames=self._calibration.count,
            held_out_frames=self._held_out.count,
            eligible_macs=sum(macs.values()),
            int8_macs=sum(macs[layer] for layer in kept),
            returned_to_fp16=tuple(returned),
        )
        return to_int8(self._fp16, kept), quantization, checks

    def _fp32_answers(self, margin: float) -> list[Answer]:
        contract, pictures = self._contract, self._held_out
        backend = OnnxBackend(serialize(self._fp32), contract)
        batches = encode_batches(track(pictures, "Running held-out frames"), contract)
        answers = [Answer(batch, backend.submit(list(batch))().logits) for batch in batches]
        if not any(answer.logits.max() > contract.logit_threshold + margin for answer in answers):
            raise InputError(
                f"The model finds no polyp in the frames held out from {pictures.source} "
                f"({pictures.count}), so they cannot show that INT8 keeps polyps. "
                "Give --calib more frames, with polyps among them."
            )
        return answers

    def _search(
        self, peaks: dict[str, Peak], macs: dict[str, int], limits: dict[str, float]
    ) -> tuple[list[str], tuple[Check, ...]]:
        """The layers to return to FP16, and the check that the graph then passes."""
        trial = self._try(peaks, limits, 0)
        if trial.check.passed:
            return [], (trial.check,)
        sensitivity = self._sensitivity(peaks, trial.worst_first[:RANKING_BATCHES])
        ranked = sorted(peaks, key=lambda layer: -sensitivity[layer] / macs[layer])
        shares = np.array([*accumulate(macs[layer] for layer in ranked)]) / sum(macs.values())
        for share in RETURNED_SHARES:
            count = int(np.searchsorted(shares, share, side="right"))
            kept = {layer: peaks[layer] for layer in ranked[count:]}
            trial = self._try(kept, limits, share)
            if trial.check.passed:
                return ranked[:count], (trial.check,)
        measured = trial.check.measured
        figures = (
            f"{name} {measured[name]:.4g}" for name in breaches(measured, trial.check.limits)
        )
        raise CheckFailed(
            f"INT8 changes the masks even with most layers back in FP16: {', '.join(figures)}.\n"
            "Nothing was written. Use --fp16, another --calib-method, or more frames."
        )

    def _try(self, peaks: dict[str, Peak], limits: dict[str, float], returned: float) -> _Trial:
        limits = _with_headroom(limits, returned)
        backend = simulated_backend(to_int8(self._fp16, peaks), self._contract)
        agreement, ranks = Agreement(self._contract, limits["speck_margin"]), []
        for answer in track(self._answers, f"Checking INT8, with {returned:.0%} back in FP16"):
            found = backend.submit(list(answer.frames))().logits
            real = found[: self._held_out.count - agreement.frames]  # the last batch is padded
            ranks.append(min(each.rank for each in map(agreement.add, answer.logits, real)))
        measured = agreement.measured
        check = Check(
            name="INT8 masks against the FP32 graph",
            passed=not breaches(measured, limits),
            backend=backend.name,
            hardware=backend.hardware,
            simulated=True,
            data="real, held out from calibration",
            frames=self._held_out.count,
            measured=measured,
            limits={name: limit for name, limit in limits.items() if name in measured},
        )
        order = sorted(range(len(ranks)), key=ranks.__getitem__)
        return _Trial(check, [self._answers[index] for index in order])

    def _sensitivity(self, peaks: dict[str, Peak], answers: list[Answer]) -> dict[str, float]:
        """How far each layer, alone in INT8, moves the logits that are near the threshold."""
        contract = self._contract
        session = cpu_session(serialize(with_switches(self._fp32, peaks)))
        sensitivity = dict.fromkeys(peaks, 0.0)
        for layer in track(peaks, "Ranking layers"):
            switches = {name: np.array(name == layer) for name in peaks}
            for frames, expected in answers:
                feed = {contract.input.name: frames, **switches}
                (found,) = session.run([contract.outputs[1].name], feed)
                before, after = (
                    np.tanh((x - contract.logit_threshold) / 2) for x in (expected, found)
                )
                sensitivity[layer] += float(np.square(after - before).sum())
        return sensitivity
