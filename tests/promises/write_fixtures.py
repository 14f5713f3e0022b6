"""Write what a release stores, with the answers that it gave, for test_stored_folders.py.

For a new release, run this with the Python of an installation of that release, on a machine that
has nginx, and commit the folder. The tests find it by themselves:

    /path/to/release/.venv/bin/python tests/promises/write_fixtures.py tests/promises/stored/NAME

Never write a committed folder again: users' files do not change either. When a release stores a new
kind of file, make this script produce one. `--first-format` is for 96ed830, which had only plain
runs.

All is written by fktke's own commands in a scratch folder, whose path is then replaced by
/srv/fktke. The model goes by the relative path `micro`, since a private release is tied to the
encoder's name. Keys, locks, reports, and the files of Flower and nginx are left out.
"""

import argparse
import csv
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import asdict
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

import fktke_flwr

NEUTRAL_FOLDER = "/srv/fktke"
MICRO = {"backbone": "micro", "encoder": "micro", "precision": "float32", "actors": 1}
MICRO_OPTIONS = [f"--set={key}={value}" for key, value in MICRO.items()]
CORRECTED_TEXT, CORRECTED_LABEL = "the courier kept my wallet", "password"
OWN_NAMES = {"Lost card": "card", "Broken card": "card", "Post": "parcel"}

_SUBJECTS = {
    "card": ["card", "wallet", "chip", "visa", "debit", "contactless"],
    "parcel": ["parcel", "courier", "delivery", "package", "shipment", "tracking"],
    "password": ["password", "login", "passcode", "username", "lockout", "signin"],
    "refund": ["refund", "repayment", "rebate", "credit", "voucher", "overcharge"],
}
_FRAMES = [
    "help with my {}",
    "my {} went wrong",
    "a question about the {}",
    "please check the {}",
    "{} trouble again",
    "who handles this {}",
]
_HOLDINGS = {
    "east": ["card", "parcel"],
    "north": ["parcel", "password"],
    "west": ["password", "refund"],
}
_ODD_TEXTS = [CORRECTED_TEXT, "zebra", "please check the voucher about my login"]
_LEFT_OUT = (".*", "*.key", "flower.log", "report.html", "cache", "state.db*", "nginx*", "link.crt")
_PRIVATE_OPTIONS = ["--set=epsilon=4", "--set=prompt_tokens=0"]
_PATIENCE_SECONDS = 300


def answers_of(folder, texts):
    """Return all that a client's folder tells through the public API, as JSON would hold it."""
    client = fktke_flwr.load(folder)
    told = {"name": client.name, "labels": client.labels, "peers": client.peers}
    told["probabilities"] = client.predict_proba(texts).tolist()
    told["probabilities_without_memory"] = client.predict_proba(texts, memory=False).tolist()
    fields = ("label", "confidence", "own_label", "similarity", "typicality")
    told["explanations"] = [
        {name: getattr(one, name) for name in fields if hasattr(one, name)}
        | {"trace": one.trace and one.trace.id}
        for one in client.explain(texts)
    ]
    if (folder / "memory.safetensors").exists():
        told["traces"] = [asdict(trace) for trace in client.traces()]
        if hasattr(client, "standings"):
            told["standings"] = client.standings()
    return json.loads(json.dumps(told), parse_float=lambda digits: round(float(digits), 6))


def write_table(path, header, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def _write_federation():
    """Write 36 texts of each label: 12 public, 4 for the test, and 10 for each holder."""
    rows = {}
    for label, subjects in _SUBJECTS.items():
        rows[label] = [(frame.format(one), label) for one in subjects for frame in _FRAMES]
        random.Random(label).shuffle(rows[label])

    def take(labels, count):
        return [rows[label].pop() for _ in range(count) for label in labels]

    Path("federation/clients").mkdir(parents=True)
    write_table("federation/public.csv", ["text"], [row[:1] for row in take(_SUBJECTS, 12)])
    write_table("federation/test.csv", ["text", "label"], test := take(_SUBJECTS, 4))
    for name, labels in _HOLDINGS.items():
        write_table(f"federation/clients/{name}.csv", ["text", "label"], take(labels, 10))
    Path("federation/labels.txt").write_text("card\nparcel\npassword\nrefund\ta refund or credit\n")
    return test


def _write_federation_without_public_set():
    """Write 40 texts of each label for each holder, enough to be heard under `epsilon`."""
    Path("no-public/clients").mkdir(parents=True)
    shutil.copy("federation/test.csv", "no-public")
    # A description would teach its label without any peer.
    Path("no-public/labels.txt").write_text("".join(f"{label}\n" for label in _SUBJECTS))
    for name, labels in _HOLDINGS.items():
        rows = []
        for label in labels:
            pairs = map(" ".join, permutations(_SUBJECTS[label], 2))
            texts = [frame.format(pair) for pair in pairs for frame in _FRAMES]
            rows += [(text, label) for text in random.Random(name).sample(texts, 40)]
        if name == "east":
            rows = [(text, _own_name(text, label)) for text, label in rows]
        write_table(f"no-public/clients/{name}.csv", ["text", "label"], rows)
    Path("no-public/clients/east.toml").write_text(tomli_w.dumps({"labels": OWN_NAMES}))


def _own_name(text, label):
    if label == "parcel":
        return "Post"
    return "Lost card" if "wallet" in text else "Broken card"


def _write_model():
    """Write an untrained BERT in which the words of one label lie close together."""
    import torch
    import transformers

    subjects = [word for words in _SUBJECTS.values() for word in words]
    others = sorted({word for frame in _FRAMES for word in frame.format("").split()})
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *subjects, *others]
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=32,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    model = transformers.BertModel(config).requires_grad_(False)
    model.embeddings.position_embeddings.weight *= 0.1
    table = model.embeddings.word_embeddings.weight
    table[len(words) - len(others) :] = table[1] + 0.3 * table[len(words) - len(others) :]
    for group in _SUBJECTS.values():
        table[[words.index(word) for word in group]] += 0.3 * torch.randn(config.hidden_size)
    model.save_pretrained("micro")
    tokenizer.save_pretrained("micro")


def _command(*arguments):
    return [sys.executable, "-c", "from fktke_flwr.cli import main; main()", *arguments]


def _fktke(*arguments):
    subprocess.run(_command(*arguments), check=True)


def _keep_clients(run, *names):
    for name in {*_HOLDINGS} - {*names}:
        shutil.rmtree(f"{run}/clients/{name}")


def _write_run(*, first_format):
    """Run the federation, and let north's operator make every kind of change."""
    if not first_format:
        Path("federation/clients/west.toml").write_text('query = ["card"]\nrelay = "full"\n')
    _fktke("run", "federation", "--out=run", *MICRO_OPTIONS)
    north = fktke_flwr.load("run/clients/north")
    north.correct(CORRECTED_TEXT, CORRECTED_LABEL)
    north.delete_trace((deleted := north.traces(label="card", peer="east")[0]).id)
    north.forget("west")
    if first_format:
        _keep_clients("run", "north")
    else:
        north.vouch("east")
    return deleted.id


def _write_other_runs():
    _fktke("run", "federation", "--out=private", *MICRO_OPTIONS, *_PRIVATE_OPTIONS)
    _fktke("compare", "federation", "--out=comparison", "--strategies=ridge,qkt", *MICRO_OPTIONS)
    _fktke("run", "federation", "--out=paper", "--strategy=fktke-paper", *MICRO_OPTIONS)
    _keep_clients("paper", "north")


def _write_runs_without_public_set():
    """Let north correct a text and delete a centre, and export it. Return the deleted traces."""
    _fktke("run", "no-public", "--out=centres", *MICRO_OPTIONS)
    _fktke("run", "no-public", "--out=private-centres", *MICRO_OPTIONS, *_PRIVATE_OPTIONS)
    _keep_clients("centres", "north", "east")
    _keep_clients("private-centres", "north")
    deleted = {}
    for folder in ("centres/clients/north", "private-centres/clients/north"):
        north = fktke_flwr.load(folder)
        north.correct(CORRECTED_TEXT, CORRECTED_LABEL)
        taught = north.traces(label="card", peer="east")
        north.delete_trace((centre := next(one for one in taught if one.origin == "centre")).id)
        deleted[folder] = asdict(centre)
    _fktke("export", "centres/clients/north", "--out=exported")
    return deleted


def _write_exchange_by_files():
    """Keep north's site, which trusts both peers and has received only east's file."""
    _fktke(
        *("coordinator", "init", "terms", "--labels=no-public/labels.txt"),
        *("--set=encoder=micro", *_PRIVATE_OPTIONS),
    )
    Path("by-files").mkdir()
    for name in _HOLDINGS:
        _fktke(
            *("site", "init", f"by-files/{name}", "--invitation=terms/invitation.json"),
            *(f"--name={name}", f"--data=no-public/clients/{name}.csv", "--set=precision=float32"),
            *(["--settings=no-public/clients/east.toml"] if name == "east" else []),
        )
        _fktke("site", "broadcast", f"by-files/{name}", f"--out=by-files/{name}.fktke")
    for peer in ("east", "west"):
        _fktke("site", "trust", "by-files/north", peer, f"by-files/{peer}/site.pub")
        shutil.rmtree(f"by-files/{peer}")
    _fktke("site", "receive", "by-files/north", "by-files/east.fktke")
    shutil.rmtree("terms")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _started(group, folder, sign_of_life):
    log_path = Path(f".{folder}.log")
    with (
        log_path.open("w") as log,
        subprocess.Popen(_command(group, "start", folder), stderr=log) as service,
    ):
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while sign_of_life not in log_path.read_text():
                if service.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{folder} did not start:\n{log_path.read_text()}")
                time.sleep(0.2)
            yield
        finally:
            service.terminate()


def _write_deployment():
    """Run two real sites under `epsilon`, and keep one, with a correction."""
    _fktke(
        *("coordinator", "init", "coordinator", f"--address=localhost:{_free_port()}"),
        *("--public=federation/public.csv", "--labels=federation/labels.txt"),
        f"--control-port={_free_port()}",
        *("--set=encoder=micro", *_PRIVATE_OPTIONS),
    )
    with ExitStack() as services:
        services.enter_context(_started("coordinator", "coordinator", "listening on"))
        for name, folder in {"north": "site", "east": "other-site"}.items():
            _fktke(
                *("site", "init", folder, "--invitation=coordinator/invitation.json"),
                *(f"--name={name}", f"--data=federation/clients/{name}.csv"),
                *("--test=federation/test.csv", "--set=precision=float32"),
            )
            with Path(folder, "site.toml").open("a") as config:
                config.write("max_epsilon = 5\n")
            _fktke("coordinator", "register", "coordinator", name, f"{folder}/site.pub")
            services.enter_context(_started("site", folder, "connected as"))
        _fktke("coordinator", "run", "coordinator", "--out=deployed")
    shutil.rmtree("other-site")
    fktke_flwr.load("site/store/current").correct(CORRECTED_TEXT, CORRECTED_LABEL)


def _write_answers(test, deleted):
    """Write a line for each text or trace, so that a person can read the file."""
    texts = [text for text, _ in test] + _ODD_TEXTS
    places = ["**/clients/*/", "site/store/current", "by-files/north/store/current", "exported"]
    folders = [folder for place in places for folder in Path().glob(place)]
    clients = {str(folder): answers_of(folder, texts) for folder in sorted(folders)}
    content = {"texts": texts, "true_labels": dict(test), **deleted, "clients": clients}
    compact = json.dumps(content).replace("}, ", "},\n").replace("], ", "],\n")
    Path("answers.json").write_text(f"{compact}\n")


def _copy_neutrally(scratch, out):
    shutil.copytree(scratch, out, symlinks=True, ignore=shutil.ignore_patterns(*_LEFT_OUT))
    for path in filter(Path.is_file, list(out.rglob("*"))):
        content = path.read_bytes()
        if path.suffix in (".json", ".toml", ".log"):
            path.write_bytes(content := content.replace(bytes(scratch), NEUTRAL_FOLDER.encode()))
        if bytes(scratch) in content or b"PRIVATE KEY" in content:
            sys.exit(f"{path} holds a path of this machine or a key; do not commit it")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--first-format", action="store_true")
    arguments = parser.parse_args()
    if (out := arguments.out.resolve()).exists():
        sys.exit(f"{out} exists, and what a release has stored is never written again")
    with TemporaryDirectory() as scratch, chdir(scratch):
        os.environ |= {"FKTKE_CACHE": f"{scratch}/cache", "HF_HUB_OFFLINE": "1"}
        _write_model()
        test = _write_federation()
        deleted = {"deleted_trace": _write_run(first_format=arguments.first_format)}
        if not arguments.first_format:
            _write_other_runs()
            _write_deployment()
            _write_federation_without_public_set()
            deleted["deleted_centres"] = _write_runs_without_public_set()
            _write_exchange_by_files()
        _write_answers(test, deleted)
        _copy_neutrally(Path.cwd(), out)


if __name__ == "__main__":
    main()
