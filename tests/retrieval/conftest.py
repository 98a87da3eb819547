import shutil

import pytest

from tests import sales
from tests.conftest import once


@pytest.fixture
def folder(files, tmp_path, monkeypatch):
    """The working folder, with the files of `tests.sales` and its artifacts."""
    with once(files / "sales") as first:
        if first:
            sales.write(files / "sales")
    shutil.copytree(files / "sales", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
