"""Self-contained HTML reports: one file, no scripts, and every value escaped.

A report is a template in its own package's `templates/` folder:

    {% extends "page.html" %}
    {% from "parts.html" import table, facts, plot, picture, legend, verdict %}
    {% block body %}{{ table(header, rows) }} {{ plot(curve, "Loss by epoch") }}{% endblock %}

    write_page(path, "colonformer_trt.training", "log.html", title="Run", curve=figure_uri(figure))
"""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import jinja2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt import __version__
from colonformer_trt.core.files import atomic_file
from colonformer_trt.core.text import storable
from colonformer_trt.report.drawing import shrink

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

THUMBNAIL_SIDE = 420


def write_page(path: Path, package: str, template: str, *, title: str, **values: Any) -> None:
    """Fill `template`, from `package`'s `templates/` folder, and write it to `path`."""
    loaders = [jinja2.PackageLoader(name) for name in (package, "colonformer_trt.report")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(title=title, version=__version__, **values)
    with atomic_file(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def new_figure(columns: int = 1, height: float = 3.6) -> tuple["Figure", list["Axes"]]:
    """A row of plots in the reports' style. It needs no display and no global state."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.0 * columns, height), layout="constrained")
    plots = list(figure.subplots(1, columns, squeeze=False)[0])
    for axes in plots:
        axes.grid(color="#e3e7eb")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, plots


def plot_text(text: str) -> str:
    """A user's name as a plot label: matplotlib would read $…$ as maths, and hide a leading _."""
    escaped = storable(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def figure_uri(figure: "Figure") -> str:
    """A figure as an SVG `src`. Text stays text, so the browser's fonts cover any script."""
    return _data_uri(
        "image/svg+xml", _drawn(figure, "svg", metadata={"Date": None, "Creator": None})
    )


def save_figures(figures: Mapping[str, "Figure"], folder: Path) -> None:
    """Each as PDF for a paper, and as PNG."""
    for name, figure in figures.items():
        for kind in ("pdf", "png"):
            with atomic_file(folder / f"{name}.{kind}") as partial:
                partial.write_bytes(_drawn(figure, kind, dpi=200))


def _drawn(figure: "Figure", kind: str, **options: Any) -> bytes:
    import warnings

    import matplotlib

    drawn = io.BytesIO()
    # Journals refuse Type 3 fonts, which are matplotlib's default.
    style = {"svg.fonttype": "none", "svg.hashsalt": "report", "pdf.fonttype": 42}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(drawn, format=kind, **options)
    return drawn.getvalue()


def thumbnail_uri(image: NDArray[np.uint8], longest: int = THUMBNAIL_SIDE) -> str:
    """An RGB image as a JPEG `src`. Draw outlines after `shrink`, and they stay sharp."""
    small = cv2.cvtColor(shrink(image, longest), cv2.COLOR_RGB2BGR)
    full_chroma = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
    _, encoded = cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 85, *full_chroma))
    return _data_uri("image/jpeg", encoded.tobytes())


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
