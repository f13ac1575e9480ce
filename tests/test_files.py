import errno
import os

import pytest

from colonformer_trt.core.files import atomic_file, atomic_folder


@pytest.mark.parametrize("atomic", [atomic_file, atomic_folder])
def test_a_full_disk_names_the_destination_and_leaves_nothing(atomic, tmp_path):
    with pytest.raises(OSError, match=r"No space.*result"), atomic(tmp_path / "result"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())


def test_what_a_kill_left_is_removed_once_it_is_old(tmp_path):
    old, recent = tmp_path / ".b[1].0123abcd.partial", tmp_path / ".b[1].4567abcd.partial"
    for folder in (old, recent):
        folder.mkdir()
    os.utime(old, (0, 0))
    with atomic_folder(tmp_path / "b[1]"):
        assert (old.exists(), recent.exists()) == (False, True)
