"""The ColonFormer paper's own figures, to print beside a user's.

>>> paper_table(1).figures("ColonFormer-L", test="Kvasir")
{'dice': 0.924, 'iou': 0.876}
"""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.options import Record, read_toml
from colonformer_trt.core.variants import Architecture

# The size of each test set in Tables 1, 5 and 6.
BENCHMARK_IMAGES = {
    "Kvasir": 100,
    "CVC-ClinicDB": 62,
    "CVC-ColonDB": 380,
    "CVC-T": 60,
    "ETIS-Larib": 196,
}
_FOLDER_NAMES = {
    "Kvasir": r"kvasir(seg)?",
    "CVC-ClinicDB": r"(cvc)?clinic(db)?|cvc612",
    "CVC-ColonDB": r"(cvc)?colondb",
    "CVC-T": r"cvct|cvc300|(cvc)?endoscene",
    "ETIS-Larib": r"etis(larib)?(polyp)?(db)?",
}
_ABLATIONS = {
    "L-mlp": "SegFormer-B3",
    "L-uper": "SegFormer-B3-Uper",
    "L-a-ra": "SegFormer-B3-Uper-ARA",
}


class Group(Record, frozen=True):
    """The methods compared on one test set, in the paper's order."""

    methods: dict[str, dict[str, float]]  # "dice", "iou", "recall", "precision", "dice_sd", ...
    test: str = ""
    train: tuple[str, ...] = ()  # Table 3 only


class Table(Record, frozen=True):
    number: int
    title: str
    groups: tuple[Group, ...]

    def methods(self, test: str = "", train: Sequence[str] = ()) -> dict[str, dict[str, float]]:
        """Every method's figures in one setting; empty if the paper has no such setting."""
        wanted = paper_set_name(test) or test, {paper_set_name(name) for name in train}
        return next((g.methods for g in self.groups if (g.test, set(g.train)) == wanted), {})

    def figures(self, method: str, test: str = "", train: Sequence[str] = ()) -> dict[str, float]:
        """One method's figures; empty if the paper gives none."""
        return self.methods(test, train).get(method, {})


class _Paper(Record, frozen=True):
    tables: tuple[Table, ...]


@cache
def paper_table(number: int) -> Table:
    """Table 1 to 6."""
    tables = read_toml(Path(__file__).with_name("paper.toml"), _Paper).tables
    if not 1 <= number <= len(tables):
        raise InputError(f"The paper has Tables 1 to {len(tables)}, and no Table {number}.")
    return tables[number - 1]


def paper_set_name(name: str) -> str | None:
    """The paper's name for a set's folder: "CVC-300" gives "CVC-T". None for any other set."""
    for part in reversed(name.lower().split("/")):
        for known, pattern in _FOLDER_NAMES.items():
            if re.fullmatch(pattern, re.sub(r"[\W_]", "", part)):
                return known
    return None


def paper_method_name(architecture: Architecture) -> str:
    """The name of this network's row, were the paper to list it."""
    return _ABLATIONS.get(str(architecture), f"ColonFormer-{architecture}")
