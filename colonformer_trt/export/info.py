"""A model's facts, and this machine's, as labelled lines. Nothing is run."""

import importlib.util
import shlex
from pathlib import Path
from typing import NamedTuple

from colonformer_trt.core.bundle import ENGINE, Bundle
from colonformer_trt.core.environment import cpu_name, versions
from colonformer_trt.core.manifest import Check, EngineInfo, Manifest, barring_checks
from colonformer_trt.core.text import counted
from colonformer_trt.core.variants import WeightsInfo
from colonformer_trt.engine.cuda import current_gpu, why_no_gpu
from colonformer_trt.engine.library import TITLES, Unavailable
from colonformer_trt.engine.targets import choose_target, name_targets
from colonformer_trt.runtime.loader import (
    bundle_folder,
    locate_model,
    open_checkpoint,
)

Facts = list[tuple[str, str]]


def weights_facts(info: WeightsInfo, parameters: int) -> Facts:
    warning = "" if info.trained else " (UNTRAINED: for timing only)"
    return [
        ("Model", f"ColonFormer-{info.architecture}, {parameters:,} parameters{warning}"),
        ("Origin", info.origin),
        ("Licence", info.licence),
    ]


def bundle_facts(bundle: Bundle, no_engine: str | None = None) -> Facts:
    manifest = bundle.manifest
    contract, cost = manifest.contract, manifest.cost
    taken = contract.frame if contract.fixed_frame else "RGB of any size"
    tensors = (f"{each.name} {'x'.join(map(str, each.shape))}" for each in contract.outputs)
    macs = (
        f"{cost.plain_macs / 1e9:.2f} as trained, {cost.graph_macs / 1e9:.2f} after rewriting "
        f"({cost.plain_macs_without_attention / 1e9:.2f} by the paper's count)"
    )
    return [
        ("Bundle", str(bundle.path)),
        *weights_facts(manifest.weights, cost.parameters),
        ("Input", f"{taken}; network size {contract.network_size}, batch {contract.batch}"),
        ("Outputs", f"{', '.join(tensors)}; threshold {contract.threshold:g}"),
        ("GMACs", macs),
        *_precision_facts(manifest),
        ("Engine", _engine(bundle) + (f": {no_engine}" if no_engine else "")),
        *((_label(check, bundle), _describe_check(check)) for check in manifest.checks),
    ]


def next_steps(bundle: Bundle) -> Facts:
    path, manifest = shlex.quote(str(bundle.path)), bundle.manifest
    steps = [] if manifest.engine else [f"{bundle.build_command}    (on the device)"]
    if manifest.weights.trained:
        steps += [
            f"ctrt-verify {path} --reference CHECKPOINT --data FRAMES",
            f"ctrt-predict IMAGES --model {path}",
        ]
    steps.append(f"ctrt-bench {path}")
    if not manifest.weights.trained:
        variant = manifest.weights.architecture.variant
        steps.append(f"ctrt-train --variant {variant} --data DIR    (then export again)")
    return [("" if index else "Next", step) for index, step in enumerate(steps)]


def _label(check: Check, bundle: Bundle) -> str:
    if check in barring_checks(bundle.manifest.checks):
        return "BARRED"
    if not check.passed:
        return "FAILED"
    replaced = check.engine_sha256 not in (None, bundle.manifest.files.get(ENGINE))
    return "Old engine" if replaced else "Checked"


def _describe_check(check: Check) -> str:
    where = "CPU simulation" if check.simulated else f"{check.backend} on {check.hardware}"
    figures = (
        f"{name.replace('_', ' ')} {check.measured[name]:.4g} (limit {limit:.4g})"
        for name, limit in check.limits.items()
        if name in check.measured
    )
    frames = f"{counted(check.frames, 'frame')}, {check.data}"
    return f"{check.name} [{where}; {frames}]: {', '.join(figures)}"


def machine_facts() -> Facts:
    try:
        engines = _engine_title(choose_target().info)
    except Unavailable as error:
        engines = f"cannot be built here: {error}"
    gpu = current_gpu()
    has_torch = importlib.util.find_spec("torch")
    found = versions("torch", "onnxruntime", "cuda-bindings", "opencv-python-headless")
    return [
        ("CPU", cpu_name()),
        ("GPU", str(gpu or f"none: {why_no_gpu()}")),
        ("Engines", engines),
        ("Bundles", "run their engine on the GPU" if gpu else "run in ONNX Runtime, on the CPU"),
        ("Checkpoints", "can be trained, run and exported" if has_torch else "need PyTorch"),
        ("Versions", ", ".join(f"{name} {version}" for name, version in found.items())),
    ]


def _precision_facts(manifest: Manifest) -> Facts:
    facts = [("Precision", manifest.precision.upper())]
    if half := manifest.half:
        line = f"from {half.ranges_from} frames; largest FP16 value {half.largest_value:.0f}"
        if half.kept_for_range:
            line += f"; {len(half.kept_for_range)} nodes stay in FP32 for their range"
        facts.append(("Ranges", line))
    if int8 := manifest.int8:
        line = (
            f"{int8.int8_macs / manifest.cost.graph_macs:.0%} of all MACs, "
            f"{int8.int8_macs / int8.eligible_macs:.0%} of those eligible; {int8.method} on "
            f"{int8.calibration_frames} frames; {len(int8.returned_to_fp16)} layers back in FP16"
        )
        facts.append(("INT8", line))
    return facts


def _engine_title(engine: EngineInfo) -> str:
    gpu = f" ({engine.built_on})" if engine.built_on else ""
    return f"{TITLES[engine.library]} {engine.version} for {name_targets(engine.targets)}{gpu}"


def _engine(bundle: Bundle) -> str:
    if not (engine := bundle.manifest.engine):
        return "none yet"
    untested = "" if bundle.engine_has_run else "; not run yet: it is tested on loading"
    return _engine_title(engine) + untested


class Description(NamedTuple):
    facts: Facts
    details: object  # the same for programs, ready for JSON


def describe(model: Path | str | None = None) -> Description:
    """Describe a bundle or a checkpoint or, with no model, what this machine can do."""
    if model is None:
        facts = machine_facts()
        return Description(facts, {label.lower(): value for label, value in facts})
    if folder := bundle_folder(model):
        bundle = Bundle.open(folder)
        return Description(bundle_facts(bundle), bundle.manifest)
    checkpoint = open_checkpoint(model)
    from colonformer_trt.model.cost import plain_cost

    info = checkpoint.info
    cost = plain_cost(info.architecture, info.size)
    macs = f"{cost.macs / 1e9:.2f} ({cost.macs_without_attention / 1e9:.2f} by the paper's count)"
    facts = [
        ("Checkpoint", str(locate_model(model))),
        *weights_facts(info, cost.parameters),
        ("Input", f"RGB at {info.size}; (x / 255 - {info.mean}) / {info.std}"),
        ("GMACs", macs),
        ("SHA-256", str(checkpoint.sha256)),
    ]
    return Description(
        facts, {"weights": info, "cost": cost._asdict(), "sha256": checkpoint.sha256}
    )
