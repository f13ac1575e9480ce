"""Draw the README's pictures in docs/images, from the results and the packaged model.

python benchmarks/draw_pictures.py
"""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import msgspec

from colonformer_trt import Segmenter
from colonformer_trt.bench.results import Benchmark
from colonformer_trt.cli.app import run
from colonformer_trt.core.frames import Size
from colonformer_trt.data.images import write_image
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.evaluation.paper import paper_table
from colonformer_trt.report.drawing import css_colour, model_colour
from colonformer_trt.report.page import new_figure
from colonformer_trt.runtime.overlay import PLAIN_COLOUR, draw_result, draw_status
from records import Accuracy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HERE = Path(__file__).resolve().parent
SETS = "Kvasir", "CVC-ClinicDB", "CVC-300"  # those that the paper has too


def draw_pictures() -> None:
    """Write docs/images/models.png and overlay.jpg."""
    images = HERE.parent / "docs" / "images"
    _models().savefig(images / "models.png", dpi=110)
    scene = synthetic_scene(Size(480, 360), 0)[0]
    with Segmenter() as segment:
        draw_result(scene, segment(scene))
    draw_status(scene, "Synthetic scene", PLAIN_COLOUR)
    write_image(images / "overlay.jpg", scene)


def _models() -> "Figure":
    speeds = msgspec.json.decode((HERE / "results/cpu.json").read_bytes(), type=Benchmark)
    scores = msgspec.json.decode((HERE / "results/accuracy.json").read_bytes(), type=Accuracy)
    ms = {row.architecture: row.frame_to_mask.p50 for row in speeds.rows if not row.is_baseline}
    figure, (dice, alarms) = new_figure(columns=2, height=3.2)
    ours, papers = css_colour(model_colour(1)), "#5b6875"
    for model in scores.models:
        rates = [
            rate for each in model.sets.values() if (rate := each.false_alarm_rate) is not None
        ]
        mean = fmean(model.sets[name].dice or 0 for name in SETS)
        for axes, value in ((dice, mean), (alarms, 100 * rates[-1])):
            axes.plot(ms[model.name], value, "o", color=ours, label="Packaged: measured")
            axes.annotate(model.name, (ms[model.name], value), (6, -4), textcoords="offset points")
    for name in ("XS", "S", "L"):
        mean = fmean(paper_table(6).figures(f"ColonFormer-{name}", each)["dice"] for each in SETS)
        dice.plot(
            ms[name], mean, "o", color=papers, mfc="none", label="Dice as the paper prints it"
        )
        dice.annotate(name, (ms[name], mean), (6, -4), textcoords="offset points")
    keys = dict(zip(*dice.get_legend_handles_labels()[::-1], strict=True))
    dice.legend(keys.values(), keys, loc="lower right", fontsize="small")
    dice.set(ylabel="Dice: Kvasir, ClinicDB, CVC-300")
    alarms.set(ylabel="Polyp-free frames marked (%)", ylim=(0, 100))
    for axes in (dice, alarms):
        axes.set(xlabel="Frame to mask on 2 CPU cores (ms)", xlim=(0, 1.15 * max(ms.values())))
    return figure


if __name__ == "__main__":
    run(draw_pictures)
