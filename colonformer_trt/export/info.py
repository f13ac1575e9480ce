"""Inspecting a model without running it."""

from pathlib import Path
from typing import NamedTuple

from colonformer_trt.core.bundle import Bundle
from colonformer_trt.export.describe import Facts, bundle_facts, machine_facts, weights_facts
from colonformer_trt.runtime.loader import locate_model, require_torch


class Description(NamedTuple):
    facts: Facts
    details: object  # the same for programs, ready for JSON


def describe(model: Path | str | None = None) -> Description:
    """Describe a bundle or a checkpoint or, with no model, what this machine can do."""
    if model is None:
        facts = machine_facts()
        return Description(facts, {label.lower(): value for label, value in facts})
    path = locate_model(model)
    if path.is_dir():
        bundle = Bundle.open(path)
        return Description(bundle_facts(bundle), bundle.manifest)
    require_torch(f"The checkpoint {path}")
    from colonformer_trt.model.checkpoint import load_checkpoint
    from colonformer_trt.model.cost import plain_cost

    checkpoint = load_checkpoint(path)
    info = checkpoint.info
    cost = plain_cost(info.architecture, info.size)
    macs = f"{cost.macs / 1e9:.2f} ({cost.macs_without_attention / 1e9:.2f} by the paper's count)"
    facts = [
        ("Checkpoint", str(path)),
        *weights_facts(info, cost.parameters),
        ("Input", f"RGB at {info.size}; (x / 255 - {info.mean}) / {info.std}"),
        ("GMACs", macs),
        ("SHA-256", str(checkpoint.sha256)),
    ]
    return Description(
        facts, {"weights": info, "cost": cost._asdict(), "sha256": checkpoint.sha256}
    )
