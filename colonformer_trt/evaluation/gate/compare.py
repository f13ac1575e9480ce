"""Running a bundle and its reference on the same frames."""

from bisect import insort
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.bundle import ENGINE, GRAPH, Bundle
from colonformer_trt.core.errors import InputError
from colonformer_trt.core.manifest import GATE, GATE_ON_OTHER_MODEL, Check, Contract, Manifest
from colonformer_trt.core.options import choose
from colonformer_trt.core.progress import track
from colonformer_trt.data.field_of_view import blank_outside, crop_mismatch, view_only
from colonformer_trt.data.iteration import batched
from colonformer_trt.data.pixels import encode_frame, resize
from colonformer_trt.evaluation.gate.agreement import Agreement, FrameAgreement
from colonformer_trt.evaluation.gate.dice import DiceChanges
from colonformer_trt.evaluation.gate.frames import GateData, Picture
from colonformer_trt.evaluation.gate.limits import (
    breaches,
    bundle_limits,
    default_limits,
    is_disagreement,
    within,
)
from colonformer_trt.evaluation.gate.models import BundleBackend, Reference, start_bundle
from colonformer_trt.evaluation.gate.verification import Verification, WorstFrame
from colonformer_trt.report.drawing import shrink
from colonformer_trt.report.page import THUMBNAIL_SIDE
from colonformer_trt.runtime.backend import Backend
from colonformer_trt.runtime.fitting import Fitted, fit
from colonformer_trt.runtime.known_answer import OutputErrors, output_errors, run_known_answer
from colonformer_trt.runtime.loader import runs_engine

WORST_SHOWN = 12


class _Pair(NamedTuple):
    picture: Picture
    fitted: Fitted
    expected: NDArray[np.float32]  # the reference's logits, h×w
    found: NDArray[np.float32]
    as_trained: NDArray[np.float32] | None  # the reference's at its own size, to judge Dice by


def run_gate(
    bundle: Bundle,
    reference: Reference,
    data: GateData,
    *,
    limits: Mapping[str, float] | None = None,
    backend: str = "auto",
) -> Verification:
    """Compare, and write nothing. The bundle may be a draft."""
    manifest = bundle.manifest
    engine = runs_engine(bundle, choose("backend", backend, BundleBackend))
    if reference.sha256 == manifest.files[GRAPH] and not engine:
        raise InputError(
            "The reference is this same graph and no engine runs here, so the gate could not "
            "fail. Give the checkpoint, or an FP32 bundle of it."
        )
    allowed = bundle_limits(manifest, limits or {})
    totals = _Totals(manifest.contract, allowed["speck_margin"])
    with closing(start_bundle(bundle, engine=engine)) as running:
        known = run_known_answer(running, bundle)
        totals.outputs = known.outputs
        pairs = _pairs(running, reference, data, totals)
        for pair in track(pairs, f"Comparing on {running.description}", data.expected_frames):
            totals.add(pair)
    # JSON has no NaN or infinity, and the manifest must stay readable.
    worst_float = float(np.finfo(np.float32).max)
    errors = {"known_answer_error": known.logit_error, "thumbnail_error": known.thumbnail_error}
    measured = totals.measured | {"damaged_videos": data.damaged_videos}
    measured |= {
        name: error if error < worst_float else worst_float for name, error in errors.items()
    }
    # A reference that is another model may differ through no fault of the bundle's.
    differences = list(_differences(manifest, reference))
    breached = breaches(measured, allowed)
    check = Check(
        name=GATE_ON_OTHER_MODEL if differences else GATE,
        passed=not breached,
        backend=running.name,
        hardware=running.hardware,
        simulated=not engine and manifest.precision != "fp32",
        data=data.description,
        frames=totals.agreement.frames,
        measured={name: float(value) for name, value in measured.items()},
        limits=allowed,
        data_sha256=data.sha256(),
        reference_sha256=reference.sha256,
        engine_sha256=manifest.files[ENGINE] if engine else None,
        bars_use=not differences and is_disagreement(breached),
    )
    return Verification(
        bundle=bundle,
        check=check,
        ran=running.description,
        reference=reference.name,
        reference_ran=reference.backend.description,
        reference_checkpoint_sha256=reference.checkpoint_sha256,
        dice=totals.dice,
        checkpoint_dice=totals.checkpoint_dice,
        worst=totals.worst,
        caveats=[*_caveats(manifest, check, data), *differences, *data.problems],
    )


class _Totals:
    def __init__(self, contract: Contract, margin: float) -> None:
        self.agreement = Agreement(contract, margin)
        self.dice, self.checkpoint_dice = DiceChanges(), DiceChanges()
        self.outputs = OutputErrors()
        self.worst: list[WorstFrame] = []
        self._threshold = contract.logit_threshold

    def add(self, pair: _Pair) -> None:
        outcome = self.agreement.add(pair.expected, pair.found)
        picture = pair.picture
        if picture.set_name is not None and picture.truth is not None:
            counts = np.True_ if picture.ignored is None else ~picture.ignored
            expected, found = (mask & counts for mask in self._masks(pair))
            self.dice.add(picture.set_name, picture.truth, expected, found)
            if pair.as_trained is not None:
                as_trained = _mask(pair.as_trained, 0.0, pair.fitted)  # a probability of 0.5
                self.checkpoint_dice.add(
                    picture.set_name, picture.truth, as_trained & counts, found
                )
        if len(self.worst) < WORST_SHOWN or outcome.rank < self.worst[-1].outcome.rank:
            insort(self.worst, self._worst_frame(pair, outcome), key=lambda one: one.outcome.rank)
            del self.worst[WORST_SHOWN:]

    @property
    def measured(self) -> dict[str, float]:
        measured = self.agreement.measured | self.dice.measured | self.outputs._asdict()
        if self.checkpoint_dice.sets:
            measured["checkpoint_dice_loss"] = self.checkpoint_dice.measured["dice_loss"]
        return measured | {"lesion_frames": self.agreement.lesion_frames}

    def _masks(self, pair: _Pair) -> list[NDArray[np.bool_]]:
        """The reference's and the bundle's."""
        return [_mask(each, self._threshold, pair.fitted) for each in (pair.expected, pair.found)]

    def _worst_frame(self, pair: _Pair, outcome: FrameAgreement) -> WorstFrame:
        name, rgb, _, truth, _ = pair.picture
        small = view_only(shrink(blank_outside(rgb.copy(), pair.fitted.view), THUMBNAIL_SIDE))
        expected, found = (shrink(mask, THUMBNAIL_SIDE) for mask in self._masks(pair))
        truth = None if truth is None else shrink(truth, THUMBNAIL_SIDE)
        return WorstFrame(name, outcome, pair.fitted.graph_input, small, expected, found, truth)


def _mask(logits: NDArray[np.float32], threshold: float, fitted: Fitted) -> NDArray[np.bool_]:
    """In the picture's own pixels."""
    _, size, view = fitted
    mask = np.zeros((size.height, size.width), np.bool_)
    mask[view.slices] = resize(logits, view.size) >= threshold
    return mask


def _pairs(
    running: Backend, reference: Reference, data: GateData, totals: _Totals
) -> Iterator[_Pair]:
    """Every slot of a batch gets a different frame, as engines have gone wrong in later slots."""
    contract, own_size = running.contract, reference.at_own_size
    for pictures in batched(data, contract.batch):
        batch = [fit(picture.rgb, contract) for picture in pictures]
        outputs = running.submit([fitted.graph_input for fitted in batch], mask=True)()
        totals.outputs = totals.outputs.merged(output_errors(outputs, len(batch), contract))
        for picture, fitted, found in zip(pictures, batch, outputs.logits[:, 0], strict=False):
            frame = _reference_frame(picture, fitted, contract, reference.backend.contract)
            expected = _logits(reference.backend, frame)
            as_trained = expected if own_size is reference.backend else None
            if own_size and as_trained is None and picture.truth is not None:
                as_trained = _logits(own_size, fit(picture.rgb, own_size.contract).graph_input)
            yield _Pair(picture, fitted, expected, found, as_trained)


def _logits(backend: Backend, frame: NDArray[np.uint8]) -> NDArray[np.float32]:
    return backend.submit([frame])().logits[0, 0]


def _reference_frame(
    picture: Picture, fitted: Fitted, contract: Contract, reference: Contract
) -> NDArray[np.uint8]:
    """The same bytes if the reference takes them, and otherwise the picture that they show."""
    if reference.frame == contract.frame:
        return fitted.graph_input
    view = contract.frame.view
    seen = resize(picture.rgb[fitted.view.slices], view.size)
    return encode_frame(seen, reference.frame)


def _caveats(manifest: Manifest, check: Check, data: GateData) -> Iterator[str]:
    contract = manifest.contract
    if contract.fixed_frame and (mismatch := crop_mismatch(data.path, contract.frame)):
        yield mismatch
    cure = "Run ctrt-verify again on the device, after ctrt-build."
    if check.simulated:
        yield f"This is a CPU simulation, not an engine's result. {cure}"
    elif not check.engine_sha256:
        yield f"No engine ran. {cure}"
    defaults = default_limits(manifest.precision).items()
    if looser := [name for name, usual in defaults if not within(name, check.limits[name], usual)]:
        yield f"These limits are looser than the defaults: {', '.join(looser)}."
    as_trained = (contract.network_size, contract.threshold) == (manifest.weights.size, 0.5)
    if not as_trained and "checkpoint_dice_loss" not in check.measured:
        yield (
            f"The bundle runs at {contract.network_size} with a threshold of "
            f"{contract.threshold:g}, and its checkpoint at {manifest.weights.size} and 0.5. What "
            "that costs was not judged: give the checkpoint as the reference, and data with masks."
        )
    if not check.measured["lesion_frames"]:
        yield "The reference saw no lesion, so nothing shows that the bundle finds one."


def _differences(manifest: Manifest, reference: Reference) -> Iterator[str]:
    if reference.checkpoint_sha256 != manifest.checkpoint_sha256:
        yield "The reference is not from the checkpoint file that this bundle was exported from."
    if reference.precision != "fp32":
        yield f"The reference is itself {reference.precision.upper()}, so its own errors go unseen."
    if (frame := reference.backend.contract.frame) != manifest.contract.frame:
        yield (
            f"The reference takes {frame} frames, so the conversion counts as disagreement too. "
            "The checkpoint would take the bundle's own."
        )
