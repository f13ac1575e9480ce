"""Names for the results of files, of which no two are alike."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from colonformer_trt.core.text import folded


class File(NamedTuple):
    address: str
    folder: str  # absolute
    stem: str  # after its set's name, in a folder of data sets


def result_names(files: Collection[File]) -> list[str]:
    """Stems. Where those clash, folders tell files apart, then suffixes, then numbers."""
    homes: dict[str, str] = {}
    clash = any(homes.setdefault(folded(stem), folder) != folder for _, folder, stem in files)
    prefixes = _telling_parts({file.folder for file in files}) if clash else {}
    short = [prefixes.get(file.folder, "") + file.stem for file in files]
    uses = Counter(folded(name) for name in short)
    names, taken = [], set()
    for file, name in zip(files, short, strict=True):
        unique = name = name + Path(file.address).suffix if uses[folded(name)] > 1 else name
        number = 1
        while folded(unique) in taken:
            number += 1
            unique = f"{name}-{number}"
        taken.add(folded(unique))
        names.append(unique)
    return names


def _telling_parts(folders: set[str]) -> dict[str, str]:
    """Each folder without the start and end that all share: `A/images`, `B/images` give A/, B/."""
    parts = {folder: list(Path(folder).parts[1:]) for folder in folders}
    for end in (0, -1):
        while all(parts.values()) and len({each[end] for each in parts.values()}) == 1:
            for each in parts.values():
                del each[end]
    return {folder: "".join(f"{part}/" for part in each) for folder, each in parts.items()}
