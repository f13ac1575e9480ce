"""Which frames of a video show which polyp, and where: from CSV files, or REAL-Colon's XML."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Box
from colonformer_trt.core.sheets import read_sheet
from colonformer_trt.data.images import list_visible

_SPELLINGS = {
    "video": ("video", "videoname", "videoid", "file", "filename", "case", "recording"),
    "first": ("frame", "framenumber", "frameindex", "frameid", "startframe", "firstframe"),
    "last": ("endframe", "lastframe"),
    "polyp": ("polyp", "label", "haspolyp", "class"),
    "polyp_id": ("polypid", "polypname"),
    "x1": ("x1", "xmin"),
    "y1": ("y1", "ymin"),
    "x2": ("x2", "xmax"),
    "y2": ("y2", "ymax"),
}
_COLUMNS = {spelling: column for column, spellings in _SPELLINGS.items() for spelling in spellings}
_CORNERS = ("x1", "y1", "x2", "y2")
_YES, _NO = ("1", "yes", "true"), ("", "0", "no", "false", "none", "-")
_NO_FINDING = re.compile(r"normal.*|negative?|clear|healthy|none|false|0|no|non?[ _-]?polyps?")
_NO_NAME = (*_NO, "na", "n/a", "#n/a", "nan", "null")  # as R, pandas and databases write it
# A spreadsheet may add ".0" or ",00". With three zeros it could be a thousand.
_WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,]00?)?")

Span = tuple[int, int]  # the first frame and the last


@dataclass
class FrameLabels:
    """One video's labels."""

    file: Path
    named: dict[str, list[Span]] = field(default_factory=dict)
    unnamed: list[Span] = field(default_factory=list)
    clear: list[Span] = field(default_factory=list)
    boxes: list[tuple[Span, str, Box]] = field(default_factory=list)  # with the polyp's name, or ""
    no_names: set[str] = field(default_factory=set)  # how polyp_id says that there is none
    ignored: tuple[str, ...] = ()  # the headings of columns that were not read

    @property
    def spans(self) -> list[Span]:
        return [
            *self.clear,
            *self.unnamed,
            *(span for each in self.named.values() for span in each),
        ]

    @property
    def has_positions(self) -> bool:
        """Whether every polyp has a box. That holds for a video with none."""
        return len(self.boxes) == len(self.spans) - len(self.clear)

    def origin(self, frames: int) -> int:
        """The first frame's number. Only a list of every frame can show that it counts from 1."""
        spans = self.spans
        return int(
            bool(self.clear) and (min(spans)[0], max(end for _, end in spans)) == (1, frames)
        )

    def polyps(self, video: str, frames: int) -> dict[str, NDArray[np.intp]]:
        """Each polyp's frames. Without names, each unbroken run of frames is one polyp."""
        if not (spans := self.spans):
            return {}
        last, origin = max(end for _, end in spans), self.origin(frames)
        if last - origin >= frames:
            raise InputError(
                f"{self.file} labels frame {last} of {video}, whose results end at frame "
                f"{frames - 1}. Count frames from 0, and check that the whole video was run."
            )

        def covered(spans: list[Span]) -> NDArray[np.intp]:
            ranges = (np.arange(start - origin, end - origin + 1) for start, end in spans)
            return np.unique(np.concatenate([np.empty(0, np.intp), *ranges]))

        if self.clear and len(missing := np.setdiff1d(np.arange(frames), covered(spans))):
            raise InputError(
                f"{self.file} has no label for {len(missing)} frames of {video}, such as frame "
                f"{missing[0] + origin}. It lists frame {self.clear[0][0]} as polyp-free "
                "(an empty polyp_id says so too). List every frame, or only those with a polyp."
            )
        polyps = {name: covered(each) for name, each in self.named.items()}
        if len(shown := covered(self.unnamed)):
            runs = np.split(shown, np.flatnonzero(np.diff(shown) > 1) + 1)
            polyps |= {f"#{number}": run for number, run in enumerate(runs, start=1)}
        if len(both := np.intersect1d(covered(self.clear), np.concatenate([[], *polyps.values()]))):
            raise InputError(
                f"{self.file} labels frame {both[0] + origin:.0f} of {video} both with a polyp "
                "and without. If it covers several videos, add a video column."
            )
        return dict(sorted(polyps.items(), key=lambda polyp: (polyp[1][0], polyp[0])))


def read_frame_labels(source: Path | str) -> dict[str, FrameLabels]:
    """By video, from a file or a folder of files. With no video column, a file's stem names it."""
    path = Path(source)
    files = [path]
    if path.is_dir():
        files = [file for file in list_visible(path) if file.suffix.lower() in (".csv", ".tsv")]
    videos = {} if path.is_file() else _real_colon(path)
    for file in files:
        line = 0
        for line, row, others in _rows(file):
            try:
                name = row.get("video", file.stem)
                if not name:
                    raise InputError("the video's name is missing.")
                labels = videos.setdefault(name, FrameLabels(file))
                if labels.file != file:
                    raise InputError(f"{name} is labelled in {labels.file} too.")
                labels.ignored = tuple(others)
                _add(labels, row, others)
            except InputError as error:
                raise InputError(f"{file}, line {line}: {error}") from None
        if not line:  # only a header: a video with no polyp
            videos.setdefault(file.stem, FrameLabels(file))
    if not videos:
        raise InputError(f"{source} holds no labels. Give a CSV file, or a folder of them.")
    for name, labels in videos.items():
        if labels.boxes and not labels.has_positions:
            raise InputError(f"{labels.file} has boxes for only some of the polyps in {name}.")
    return videos


def _add(labels: FrameLabels, row: dict[str, str], others: dict[str, str]) -> None:
    name, answer = (_plain(row.get(column, "")) for column in ("polyp_id", "polyp"))
    if name in _NO_NAME and not (name == "0" and answer in _YES):
        labels.no_names.add(name)
        name = ""
    if "polyp" not in row and labels.no_names > {"0"}:
        raise InputError("polyp_id 0 could be a polyp or none. Number polyps from 1.")
    if answer not in _YES + _NO:
        raise InputError(
            f"{row['polyp']!r} is not 1 or 0. If that column tells polyps apart, call it polyp_id."
        )
    # A bare list of frames is a list of those that show a polyp.
    box = _box([row.get(corner, "") for corner in _CORNERS])
    listed = bool(name or box) or not row.keys() & {"polyp_id", "x1"}
    shown = answer in _YES if "polyp" in row else listed
    if box and not shown:
        raise InputError("it has a box, and also says that there is no polyp.")
    if name and not shown:
        raise InputError(f"it names polyp {row['polyp_id']!r}, and also says that there is none.")
    if not (row["first"] or row.get("last") or name or answer in _YES):
        return  # a video with no polyp
    if shown and not row.keys() & {"polyp", "polyp_id"}:
        for heading, cell in others.items():
            if _NO_FINDING.fullmatch(_plain(cell)):
                raise InputError(
                    f"{heading!r} says {cell!r}, but every row counts as a polyp. "
                    "Add a column polyp, with 1 or 0."
                )
    span = _frame(row["first"]), _frame(row.get("last", row["first"]))
    if span[0] > span[1]:
        raise InputError(f"the last frame, {span[1]}, comes before the first, {span[0]}.")
    if box:
        labels.boxes.append((span, name.upper(), box))
    if name:
        labels.named.setdefault(name.upper(), []).append(span)
    else:
        (labels.unnamed if shown else labels.clear).append(span)


def _box(corners: list[str]) -> Box | None:
    if all(_plain(text) in _NO_NAME for text in corners):
        return None
    if all(re.fullmatch(r"-?[0-9]{1,5}([.,][0-9]+)?", text) for text in corners):
        x1, y1, x2, y2 = (round(float(text.replace(",", "."))) for text in corners)
        if x2 > x1 and y2 > y1 and max(x2, y2) > 1:
            return Box(x1, y1, x2 - x1, y2 - y1)
    raise InputError(f"{','.join(corners)} is no box. Give x1,y1,x2,y2, in the frame's pixels.")


def _real_colon(top: Path) -> dict[str, FrameLabels]:
    """Each folder `VIDEO_annotations` holds a file `VIDEO_FRAME.xml` for every frame."""
    videos: dict[str, FrameLabels] = {}
    for folder in (top, *list_visible(top)) if top.is_dir() else ():
        video, suffix, rest = folder.absolute().name.rpartition("_annotations")
        if not suffix or rest or not folder.is_dir():
            continue
        for file in (each for each in list_visible(folder) if each.suffix.lower() == ".xml"):
            labels = videos.setdefault(video, FrameLabels(folder))
            try:
                frame = file.stem.rpartition("_")[2]
                rows = list(map(_xml_row, ElementTree.parse(file).findall("object")))
                for row in rows or [{"polyp": "0"}]:
                    _add(labels, row | {"first": frame}, {})
            except (InputError, ElementTree.ParseError, OSError) as error:
                raise InputError(f"{file}: {error}") from None
    return videos


def _xml_row(polyp: ElementTree.Element) -> dict[str, str]:
    tags = {corner: f"bndbox/{_SPELLINGS[corner][1]}" for corner in _CORNERS}
    cells = {column: polyp.findtext(tag, "").strip() for column, tag in tags.items()}
    return cells | {"polyp": "1", "polyp_id": polyp.findtext("unique_id", "").strip()}


def _plain(text: str) -> str:
    number = _WHOLE_NUMBER.fullmatch(text)
    return str(int(number[1])) if number else unicodedata.normalize("NFKC", text).lower()


def _frame(text: str) -> int:
    if not _WHOLE_NUMBER.fullmatch(text):
        raise InputError(f"{text!r} is not a frame number. Write only digits, such as 1200.")
    return int(_plain(text))


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str], dict[str, str]]]:
    """Each row below the header: its line number, its known columns, and the others."""
    header, rows = read_sheet(file, lambda row: "first" in map(_column, row))
    if not header:
        raise InputError(
            f"{file} has no header that names the frames. Use the columns frame,polyp "
            "or start_frame,end_frame, with video and polyp_id if you need them."
        )
    places = _places(header, file)
    unknown = [place for place, text in enumerate(header) if text and not _column(text)]
    for line, row in rows.items():
        known = {column: row[place] for column, place in places.items()}
        yield line, known, {header[place]: row[place] for place in unknown}


def _column(heading: str) -> str | None:
    """Whatever its spacing, letter case and accents."""
    return _COLUMNS.get(
        re.sub(r"[\s_\u0300-\u036f-]", "", unicodedata.normalize("NFD", heading.lower()))
    )


def _places(header: list[str], file: Path) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, heading in enumerate(header):
        if (column := _column(heading)) and places.setdefault(column, place) != place:
            twin = header[places[column]]
            raise InputError(f"{file} has both {twin!r} and {heading!r}. Remove or rename one.")
    if 0 < len(places.keys() & set(_CORNERS)) < len(_CORNERS):
        raise InputError(f"{file} needs all of the columns x1,y1,x2,y2 for its boxes, or none.")
    is_range = header[places["first"]].lower().startswith(("start", "first"))
    if is_range != ("last" in places):
        raise InputError(f"{file} needs the column frame, or both start_frame and end_frame.")
    # Were the labels in a column that is not recognised, every frame would pass for a polyp.
    unknown = [heading for heading in header if heading and not _column(heading)]
    if unknown and not is_range and not places.keys() & {"polyp", "polyp_id", "x1"}:
        raise InputError(
            f"{file} has no column polyp or polyp_id. Rename or remove {unknown[0]!r}."
        )
    return places
