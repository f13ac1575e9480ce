"""A benchmark as tables of text, for the terminal, the HTML report and the docs alike."""

import re
from collections.abc import Iterable, Iterator, Sequence

from colonformer_trt.bench.results import Benchmark, Layer, Row, Timing, total_by
from colonformer_trt.report.table import MISSING, TextTable, figure_text

PROFILE_ROWS = 12
# INT8 must beat FP16 by more than two runs of one model tend to differ.
LEAST_INT8_GAIN = 1.05


_PART = re.compile(
    r"preprocess|postprocess|decoder|refiners\.\d(\.(pyramid|axial|correct))?"
    r"|encoder(\.stages\.\d)?(\.blocks\.\d+\.(attention|feed_forward))?"
)


def about(results: Benchmark) -> list[tuple[str, str]]:
    machine = results.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    return [("Hardware", str(machine)), ("Versions", versions), ("Frames", results.frames)]


def result_tables(results: Benchmark) -> list[TextTable]:
    """The tables that have something to say."""
    tables = _speed(results), _gains(results), _paced(results), _dice(results), _cost(results)
    return [table for table in tables if table.rows]


def profile_tables(row: Row) -> list[TextTable]:
    groupings = {
        "Part": total_by(row.layers, lambda layer: (part_of(layer), "")),
        "Operator": total_by(row.layers, lambda layer: (layer.operator, "")),
        "Layer": row.layers,
    }
    return [
        TextTable(
            f"{row.name}: time by {what.lower()}",
            [what, "ms", "Share", "Calls"],
            _profile_rows(layers),
        )
        for what, layers in groupings.items()
        if len(layers) > 1
    ]


def remarks(results: Benchmark) -> list[str]:
    """What a reader must know before trusting the figures."""
    lines = [
        f"{failure.name}: {'not measured' if failure.skipped else 'FAILED'}. {failure.reason}"
        for failure in results.failures
    ]
    lines += [
        f"{each.model} and {each.baseline} give DIFFERENT masks, so their times do not compare."
        for each in results.comparisons
        if not each.same_masks
    ]
    own = [row for row in results.rows if not row.is_baseline]
    lines += [
        f"{row.name} marks nothing on these frames. An empty mask costs less, so its times from "
        f"a frame are too low. Use {'' if row.trained else 'a suite, or trained weights and '}"
        "--data with polyps."
        for row in own
        if not row.marked_frames
    ]
    lines += [
        f"{row.name} is {row.precision.upper()}, which a CPU only imitates: its speed here says "
        "nothing of an engine's."
        for row in own
        if row.precision != "fp32" and not row.on_gpu
    ]
    if untrained := dict.fromkeys(row.architecture for row in own if not row.trained):
        lines.append(f"Untrained weights, for timing only: {', '.join(untrained)}.")
    return [*lines, *_int8_remarks(own)]


def _int8_remarks(rows: Sequence[Row]) -> Iterator[str]:
    def work(row: Row) -> tuple[object, ...]:
        return row.route, row.on_gpu, row.architecture, row.network_size, row.frame, row.batch

    halves = {work(row): row for row in rows if row.precision == "fp16"}
    for row in rows:
        half = halves.get(work(row)) if row.precision == "int8" else None
        if half and half.network.p50 < LEAST_INT8_GAIN * row.network.p50:
            yield (
                f"INT8 is no faster than FP16 here: {row.name} takes {_ms(row.network.p50)} ms, "
                f"and {half.name} {_ms(half.network.p50)} ms. Use FP16."
            )


def _speed(results: Benchmark) -> TextTable:
    spread = ["p99", "worst", "n"]
    rows = [
        [
            row.name,
            f"{'GPU' if row.on_gpu else 'CPU'} {row.precision.upper()}",
            str(row.batch),
            *_timing(row.network),
            f"{row.frames_per_second:.1f}",
            *_timing(row.frame_to_mask),
            *(_timing(row.frame_to_regions)[:2] if row.frame_to_regions else [MISSING] * 2),
        ]
        for row in results.rows
    ]
    own = tuple(index for index, row in enumerate(results.rows) if not row.is_baseline)
    frames = dict.fromkeys(str(row.frame) for row in results.rows)
    return TextTable(
        "Speed (ms)",
        [
            *("Model", "Runs in", "Batch", "Network p50", *spread, "Frames/s"),
            *("To mask p50", *spread, "To regions p50", "p99"),
        ],
        rows,
        labels=2,
        marked=own if results.comparisons else (),
        note="Network and Frames/s: whole batches through the network alone. "
        f"To mask: from one frame in host memory ({'; '.join(frames)}) to its mask. "
        "To regions: to its boxes, areas and scores.",
    )


def _gains(results: Benchmark) -> TextTable:
    rows = [
        [
            each.model,
            each.baseline,
            f"{each.network_speedup:.2f}×",
            f"{each.frame_speedup:.2f}×",
            f"{each.regions_speedup:.2f}×" if each.regions_speedup else MISSING,
            figure_text(each.mask_dice, ".4f"),
            figure_text(each.logit_error, ".1e"),
            "yes" if each.same_masks else "NO",
        ]
        for each in results.comparisons
    ]
    header = ["Model", "Baseline", "Network", "To mask", "To regions"]
    header += ["Masks' Dice", "Logit error", "Same masks"]
    return TextTable("Speed-up over the baselines", header, rows, labels=2)


def _paced(results: Benchmark) -> TextTable:
    rows = [
        [
            row.name,
            f"{paced.fps:g}",
            *map(str, (paced.frames, paced.late + paced.dropped, paced.late, paced.dropped)),
            *_timing(paced.latency)[:3],
        ]
        for row in results.rows
        if (paced := row.paced)
    ]
    header = ["Model", "Frames/s", "Frames", "Missed", "Late", "Dropped", "p50", "p99", "worst"]
    note = "A mask is due when the next frame arrives. Times are from a frame's arrival."
    return TextTable("Frames on a clock (ms)", header, rows, note=note)


def _dice(results: Benchmark) -> TextTable:
    def weights(row: Row) -> tuple[object, ...]:
        return row.weights_sha256, row.network_size

    scored = [row for row in results.rows if row.dice]
    full = {weights(row): row for row in reversed(scored) if row.precision == "fp32"}
    rows = []
    for row in scored:
        for name, dice in row.dice.items():
            reference = full[weights(row)].dice[name] if weights(row) in full else None
            change = None if dice is None or reference is None else dice - reference
            rows.append([row.name, name, figure_text(dice, ".4f"), figure_text(change, "+.4f")])
    complete = all(weights(row) in full for row in scored)
    note = "" if complete else "For the change, add an FP32 bundle of the same checkpoint."
    return TextTable("Accuracy", ["Model", "Set", "Dice", "From FP32"], rows, labels=2, note=note)


def _cost(results: Benchmark) -> TextTable:
    rows = [
        [
            row.name,
            f"{row.parameters / 1e6:.2f}",
            *(
                figure_text(n and n / 1e9, ".2f")
                for n in (row.plain_macs, row.paper_macs, row.run_macs)
            ),
            figure_text(row.nodes, ".0f"),
            *(
                figure_text(n and n / 1e6, ".0f")
                for n in (row.file_bytes, row.host_bytes, row.gpu_bytes)
            ),
            f"{row.load_seconds:.2f}",
        ]
        for row in results.rows
    ]
    header = [
        *("Model", "M parameters", "GMACs", "Paper's count", "As run", "ONNX nodes"),
        *("File MB", "Host MB", "GPU MB", "Load s"),
    ]
    note = "Memory is that of a whole process with only this model. Load ends at the first mask"
    note += f", and up to {results.jobs} were prepared at once." if results.jobs > 1 else "."
    return TextTable("Size and cost", header, rows, note=note)


def part_of(layer: Layer) -> str:
    """Such as `encoder.stages.2.attention`. A runtime's own layers may name no part."""
    found = _PART.search(layer.name)
    return re.sub(r"\.blocks\.\d+", "", found[0]) if found else "other"


def _profile_rows(layers: Sequence[Layer]) -> list[list[str]]:
    rest = layers[PROFILE_ROWS:]
    shown: Iterable[Layer] = (
        *layers[:PROFILE_ROWS],
        *total_by(rest, lambda _: (f"{len(rest)} more", "")),
    )
    total = sum(layer.ms for layer in layers) or 1
    return [[x.name[:90], f"{x.ms:.3f}", f"{x.ms / total:.1%}", f"{x.calls:g}"] for x in shown]


def _timing(timing: Timing) -> list[str]:
    return [*map(_ms, (timing.p50, timing.p99, timing.worst)), str(timing.samples)]


def _ms(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1}f}"
