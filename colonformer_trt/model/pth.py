"""Reading torch.save's files without running the code that a pickle can hold."""

import codecs
import pickle
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor
from torch.serialization import MAGIC_NUMBER, safe_globals

# What training scripts save beside the weights, such as a best score.
_IGNORED = (
    "numpy.dtype",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
    "argparse.Namespace",
)
_STORAGES = {
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


class _Placeholder:
    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def read_pth(path: Path) -> Any:
    """Raises an UnpicklingError that says GLOBAL for a class that is not allowed."""
    with path.open("rb") as file, warnings.catch_warnings():
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if not is_zip:
            return _read_unzipped(file, path.stat().st_size)
        warnings.simplefilter("ignore")
        with safe_globals([(_Placeholder, name) for name in _IGNORED]):
            return torch.load(file, map_location="cpu", weights_only=True)


def _read_unzipped(file: BinaryIO, unread_bytes: int) -> Any:
    """The format from before PyTorch 1.6, which newer releases will not read safely.

    It is five pickles (a mark, a version, the platform, the content and its storages' keys), and
    then each storage's length and bytes.
    """
    storages: dict[str, Tensor] = {}
    allowed: dict[str, Any] = {
        **_STORAGES,
        **dict.fromkeys(_IGNORED, _Placeholder),
        "collections.OrderedDict": OrderedDict,
        "collections.Counter": dict,
        **dict.fromkeys(
            ("__builtin__.set", "builtins.set", "torch.Size", "torch.device"), _Placeholder
        ),
        "_codecs.encode": lambda text, _: codecs.encode(text, "latin-1"),
        "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        "torch._utils._rebuild_tensor_v2": (
            lambda storage, offset, shape, strides, *_: storage.as_strided(shape, strides, offset)
        ),
    }

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" not in allowed:
                raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is not allowed")
            return allowed[f"{module}.{name}"]

        def persistent_load(self, saved: Any) -> Tensor:
            nonlocal unread_bytes
            _, dtype, key, _, count, view = saved
            if key not in storages:
                if view or (unread_bytes := unread_bytes - count * dtype.itemsize) < 0:
                    raise ValueError("a storage does not fit the file")
                storages[key] = torch.empty(count, dtype=dtype)
            return storages[key]

    if Reader(file).load() != MAGIC_NUMBER:
        raise ValueError("it is not from torch.save")
    _, _, content, keys = (Reader(file).load() for _ in range(4))
    for key in keys:
        storage = storages.pop(key)
        count, target = int.from_bytes(file.read(8), "little"), storage.view(torch.uint8).numpy()
        if count != len(storage) or file.readinto(target) != len(target):  # type: ignore[attr-defined]
            raise ValueError("it is cut short")
    if storages:
        raise ValueError("a storage has no bytes")
    return content
