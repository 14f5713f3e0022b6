"""No file of a federation's folder is ignored or mistaken unsaid, and none is half written."""

import errno
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from fktke_flwr.data.checks import check_tables
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.errors import FktkeError
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.settings import Settings
from tests.support import HOLDINGS, TINY, call, write_small_federation


def test_settings_reach_their_client_in_any_letter_case(federation):
    (federation / "clients/east.csv").rename(federation / "clients/East.CSV")
    (federation / "clients/east.toml").write_text('block = ["west"]')
    (federation / "clients/west.TOML").write_text("max_epsilon = 1")
    (federation / "labels.txt").rename(federation / "Labels.txt")
    checked = check_tables(federation, Settings())
    assert (list(checked.specs), checked.errors, checked.lists_labels) == (
        ["East", "north", "west"],
        [],
        True,
    )
    assert (checked.specs["East"].block, checked.specs["west"].max_epsilon) == (("west",), 1)


@pytest.mark.parametrize(
    ("name", "kind", "said"),
    [
        ("clients/east - Copy.csv", "errors", "seems to be a copy"),
        ("clients/east (1).csv", "errors", "seems to be a copy"),
        (os.fsdecode(b"clients/m\xfcnster.csv"), "errors", "is not in UTF-8"),
        ("test.xls", "errors", "test.xls: cannot read this file"),
        ("tests.csv", "warnings", "tests.csv is not used"),
        ("clients/east.txt", "warnings", "east.txt is not a table that can be read"),
    ],
    ids=ascii,
)
def test_a_stray_file_is_named(federation, name, kind, said):
    (federation / "test.csv").unlink()
    shutil.copy(federation / "clients/east.csv", federation / name)
    checked = check_tables(federation, Settings())
    [message] = checked.errors or checked.warnings
    assert said in message
    assert message in getattr(checked, kind)
    assert list(checked.specs) == list(HOLDINGS)


def test_the_folder_is_listed_as_often_for_many_clients_as_for_few(federation, monkeypatch):
    listed, real = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listed.append(path) or real(path))
    check_tables(federation, Settings())
    for_few = len(listed)
    for number in range(20):
        shutil.copy(federation / "clients/east.csv", federation / f"clients/c{number}.csv")
    assert len(check_tables(federation, Settings()).specs) == 23
    assert len(listed) == 2 * for_few


@pytest.mark.parametrize("is_there", [False, True])
def test_a_disk_that_fills_leaves_nothing_and_a_retry_works(tmp_path, is_there):
    folder, room = tmp_path / "fed", [True, True]
    if is_there:
        folder.mkdir()

    def sync(_):
        if not room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        room.pop()

    with mock.patch("os.fsync", sync), pytest.raises(FktkeError, match=r"fed: No space left"):
        write_small_federation(folder)
    assert list(tmp_path.rglob("*")) == [folder] * is_there
    (folder / ".draft" if is_there else tmp_path / ".fed.draft").mkdir()  # As after a kill.
    write_small_federation(folder)
    assert not list(tmp_path.rglob("*draft"))
    assert len(check_tables(folder, Settings()).specs) == 3


def test_a_coordinator_takes_its_labels_from_a_table_and_fixes_the_encoders_commit(
    federation, tmp_path
):
    (tmp_path / "labels.csv").write_text("label\ncancer\neye\n")
    options = [
        "--address=localhost:8443",
        f"--labels={tmp_path}/labels.csv",
        f"--set=encoder={TINY}",
    ]
    call("coordinator", "init", tmp_path / "hub", *options)
    assert (tmp_path / "hub/labels.txt").read_text() == "cancer\neye\n"
    own = [f"--invitation={tmp_path}/hub/invitation.json", f"--data={federation}/clients/east.csv"]
    call("site", "init", tmp_path / "east", "--name=east", *own)
    assert (
        SiteFolder.open(tmp_path / "east").spec.model == f"{TINY}@{find_checkpoint(TINY).revision}"
    )
