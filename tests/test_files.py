import errno

import pytest

from colonformer_trt.core.files import atomic_file, atomic_folder


@pytest.mark.parametrize("atomic", [atomic_file, atomic_folder])
def test_a_full_disk_names_the_destination_and_leaves_nothing(atomic, tmp_path):
    with pytest.raises(OSError, match=r"No space.*result"), atomic(tmp_path / "result"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())
