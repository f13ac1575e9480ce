"""ctrt-data: check a data set, or find the field of view in sample frames."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from colonformer_trt.cli.app import print_table, run
from colonformer_trt.core.errors import CheckFailed, InputError, name_some

if TYPE_CHECKING:
    from colonformer_trt.data.survey import SetSurvey, Survey

MOST_LISTED = 10

PolypFreeOption = Annotated[
    list[Path] | None,
    Option(metavar="DIR", help="Frames with no polyp and no masks. It may be repeated."),
]
GroupsOption = Annotated[
    Path | None, Option(metavar="CSV", help="Each image's patient, in the columns image,patient.")
]


def command(
    folder: Annotated[
        Path,
        Argument(
            metavar="DIR",
            help="A labelled set, or a folder of several sets. "
            "With --find-crop: a video, an image or a folder of either.",
        ),
    ],
    sheet: Annotated[
        Path | None, Option(metavar="FILE", help="Draw a contact sheet (.jpg or .png).")
    ] = None,
    json: Annotated[
        Path | None, Option(metavar="FILE", help="Write everything found as JSON.")
    ] = None,
    polyp_free: PolypFreeOption = None,
    groups: GroupsOption = None,
    split: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Copy whole groups into --out: this share to test, the rest to train.",
        ),
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder for --split.")] = None,
    seed: Annotated[int, Option(min=0, help="Another seed gives another split.")] = 0,
    find_crop: Annotated[
        bool,
        Option("--find-crop", help="Only print the --frame and --crop to give ctrt-export."),
    ] = False,
) -> None:
    """Check a data set: counts, sizes, polyp areas, faulty files, duplicates and groups."""
    if find_crop:
        if sheet or json or polyp_free or groups or out or split is not None:
            raise InputError(
                "--find-crop only prints two options. Drop the others, such as --json."
            )
        _print_crop(folder)
        return
    from colonformer_trt.core.files import check_output, write_json
    from colonformer_trt.core.progress import note
    from colonformer_trt.data.survey import survey_data
    from colonformer_trt.evaluation.contact_sheet import check_sheet_path, write_contact_sheet

    check_output(json, [".json"])
    check_output(sheet, [".jpg", ".jpeg", ".png"])
    if sheet:
        check_sheet_path(sheet, folder)
    if (split is None) != (out is None):
        raise InputError("--split SHARE and --out DIR go together.")
    survey = survey_data(folder, polyp_free or (), groups)
    _print_sets(survey)
    _print_findings(survey)
    if json:
        write_json(json, survey.summary())
    if sheet:
        write_contact_sheet(survey, sheet)
    for path in filter(None, (json, sheet)):
        note(f"Wrote {path}")
    if survey.faults:
        kinds = Counter(fault.kind for fault in survey.faults)
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        raise CheckFailed(f"{folder} has faults ({counts}). Each is listed above.")
    if split is not None and out:
        _split(survey, split, out, seed)


def _split(survey: "Survey", share: float, out: Path, seed: int) -> None:
    from colonformer_trt.data.samples import DataSet
    from colonformer_trt.evaluation.split import write_split

    sides = write_split(
        [DataSet(each.name, each.samples) for each in survey.sets], share, out, seed
    )
    rows = [
        (out / side, len(own), len({s.group for s in own} - {None})) for side, own in sides.items()
    ]
    print_table(("Folder", "Images", "Groups"), rows, "\nThe split")


def _print_crop(source: Path) -> None:
    from colonformer_trt.core.progress import note
    from colonformer_trt.data.field_of_view import find_field_of_view

    size, box = find_field_of_view(source)
    if box == size.whole:
        note("No black border was found, so the crop is the whole frame.")
    print(f"--frame {size} --crop {box}")


def _print_sets(survey: "Survey") -> None:
    from colonformer_trt.data.areas import SIZE_BANDS

    rows = [
        (
            found.name,
            len(found.samples),
            found.polyp_free,
            found.groups or "",
            len(found.faults),
            _sizes(found),
            found.meaning,
        )
        for found in survey.sets
    ]
    print_table(("Set", "Pairs", "Polyp-free", "Groups", "Faults", "Sizes", "Polyp is"), rows)
    areas = [
        (found.name, *(f"{area:.1%}" for area in shares.values()), *found.polyps_by_size.values())
        for found in survey.sets
        if (shares := found.polyp_area)
    ]
    if areas:
        header = ("Set", "Least", "Median", "Most", *SIZE_BANDS)
        print_table(header, areas, "\nThe polyp's share of the frame")


def _sizes(found: "SetSurvey") -> str:
    sizes = sorted(found.sizes, key=lambda size: size.width * size.height)
    if len(sizes) <= 2:
        return ", ".join(map(str, sizes))
    return f"{len(sizes)}, from {sizes[0]} to {sizes[-1]}"


def _print_findings(survey: "Survey") -> None:
    for title, across in (("Duplicates within a set", False), ("Duplicates across sets", True)):
        groups = [group for group in survey.duplicates if (len(group.sets) > 1) == across]
        _print_list(title, [name_some(group.files) for group in groups])
    if any(found.groups for found in survey.sets):
        shared = [f"{group}: {', '.join(sides)}" for group, sides in survey.shared_groups.items()]
        _print_list("Groups on both sides of a split", shared)
    _print_list("Faults", [fault.message for fault in survey.faults])


def _print_list(title: str, lines: list[str]) -> None:
    print(f"\n{title}: {len(lines) or 'none'}")
    for line in lines[:MOST_LISTED]:
        print(f"  {line}")
    if len(lines) > MOST_LISTED:
        print(f"  and {len(lines) - MOST_LISTED} more; --json FILE lists them all")


def main() -> None:
    run(command)
