"""The gate's HTML report."""

from pathlib import Path

from colonformer_trt.evaluation.gate import summary
from colonformer_trt.evaluation.gate.results import Verification, WorstFrame
from colonformer_trt.report import page
from colonformer_trt.report.drawing import TRUTH_COLOUR, draw_outline, model_colour

REFERENCE_COLOUR, BUNDLE_COLOUR = model_colour(0), model_colour(1)


def write_report(result: Verification, path: Path | str) -> None:
    """One HTML file: the verdict, the worst frames with both outlines, and the chain of hashes."""
    simulation = " (CPU simulation)" * result.check.simulated
    outlines = [("reference", REFERENCE_COLOUR), (f"bundle{simulation}", BUNDLE_COLOUR)]
    if any(frame.truth is not None for frame in result.worst):
        outlines.append(("ground truth", TRUTH_COLOUR))
    page.write_page(
        Path(path),
        "colonformer_trt.evaluation.gate",
        "gate.html",
        title=f"Parity gate{simulation}",
        passed=result.passed,
        headline=summary.headline(result),
        caveats=result.caveats,
        about=summary.facts(result),
        tables=summary.tables(result),
        outlines=outlines,
        frames=[
            (_outlined(frame), frame.name, summary.describe_frame(frame.outcome))
            for frame in result.worst
        ],
        chain=summary.hash_chain(result),
    )


def _outlined(frame: WorstFrame) -> str:
    image = frame.picture.copy()
    if frame.truth is not None:
        draw_outline(image, frame.truth, TRUTH_COLOUR)
    draw_outline(image, frame.expected, REFERENCE_COLOUR)
    draw_outline(image, frame.found, BUNDLE_COLOUR)
    return page.thumbnail_uri(image)
