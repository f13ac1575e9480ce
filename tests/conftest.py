from functools import partial

import pytest

from tests.support import run_command


@pytest.fixture
def ctrt(capsys):
    """`ctrt("export", "--fp16")` runs a command and gives its code, out and err."""
    return partial(run_command, capsys)
