"""ctrt-verify: the parity gate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from colonformer_trt.cli.app import print_facts, print_tables, run
from colonformer_trt.core.errors import CheckFailed

if TYPE_CHECKING:
    from colonformer_trt.evaluation.gate.verification import Verification


def command(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="The bundle to check.")],
    reference: Annotated[
        str, Option(metavar="MODEL", help="Its checkpoint, D or XXS, or an FP32 bundle.")
    ],
    data: Annotated[
        Path, Option(metavar="DIR", help="Images, a video, a labelled set, or a folder of sets.")
    ],
    profile: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE", help="Take limits from its [gate] table. [default: the bundle's]"
        ),
    ] = None,
    backend: Annotated[str, Option(metavar="NAME", help="auto, tensorrt or onnxruntime.")] = "auto",
    every: Annotated[int, Option(metavar="N", help="Take each Nth frame only.")] = 1,
    diagnose: Annotated[
        bool, Option("--diagnose", help="On failure, name the first layers that diverge.")
    ] = False,
    no_record: Annotated[
        bool, Option("--no-record", help="Leave the bundle's manifest as it is.")
    ] = False,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the results as JSON.")] = None,
    report: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write an HTML report: verdict, worst frames, hashes."),
    ] = None,
) -> None:
    """Check that a bundle gives its reference's masks on real frames. Exits 1 if it does not."""
    from colonformer_trt.core.files import check_output
    from colonformer_trt.core.progress import note
    from colonformer_trt.evaluation.gate.report import facts, headline, tables
    from colonformer_trt.evaluation.gate.verify import verify
    from colonformer_trt.export import gate
    from colonformer_trt.export.profile import Profile

    for path, suffix in ((json, ".json"), (report, ".html")):
        check_output(path, [suffix])
    limits = Profile.load(profile).gate
    result = verify(
        bundle, reference, data, limits=limits, backend=backend, every=every, record=not no_record
    )
    if diagnose:
        result = gate.diagnose(result, reference)
    print_facts([("Bundle", bundle), *facts(result)])
    print_tables(tables(result))
    print()
    print_facts([*(("Note", text) for text in result.caveats), ("Gate", headline(result))])
    if json:
        result.write_json(json)
    if report:
        result.write_report(report)
    for path in filter(None, (json, report)):
        note(f"Wrote {path}")
    if not result.passed:
        raise CheckFailed(_advice(result, reported=bool(report), diagnosed=diagnose))
    if not no_record:
        result.bundle.refuse_if_barred()


def _advice(result: "Verification", *, reported: bool, diagnosed: bool) -> str:
    if result.verdict == "inconclusive" and "damaged_videos" in result.breaches:
        return "The gate could not read all of its data. Give --data whole videos."
    if result.verdict == "inconclusive":
        return "The gate saw too few lesions. Give --data frames that show polyps."
    bundle = result.bundle.path
    if result.check.bars_use:
        advice = f"{bundle} failed the gate. Do not deploy it."
    else:
        advice = f"{bundle} differs from another model. Use its own checkpoint to judge it."
    if not reported:
        advice += " --report FILE shows the worst frames."
    if not diagnosed:
        advice += " --diagnose names the first layers that diverge."
    return advice


def main() -> None:
    run(command)
