"""Bundles that must not open. The Python and C++ loaders are both held to these cases."""

import hashlib
import json
import re
from functools import partial

import msgspec
import numpy as np

from colonformer_trt.core.bundle import (
    ENGINE,
    GRAPH,
    KNOWN_FRAME,
    KNOWN_LOGITS,
    KNOWN_THUMBNAIL,
    MANIFEST,
)
from colonformer_trt.core.manifest import FORMAT_VERSION, EngineInfo
from tests.bundles import BARRING, NV12, reseal, spoil_output, write_toy_bundle

# Each case changes a good bundle. It gives the kind of error, and what its message must hold.
CASES = {}
BAD_BUNDLE, BARRED, WRONG_ANSWER, NOT_LOADED = "bundle", "barred", "answer", "runtime"


def spoilt_bundle(folder, case):
    """The path to open, the kind of error, and a pattern for its message."""
    path = write_toy_bundle(folder / "café 1")
    (path / ENGINE).write_bytes(b"an engine for another machine")
    reseal(path, engine=EngineInfo("tensorrt", "10.3.0", (1,), None))
    spoil, kind, pattern = CASES[case]
    other = spoil(path)
    return other if isinstance(other, type(path)) else path, kind, pattern


def add(name, spoil, pattern, kind=BAD_BUNDLE):
    CASES[name] = spoil, kind, pattern


def edit(name, change, path, seal=False):
    (path / name).write_bytes(change((path / name).read_bytes()))
    if seal:
        reseal(path)


def remove(name, path, leave_folder=False):
    (path / name).unlink()
    if leave_folder:
        (path / name).mkdir()


def set_field(keys, value, path):
    """Change the manifest and seal it again, as a faulty writer would. `...` deletes."""
    manifest = place = json.loads((path / MANIFEST).read_bytes())
    *parents, last = (int(key) if key.isdigit() else key for key in keys.split("/"))
    for key in parents:
        place = place[key]
    if value is ...:
        del place[last]
    else:
        place[last] = value
    blank = json.dumps(manifest | {"manifest_sha256": "0" * 64})
    seal = hashlib.sha256(blank.encode()).hexdigest()
    (path / MANIFEST).write_text(blank.replace("0" * 64, seal, 1))


def shift_last_value(name, error, path):
    values = np.fromfile(path / name, "<f4")
    values[-1] += error
    values.tofile(path / name)
    reseal(path)


add("no folder", lambda path: path / "nothing", "There is no model at")
add("no manifest", partial(remove, MANIFEST), "it has no manifest.json. ctrt-export")
add("one file", lambda path: path / GRAPH, "Give the folder: .*café 1")

DAMAGE = {
    "cut": lambda whole: whole[:-1],
    "empty": lambda whole: b"",
    "changed": lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]),
}
for name in (GRAPH, ENGINE, KNOWN_FRAME, KNOWN_LOGITS, KNOWN_THUMBNAIL):
    cure = "ctrt-build '.*café 1'" if name == ENGINE else "ctrt-export"
    for how, change in DAMAGE.items():
        add(f"{name} {how}", partial(edit, name, change), f"{name} was edited or cut short.*{cure}")
    add(f"{name} missing", partial(remove, name), f"{name} is missing.*{cure}")
    add(f"{name} a folder", partial(remove, name, leave_folder=True), f"{name} is missing.*{cure}")
for name in (KNOWN_FRAME, KNOWN_LOGITS, KNOWN_THUMBNAIL):
    halve = partial(edit, name, lambda whole: whole[: len(whole) // 2], seal=True)
    add(f"{name} too small", halve, f"{name} does not have the size")

DEEP = b"[" * 200_000
NEWER = json.dumps({"format_version": FORMAT_VERSION + 1, "novelty": 1}).encode()
for how, (change, cause) in {
    "edited": (lambda text: text.replace(b'"threshold": 0.5', b'"threshold": 0.4'), "was edited"),
    "with CRLF": (lambda text: text.replace(b"\n", b"\r\n"), "was edited"),
    "with a BOM": (lambda text: b"\xef\xbb\xbf" + text, "was edited"),
    "in UTF-16": (lambda text: text.decode().encode("utf-16"), "is damaged"),
    "cut": (lambda text: text[: len(text) // 2], "is damaged"),
    "empty": (lambda text: b"", "is damaged"),
    "a list": (lambda text: b"[]", "is damaged"),
    "deep": (lambda text: DEEP, "is damaged"),
    "deep inside": (
        lambda text: b'{"format_version":' + DEEP + b"]" * len(DEEP) + b"}",
        "is damaged",
    ),
    "another tool's": (lambda text: b'{"name": "a web app"}', "is damaged"),
    "newer": (lambda text: NEWER, "has format version 3.*Upgrade"),
}.items():
    add(f"manifest {how}", partial(edit, MANIFEST, change), f"{MANIFEST} {cause}")

for keys, value, cause in (
    ("format_version", 0, "format_version"),
    ("weights/trained", ..., "trained"),
    ("checks", ..., "checks"),
    (f"files/{GRAPH}", ..., "hashes are not"),
    (f"files/{ENGINE}", ..., "hashes are not"),
    ("files/notes.txt", "1", "hashes are not"),
    ("engine", None, "hashes are not"),
    ("contract/novelty", 1, "unknown field"),
    ("contract/threshold", 1.5, "threshold must lie"),
    ("contract/frame/novelty", 1, "unknown field"),
    ("contract/frame/size/width", 100, "frame does not fit the frame"),
    ("contract/frame/size/height", 35, "even"),
    ("contract/frame/pixel_format", "v410", "v410"),
    ("contract/frame/pixel_format", "p010", "frame does not fit the frame"),
    ("contract/frame/pixel_format", "v210", "frame does not fit the frame"),
    ("contract/frame/interlaced", 1, "bool"),
    ("contract/frame/interlaced", None, "bool"),
    ("contract/frame/color", None, "colour standard"),
    ("contract/frame/crop", {"x": 40, "y": 0, "width": 20, "height": 8}, "crop"),
    ("contract/input/shape/0", 65, "batch must be"),
    ("contract/outputs/3/dtype", "float32", "area does not fit"),
    ("contract/outputs/4/shape/1", 16, "thumbnail does not fit"),
    ("contract/outputs/4", ..., "hashes are not"),
    ("contract/outputs", [], "four or five outputs"),
    (f"files/{KNOWN_THUMBNAIL}", ..., "hashes are not"),
):
    add(f"{keys} = {value}", partial(set_field, keys, value), f"{MANIFEST} is damaged.*{cause}")
for name, (changes, cause) in {
    "v210 of an odd width": ({"pixel_format": "v210", "size": {"width": 49, "height": 34}}, "even"),
    "p010 of an odd height": ({"pixel_format": "p010", "size": {"width": 50, "height": 3}}, "even"),
    "v210 with no colour": ({"pixel_format": "v210", "color": None}, "colour standard"),
    "a crop that misses the top field": (
        {"interlaced": True, "crop": {"x": 0, "y": 3, "width": 8, "height": 1}},
        "at least two rows",
    ),
}.items():
    change = partial(set_field, "contract/frame", msgspec.to_builtins(NV12) | changes)
    add(name, change, f"{MANIFEST} is damaged.*{cause}")
add("untrained", partial(set_field, "weights/trained", False), "untrained weights")

for name, (checks, barred) in BARRING.items():
    if barred:
        add(
            name,
            partial(reseal, checks=tuple(checks)),
            "failed the parity gate on 7 images",
            BARRED,
        )
for error in (0.01, np.nan):
    cause = re.escape(f"logits are off by {error}, and the limit is 0.001")
    shift = partial(shift_last_value, KNOWN_LOGITS, error)
    add(f"last logit off by {error}", shift, cause, WRONG_ANSWER)
for error in (2, np.nan):
    shift = partial(shift_last_value, KNOWN_THUMBNAIL, error)
    add(f"last cell off by {error}", shift, f"its thumbnail is off by {error}", WRONG_ANSWER)
for name in ("mask", "area", "score"):
    cause = f"known-answer test: its .*{name}.* at odds with its logits"
    add(f"wrong {name}", partial(spoil_output, name=name), cause, WRONG_ANSWER)
garble = partial(edit, GRAPH, lambda _: b"not a model" * 100, seal=True)
add("not a graph", garble, "could not load", NOT_LOADED)
