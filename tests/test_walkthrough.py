"""docs/walkthrough.md and docs/joining.md, run as they are written, on the default model."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest

import fktke_flwr
from tests.support import FKTKE, LABELS, ROOT, csv_rows, diagnoses


def save_workbook(path, *columns):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Diagnosis", "Ward"][: len(columns)])
    for row in zip(*columns, strict=True):
        workbook.active.append(row)
    workbook.save(path)


# Starting Flower and training the default model's editor take a minute, and no step is about them.
QUICKLY = f"""
fktke() {{
  if [ "$1" != run ]; then command fktke "$@"; return; fi
  "{sys.executable}" -c 'from fktke_flwr.cli import main
from fktke_flwr.simulation import in_process, launcher
launcher.simulate_in_flower = in_process.simulate_in_process
main()' "$@" --set prompt_tokens=0
}}
"""


def commands(page):
    return "".join(re.findall(r"```bash\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))


def run_script(script, folder):
    environment = os.environ | {"PATH": f"{Path(FKTKE).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = subprocess.Popen(["bash", "-ec", script], cwd=folder, env=environment, process_group=0)
    try:
        assert shell.wait() == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    "preamble", [QUICKLY, pytest.param("", marks=pytest.mark.soak)], ids=["quick", "whole"]
)
def test_the_walkthrough_does_what_it_says(tmp_path, preamble):
    for name, labels in [("north", ["cancer", "eye"]), ("south", ["injury", "birth"])]:
        own = diagnoses(labels, 40, 60)
        save_workbook(tmp_path / f"{name}.xlsx", own.texts, own.labels)
    save_workbook(tmp_path / "public.xlsx", diagnoses(LABELS, 0, 40).texts)
    new = diagnoses(LABELS, 60, 70)
    save_workbook(tmp_path / "new.xlsx", new.texts)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        script = commands("walkthrough.md").replace("8000", str(probe.getsockname()[1]))
    run_script(preamble + script, tmp_path)

    def rows(name):
        return csv_rows((tmp_path / f"{name}.csv").read_text())

    def served(name):
        return json.loads((tmp_path / f"{name}.json").read_text())["predictions"][0]["label"]

    assert {row["label"] for row in rows("before")} == {"cancer", "eye"}
    assert not any(one.peers for one in fktke_flwr.load(tmp_path / "north-classifier").traces())
    assert [row["label"] for row in rows("forgotten")] != [row["label"] for row in rows("after")]
    right = [row["label"] == label for row, label in zip(rows("after"), new.labels, strict=True)]
    assert sum(right) >= 34
    assert {row["peers"] for row in rows("after") if row["label"] == "birth"} == {"south"}
    assert {row["label"] for row in rows("fractures")} >= {"injury"}
    assert (served("first"), served("corrected")) == ("injury", "eye")


def test_a_desk_goes_from_its_export_to_its_answers(tmp_path):
    subjects = {
        "Lost card": "My card was lost or stolen",
        "Broken card": "The chip of my card is cracked",
        "Money back": "I want a refund for my order",
        "transfer": "My bank transfer has not arrived",
        "login": "I forgot my password and cannot sign in",
    }
    days = [f"It happened on the {day}th of May." for day in range(4, 16)]
    export = [
        f"0{at},{subjects[name]},{day},{name}"
        for name in list(subjects)[:3]
        for at, day in enumerate(days)
    ]
    export.append("099,Refund,My card was stolen and charged.,Lost card|Money back")
    (tmp_path / "export.csv").write_text("\n".join(["Ticket,Subject,Body,Category", *export]))
    (tmp_path / "fed/clients").mkdir(parents=True)
    bank = [f"{subjects[name]}. {day},{name}" for name in ("transfer", "login") for day in days]
    (tmp_path / "fed/clients/bank.csv").write_text("\n".join(["text,label", *bank]))
    new = [f"00{at},{subject},Please help." for at, subject in enumerate(subjects.values())]
    (tmp_path / "new.csv").write_text("\n".join(["Ticket,Subject,Body", *new]))

    run_script(QUICKLY + commands("joining.md"), tmp_path)

    answers = csv_rows((tmp_path / "answers.csv").read_text())
    assert [(row["Ticket"], row["label"]) for row in answers] == [
        (f"00{at}", name) for at, name in enumerate(subjects)
    ]
