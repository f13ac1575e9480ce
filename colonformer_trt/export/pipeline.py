"""From a checkpoint to a checked bundle."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from colonformer_trt.core.bundle import (
    GRAPH,
    KNOWN_FRAME,
    KNOWN_LOGITS,
    KNOWN_THUMBNAIL,
    Bundle,
    check_replaceable,
    known_files,
    read_manifest,
)
from colonformer_trt.core.environment import versions
from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.files import atomic_folder, sha256
from colonformer_trt.core.frames import Size
from colonformer_trt.core.manifest import GATE, Contract, Cost, Manifest, Precision, logit_tolerance
from colonformer_trt.core.progress import note
from colonformer_trt.core.variants import WeightsInfo
from colonformer_trt.data.field_of_view import crop_mismatch, find_crop
from colonformer_trt.data.footage import Samples
from colonformer_trt.engine.library import Unavailable
from colonformer_trt.engine.targets import Target, choose_target
from colonformer_trt.evaluation.gate.compare import run_gate
from colonformer_trt.evaluation.gate.frames import GateData
from colonformer_trt.evaluation.gate.limits import GateLimits
from colonformer_trt.evaluation.gate.models import checkpoint_reference
from colonformer_trt.evaluation.gate.report import headline
from colonformer_trt.export.build import add_engine, require_target
from colonformer_trt.export.gate import diagnose
from colonformer_trt.export.graphs import Graph, checked_graph
from colonformer_trt.export.profile import Profile
from colonformer_trt.export.weights import find_weights
from colonformer_trt.graph.editing import serialize
from colonformer_trt.graph.macs import count_macs
from colonformer_trt.model.checkpoint import Checkpoint
from colonformer_trt.model.cost import plain_cost
from colonformer_trt.model.deploy.frames import Preprocess, Thumbnail
from colonformer_trt.runtime.loader import Model


class Exported(NamedTuple):
    bundle: Bundle  # its `path` and `manifest`
    weights: str  # where the weights were found
    no_engine: str | None  # why there is no engine


def export(
    checkpoint: Model | None = None,
    *,
    variant: str | None = None,
    encoder: str | None = None,
    decoder: str | None = None,
    refinement: str | None = None,
    profile: Path | str | None = None,
    precision: str | None = None,
    size: int | str | None = None,
    batch: int | None = None,
    threshold: float | None = None,
    frame: str | None = None,
    pixel_format: str | None = None,
    color: str | None = None,
    crop: str | tuple[int, int, int, int] | None = None,
    interlaced: bool | None = None,
    calib: Path | str | None = None,
    calib_method: str | None = None,
    engine: bool | None = None,
    target: str | None = None,
    data: Path | str | None = None,
    gate: GateLimits | Mapping[str, float] | None = None,
    out: Path | str | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a checked bundle, whole or not at all.

    Raises InputError for bad input, and CheckFailed if a comparison fails.

    Args:
        checkpoint: A file, a packaged name or a live network. The default is a finished run in
            `runs/<variant>`, else packaged weights, else untrained ones.
        variant: D, XXS, XS, S, L, XL or XXL. The default is the checkpoint's, or L.
        encoder: "mit" or "pvt".
        decoder: "uper" or "mlp".
        refinement: "ra-ra", "a-ra" or "none".
        profile: A TOML file, or an installed one's name. The arguments below override it.
        precision: "fp32" (the default), "fp16" or "int8".
        size: The network's size, 352 or "448x352". The default is the checkpoint's.
        batch: Frames per run. The default is 1.
        threshold: A polyp's least probability. The default is 0.5.
        frame: Take frames of exactly this size, such as "1920x1080", and resize in the graph.
        pixel_format: "rgb" (the default), "bgr", "rgba", "bgra", "uyvy", "yuyv", "nv12", or the
            10-bit "p010" or "v210".
        color: For YUV: "bt601-limited", "bt601-full", "bt709-limited" or "bt709-full".
        crop: The endoscope's picture: (x, y, w, h), "none", or "auto" to find it in `calib`.
        interlaced: Each frame holds two fields. Read only the top one.
        calib: Unlabelled images or video, to measure value ranges on. INT8 needs them.
        calib_method: For INT8: "smooth" (D's default), "percentile" (the others'), "minmax" or
            "entropy".
        engine: False leaves the engine to `build_engine`.
        target: The GPU to build for, such as "sm86". The default is this machine's.
        data: Real frames on which to run the parity gate.
        gate: The gate's limits, where they differ from the precision's.
        out: The bundle's folder. The default is `bundles/<variant>-<precision>`.
        overwrite: Replace a bundle that holds a gate's results.
    """
    settings = Profile.load(
        profile, precision=precision, size=size, batch=batch, threshold=threshold, frame=frame,
        pixel_format=pixel_format, color=color, crop=crop, interlaced=interlaced,
        calib_method=calib_method, engine=engine, target=target, gate=gate,
    )  # fmt: skip
    gpu, no_engine = _plan_engine(settings)
    if settings.precision == "int8" and calib is None:
        raise InputError("--int8 needs real frames to calibrate on. Give --calib DIR, or a video.")
    gate_data = None if data is None else GateData(data)
    source = calib or data
    settings = _with_checked_crop(settings, source)
    samples = None if source is None else Samples(source, settings.frame_format())
    if samples and settings.precision == "int8" and len(list(samples.spread(2))) < 2:
        raise InputError(f"{source} has only one frame. INT8 needs a hundred or so.")
    weights = find_weights(
        checkpoint, variant=variant, encoder=encoder, decoder=decoder, refinement=refinement
    )
    info = weights.checkpoint.info
    if gate_data and not info.trained:
        raise InputError(
            "--data compares masks, and these weights are untrained. Give --checkpoint."
        )
    contract = settings.contract(info)
    path = Path(out) if out else Path("bundles", _folder_name(info, contract, settings.precision))
    _check_destination(path, info, overwrite)
    note(f"Weights: {weights.found_as}")
    graph = checked_graph(weights.checkpoint, contract, settings, samples)

    with atomic_folder(path) as folder:
        bundle = _write(folder, graph, weights.checkpoint, contract, settings)
        del graph
        if gpu:
            bundle = add_engine(bundle, gpu, path)
        if gate_data:
            bundle = _gate(bundle, weights.checkpoint, gate_data, path)
        _check_destination(path, info, overwrite)
    if not gate_data:
        _report_path(path, passed=True).unlink(missing_ok=True)  # it was the earlier bundle's
    return Exported(Bundle(path, bundle.manifest), weights.found_as, no_engine)


def _with_checked_crop(settings: Profile, source: Path | str | None) -> Profile:
    """Find the crop in the frames of `source`, or hold the given one to them."""
    if settings.crop == "auto":
        if source is None or settings.frame is None:
            raise InputError("--crop auto needs --frame, and frames from the device in --calib.")
        return replace(settings, crop=str(find_crop(source, Size.parse(settings.frame))))
    if source and (frame := settings.frame_format()) and (mismatch := crop_mismatch(source, frame)):
        if settings.crop is None:
            raise InputError(f"{mismatch} To keep the whole frame, give --crop none.")
        note(f"warning: {mismatch}")
    return settings


def _gate(draft: Bundle, checkpoint: Checkpoint, data: GateData, out: Path) -> Bundle:
    """Raises CheckFailed unless it passes. The report goes beside `out`, so it outlasts a draft."""
    # An engine that was built for another GPU cannot run here.
    backend = "tensorrt" if draft.engine_has_run else "onnxruntime"
    reference = checkpoint_reference(checkpoint, "the checkpoint", draft.manifest.contract)
    # A failed draft is deleted, so this is the only chance to diagnose it.
    result = diagnose(run_gate(draft, reference, data, backend=backend), checkpoint.network)
    report = _report_path(out, passed=result.passed)
    result.write_report(report)
    for caveat in result.caveats:
        note(caveat)
    if not result.passed:
        raise CheckFailed(f"{headline(result)}\nNo bundle was written. See {report}")
    note(f"{headline(result)} Report: {report}")
    return draft.record(result.check)


def _report_path(bundle: Path, *, passed: bool) -> Path:
    """A failure has a name of its own: an earlier bundle may still be there, with its report."""
    return Path(f"{bundle.resolve()}.gate{'' if passed else '-failed'}.html")


def _plan_engine(settings: Profile) -> tuple[Target | None, str | None]:
    if not settings.engine:
        return None, "left to ctrt-build"
    if settings.target:
        return require_target(settings.target), None
    try:
        return choose_target(), None
    except Unavailable as error:
        return None, str(error)


def _folder_name(info: WeightsInfo, contract: Contract, precision: Precision) -> str:
    parts = (
        str(info.architecture),
        precision,
        contract.network_size != info.size and str(contract.network_size),
        contract.batch > 1 and f"batch{contract.batch}",
        contract.fixed_frame and f"{contract.frame.size}-{contract.frame.pixel_format}",
        contract.frame.interlaced and "interlaced",
        not info.trained and "untrained",
    )
    return "-".join(part for part in parts if part)


def _check_destination(path: Path, info: WeightsInfo, overwrite: bool) -> None:
    check_replaceable(path)
    try:
        earlier = read_manifest(path)
    except InputError:
        earlier = None
    if earlier and earlier.weights.trained and not info.trained:
        raise InputError(
            f"{path} holds a trained model, and these weights are untrained. "
            "Give --checkpoint, or another --out."
        )
    if earlier:
        gated = any(check.name.startswith(GATE) for check in earlier.checks)
    else:  # if its manifest is damaged, a report shows that it was gated
        gated = path.exists() and _report_path(path, passed=True).exists()
    if gated and not overwrite:
        raise InputError(
            f"{path} holds the results of a parity gate, which a new export would delete. "
            "Give another --out, or --overwrite."
        )


def _write(
    folder: Path, graph: Graph, checkpoint: Checkpoint, contract: Contract, settings: Profile
) -> Bundle:
    precision, known = settings.precision, graph.known_answer
    (folder / GRAPH).write_bytes(serialize(graph.model))
    (folder / KNOWN_FRAME).write_bytes(known.frames.tobytes())
    (folder / KNOWN_LOGITS).write_bytes(known.logits.astype("<f4").tobytes())
    # From PyTorch, so that the graph's own is checked as the bundle opens.
    image = Preprocess(contract, checkpoint.info)(torch.tensor(known.frames))
    thumbnail = Thumbnail(contract, checkpoint.info)(image).numpy()
    (folder / KNOWN_THUMBNAIL).write_bytes(thumbnail.astype("<f4").tobytes())
    plain = plain_cost(checkpoint.info.architecture, contract.network_size)
    manifest = Manifest(
        weights=replace(checkpoint.info, origin=checkpoint.shared_origin),
        checkpoint_sha256=checkpoint.sha256,
        contract=contract,
        precision=precision,
        half=graph.half,
        int8=graph.int8,
        cost=Cost(*plain, graph_macs=count_macs(graph.model)),
        known_answer_tolerance=logit_tolerance(precision, float(np.abs(known.logits).max())),
        gate_limits=settings.gate.given,
        files={name: sha256(folder / name) for name in (GRAPH, *known_files(contract))},
        tools=versions("torch", "onnx", "onnxscript", "onnxsim", "onnxruntime"),
        checks=graph.checks,
    )
    return Bundle.write(folder, manifest)
