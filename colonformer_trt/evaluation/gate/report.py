"""The gate's result in words and tables, for the terminal and as an HTML report."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.bundle import ENGINE, GRAPH
from colonformer_trt.core.manifest import GATE_ON_OTHER_MODEL
from colonformer_trt.core.text import counted
from colonformer_trt.evaluation.gate.agreement import FrameAgreement
from colonformer_trt.evaluation.gate.dice import SMALL_POLYP
from colonformer_trt.evaluation.gate.limits import AT_LEAST
from colonformer_trt.evaluation.gate.verification import Diagnosis, Verification, WorstFrame
from colonformer_trt.report import page
from colonformer_trt.report.drawing import TRUTH_COLOUR, Colour, draw_outline, model_colour
from colonformer_trt.report.table import MISSING, TextTable, figure_text

REFERENCE_COLOUR, BUNDLE_COLOUR = model_colour(0), model_colour(1)


def write_report(result: Verification, path: Path | str) -> None:
    """One HTML file: the verdict, the worst frames side by side, and the chain of hashes."""
    frames = list(map(_tiles, result.worst))
    columns = min(map(len, frames), default=0)  # the truth, if every frame has one
    page.write_page(
        Path(path),
        "colonformer_trt.evaluation.gate",
        "gate.html",
        title=_simulated(result, "Parity gate"),
        passed=result.passed,
        headline=headline(result),
        caveats=result.caveats,
        about=facts(result),
        tables=tables(result),
        headings=["Image", "Reference", _simulated(result, "Bundle"), "Truth"][:columns],
        frames=[row[:columns] for row in frames],
        chain=_hash_chain(result),
    )


def _tiles(frame: WorstFrame) -> list[tuple[str, str]]:
    def outlined(mask: NDArray[np.bool_], colour: Colour) -> str:
        image = frame.picture.copy()
        draw_outline(image, mask, colour)
        return page.thumbnail_uri(image)

    truth = [] if frame.truth is None else [(outlined(frame.truth, TRUTH_COLOUR), "")]
    return [
        (page.thumbnail_uri(frame.picture), frame.name),
        (outlined(frame.expected, REFERENCE_COLOUR), ""),
        (outlined(frame.found, BUNDLE_COLOUR), _describe_frame(frame.outcome)),
        *truth,
    ]


# Each measure's label and number format, the gravest first.
_MEASURES = {
    "non_finite_frames": ("Frames with NaN or infinity", ".0f"),
    "lesions_lost": ("Lesions lost", ".0f"),
    "lesions_added": ("Lesions added", ".0f"),
    "mean_agreement": ("Mean agreement", ".5f"),
    "worst_agreement": ("Worst frame's agreement", ".5f"),
    "dice_loss": ("Dice lost on the worst set", ".5f"),
    "small_dice_loss": ("Dice lost on small polyps", ".5f"),
    "checkpoint_dice_loss": ("Dice lost against the checkpoint as trained", ".5f"),
    "stray_pixels": ("Mask pixels at odds with the logits", ".0f"),
    "thumbnail_error": ("Thumbnail against the known answer", ".2g"),
    "score_error": ("Score at odds with the logits", ".2g"),
    "known_answer_error": ("Known-answer error", ".3g"),
    "lesion_frames": ("Frames with a lesion", ".0f"),
    "damaged_videos": ("Videos cut short or damaged", ".0f"),
    "specks": ("Faint specks that came or went", ".0f"),
}


def headline(result: Verification) -> str:
    """The verdict, and what it is a verdict on."""
    check, precision = result.check, result.bundle.manifest.precision.upper()
    if check.engine_sha256:
        subject = f"the {precision} engine on {check.hardware}"
    elif check.simulated:
        subject = f"a CPU simulation of the {precision} graph"
    else:
        subject = f"the {precision} graph on the CPU"
    frames = counted(check.frames, "frame")
    opening = f"{result.verdict.upper()}: {subject}"
    if result.verdict == "failed":
        other = ", which is another model" if check.name == GATE_ON_OTHER_MODEL else ""
        return f"{opening} disagrees with the reference{other}. {_reasons(result)}"
    if "damaged_videos" in result.breaches:
        return (
            f"{opening} agrees on {frames}, but the rest could not be read: "
            f"{counted(int(check.measured['damaged_videos']), 'video')} cut short or damaged."
        )
    if result.verdict == "inconclusive":
        seen, needed = check.measured["lesion_frames"], check.limits["lesion_frames"]
        return (
            f"{opening} agrees, but the reference saw a lesion in {seen:.0f} of {frames}, and the "
            f"gate needs {needed:.0f}."
        )
    return f"{opening} agrees with the reference on {frames}."


def facts(result: Verification) -> list[tuple[str, str]]:
    manifest, check = result.bundle.manifest, result.check
    model = f"ColonFormer-{manifest.weights.architecture} {manifest.precision.upper()}"
    return [
        ("Model", f"{model}, {manifest.contract.frame}, batch {manifest.contract.batch}"),
        ("Ran as", result.ran),
        ("Hardware", check.hardware),
        ("Reference", f"{result.reference}, as {result.reference_ran}"),
        ("Data", f"{check.data}, {'with' if result.dice.sets else 'no'} labelled polyps"),
    ]


def tables(result: Verification) -> list[TextTable]:
    found = [_measures(result)]
    if result.dice.sets:
        found.append(_dice(result))
    if result.diagnosis:
        found.append(_layers(result.diagnosis))
    return found


def _hash_chain(result: Verification) -> list[tuple[str, str, str]]:
    """From checkpoint to engine: each link's name, its SHA-256, and its part in this run."""
    manifest, check = result.bundle.manifest, result.check
    graph = "simulated on the CPU" if check.simulated else "ran on the CPU"
    engine = "ran" if check.engine_sha256 else "did not run" if manifest.engine else "not built"
    same = result.reference_checkpoint_sha256 == manifest.checkpoint_sha256
    source = "the same checkpoint" if same else "ANOTHER checkpoint"
    links = [
        ("Checkpoint", manifest.checkpoint_sha256, "the bundle's source"),
        (GRAPH, manifest.files[GRAPH], "the engine's source" if check.engine_sha256 else graph),
        (ENGINE, manifest.files.get(ENGINE), engine),
        ("Reference", check.reference_sha256, f"from {source}"),
        ("Data", check.data_sha256, check.data),
    ]
    return [(name, digest or MISSING, part) for name, digest, part in links]


def _describe_frame(outcome: FrameAgreement) -> str:
    if not outcome.finite:
        return "NaN or infinite logits"
    counts = {"lost": outcome.lost, "added": outcome.added, "faint": outcome.specks}
    changes = (f"{count} {what}" for what, count in counts.items() if count)
    return ", ".join([f"agreement {outcome.agreement:.4f}", *changes])


def _figures(result: Verification, name: str) -> tuple[str, str]:
    """The measure and its limit."""
    value, limit = result.check.measured.get(name), result.check.limits.get(name)
    bound = "at least" if name in AT_LEAST else "at most"
    return (
        figure_text(value, _MEASURES[name][1]),
        MISSING if limit is None else f"{bound} {limit:.5g}",
    )


def _reasons(result: Verification) -> str:
    broken = [name for name in _MEASURES if name in result.breaches]
    return " ".join(
        "{}: {} ({}).".format(_MEASURES[name][0], *_figures(result, name)) for name in broken
    )


def _simulated(result: Verification, title: str) -> str:
    return f"{title} (CPU simulation)" if result.check.simulated else title


def _measures(result: Verification) -> TextTable:
    def outcome(name: str) -> str:
        if name not in result.check.measured:
            return "no such masks"
        if name not in result.check.limits:
            return ""
        return "FAILED" if name in result.breaches else "ok"

    rows = [[text, *_figures(result, name), outcome(name)] for name, (text, _) in _MEASURES.items()]
    marked = tuple(index for index, name in enumerate(_MEASURES) if name in result.breaches)
    title = _simulated(result, "Measures")
    return TextTable(title, ["Measure", "Found", "Limit", "Result"], rows, marked=marked)


def _dice(result: Verification) -> TextTable:
    dice, own = result.dice, result.checkpoint_dice
    groups = [(name, one, own.sets.get(name)) for name, one in dice.sets.items()]
    groups.append((f"Polyps under {SMALL_POLYP:.0%}", dice.small, own.small))
    rows = [
        [
            name,
            str(one.images),
            f"{one.reference:.4f}",
            f"{one.bundle:.4f}",
            f"{0 - round(one.loss, 4):+.4f}",
            f"{trained.reference:.4f}" if trained and trained.images else MISSING,
        ]
        for name, one, trained in groups
        if one.images
    ]
    title = _simulated(result, "Dice against the masks")
    header = ["Set", "Images", "Reference", "Bundle", "Change", "Checkpoint as trained"]
    return TextTable(title, header, rows)


def _layers(diagnosis: Diagnosis) -> TextTable:
    rows = [
        [one.layer, f"{one.error:.1%}" if one.finite else "NaN or inf", f"{one.largest_value:.5g}"]
        for one in diagnosis.layers
    ]
    note = (
        f"{diagnosis.compared} layer outputs of {diagnosis.ran} were compared with the "
        f"reference graph's, on {diagnosis.frame}, allowing {diagnosis.tolerance:.1%}."
    )
    if not rows:
        note += " None diverges: small errors add up, or the fault lies outside these layers."
    header = ["Layer", "Error", "Reference's largest value"]
    return TextTable("First layers that diverge", header, rows, note=note)
