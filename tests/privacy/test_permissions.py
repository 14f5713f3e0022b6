"""All that derives from private texts is readable by its owner alone."""

import os

import pytest

from fktke_flwr.data.examples import write_examples
from fktke_flwr.files import CACHE_VARIABLE
from tests.support import LABELS, TINY_OPTIONS, call, diagnoses


@pytest.fixture(autouse=True)
def _generous_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def open_to_others(folder):
    """Return the files with content that another user could read, by some path from `folder`."""
    if not folder.stat().st_mode & 0o011:
        return []
    inside = [file for one in folder.iterdir() if one.is_dir() for file in open_to_others(one)]
    files = [one for one in folder.iterdir() if one.is_file() and one.stat().st_size]
    return inside + [one for one in files if one.stat().st_mode & 0o044]


@pytest.mark.parametrize("strategy", ["fktke", pytest.param("ridge", marks=pytest.mark.soak)])
def test_a_split_a_run_and_the_cache_are_private_in_folders_that_were_open(
    tmp_path, monkeypatch, strategy
):
    tmp_path.chmod(0o755)
    federation, out, cache = folders = [tmp_path / name for name in ("federation", "out", "cache")]
    for folder in folders:
        folder.mkdir()
    monkeypatch.setenv(CACHE_VARIABLE, str(cache))
    write_examples(tmp_path / "table.csv", diagnoses(LABELS, 0, 30))
    how = ["--partition=iid", "--clients=2", "--test-share=0.2"]
    assert call("split", tmp_path / "table.csv", "--out", federation, *how)[0] == 0
    settings = [f"--set=strategy={strategy}", "--set=prompt_tokens=0", *TINY_OPTIONS]
    assert call("run", federation, "--out", out, *settings)[0] == 0

    assert list(cache.iterdir())
    (tmp_path / "control").write_text("anybody may read this")
    assert open_to_others(tmp_path) == [tmp_path / "control"]
