"""docs/walkthrough.md, run as it is written, on the default model."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest

from tests.support import FKTKE, LABELS, ROOT, csv_rows, diagnoses


def save_workbook(path, *columns):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Diagnosis", "Ward"][: len(columns)])
    for row in zip(*columns, strict=True):
        workbook.active.append(row)
    workbook.save(path)


# Training the default model's editor takes most of a minute, and no step here is about prompts.
WITHOUT_PROMPTS = """
fktke() {
  if [ "$1" = run ]; then set -- "$@" --set prompt_tokens=0 --set actors=1; fi
  command fktke "$@"
}
"""


@pytest.mark.parametrize(
    "preamble", [WITHOUT_PROMPTS, pytest.param("", marks=pytest.mark.soak)], ids=["quick", "whole"]
)
def test_the_walkthrough_does_what_it_says(tmp_path, preamble):
    for name, labels in [("north", ["cancer", "eye"]), ("south", ["injury", "birth"])]:
        own = diagnoses(labels, 40, 60)
        save_workbook(tmp_path / f"{name}.xlsx", own.texts, own.labels)
    save_workbook(tmp_path / "public.xlsx", diagnoses(LABELS, 0, 40).texts)
    new = diagnoses(LABELS, 60, 70)
    save_workbook(tmp_path / "new.xlsx", new.texts)
    blocks = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.DOTALL)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        script = preamble + "".join(blocks).replace("8000", str(probe.getsockname()[1]))
    environment = os.environ | {"PATH": f"{Path(FKTKE).parent}{os.pathsep}{os.environ['PATH']}"}

    shell = subprocess.Popen(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, process_group=0
    )
    try:
        assert shell.wait() == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    def rows(name):
        return csv_rows((tmp_path / f"{name}.csv").read_text())

    def served(name):
        return json.loads((tmp_path / f"{name}.json").read_text())["predictions"][0]["label"]

    assert {row["label"] for row in rows("before") + rows("forgotten")} == {"cancer", "eye"}
    right = [row["label"] == label for row, label in zip(rows("after"), new.labels, strict=True)]
    assert sum(right) >= 34
    assert {row["peers"] for row in rows("after") if row["label"] == "birth"} == {"south"}
    assert {row["label"] for row in rows("fractures")} >= {"injury"}
    assert (served("first"), served("corrected")) == ("injury", "eye")
