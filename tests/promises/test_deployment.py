"""An operator who follows docs/deployment.md of a release can go on doing so.

The keys are written out, so that they do not follow the code. Change one only with an upgrade step
in CHANGELOG.md.
"""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w
import transformers

from fktke_flwr.deployment.site_folder import SiteFolder
from tests.promises.write_fixtures import write_table

# Each key's default, and another value.
COORDINATOR_SETTINGS = {
    "quorum": (0, 2),
    "round_timeout": (3600, 60),
    "strategy": ("fktke", "fktke-paper"),
    "seed": (0, 1),
    "rounds": (1, 2),
    "encoder": ("sentence-transformers/all-MiniLM-L6-v2", "micro"),
    "prompt_tokens": (4, 0),
    "lambda_similarity": (1.0, 0.5),
    "lambda_strength": (1.0, 0.5),
    "lambda_resonance": (0.03, 0.5),
    "epsilon": (4, 8),
    "delta": (1e-5, 1e-6),
}
SITE_SETTINGS = {
    "test": (None, "federation/test.csv"),
    "share_scores": (False, True),
    "max_epsilon": (None, 5),
    "screening": (True, False),
    "harm_tolerance": (0.1, 0.5),
    "block": ([], ["west"]),
    "vouch": ([], ["east"]),
    "relay": ("full", "sparse"),
    "backbone": ("micro", "copy"),
    "finetune_epochs": (0, 1),
    "text_column": ("text", "Complaint"),
    "label_column": ("label", "Queue"),
    "encoder": ("micro", "agreed/name"),
    "encoder_folder": (None, "copy"),
    "query": ([], ["refund"]),
    "store": ("store", "elsewhere"),
    "device": ("auto", "cpu"),
    "precision": ("auto", "float32"),
    "strategies": (["fktke"], ["fktke"]),
    "accept_public_sets": (False, True),
}
SHARED_FILES = ["--public", "federation/public.csv", "--labels", "federation/labels.txt"]

pytestmark = pytest.mark.usefixtures("stored")


def as_options(settings):
    typed = {key: one[0] if isinstance(one, list) else one for key, one in settings.items()}
    return [word for key, one in typed.items() for word in ("--set", f"{key}={one}".lower())]


def read_toml(path):
    return tomllib.loads(Path(path).read_text())


def invitation():
    return json.loads(Path("coord/invitation.json").read_text())


def site_settings(keys):
    """Return the values that the site goes by, with its paths relative to this folder."""
    site = SiteFolder.open(Path("north"))
    found = {key: getattr(site.config, key) for key in keys}
    found = {key: getattr(site.spec, key, None) if v is None else v for key, v in found.items()}
    return json.loads(json.dumps(found).replace(f"{Path.cwd()}/", ""))


@pytest.fixture
def init_coordinator(fktke):
    def call(*options, address="localhost:8443"):
        return fktke("coordinator", "init", "coord", "--address", address, *options).out

    return call


@pytest.fixture
def init_site(fktke):
    def call(*options, invited="coordinator/invitation.json", data="federation/clients/north.csv"):
        own = ["--invitation", invited, "--name", "north", "--data", data]
        return fktke("site", "init", "north", *own, *options).out

    return call


@pytest.mark.parametrize(
    ("address", "listen"),
    [("fed.example.org:8443", "0.0.0.0:8443"), ("localhost:8443", "127.0.0.1:8443")],
)
def test_a_coordinator_has_the_documented_defaults(init_coordinator, address, listen):
    init_coordinator(*SHARED_FILES, address=address)
    config = read_toml("coord/coordinator.toml")
    own = {"listen": listen, "control_port": 9092, "tls": True, "authentication": True}
    assert config.items() >= {"address": address, **own}.items()
    for key, (default, _) in COORDINATOR_SETTINGS.items():
        assert config["settings"].get(key) == default, key


def test_a_coordinator_takes_every_setting_and_flag(init_coordinator, fktke):
    settings = {key: other for key, (_, other) in COORDINATOR_SETTINGS.items()}
    write_table("texts.csv", ["Body"], [["my card"], ["my parcel"]])
    files = ["--public", "texts.csv", "--text-column", "Body", "--labels", "federation/labels.txt"]
    flags = ["--control-port", 9093, "--no-tls", "--no-authentication"]
    init_coordinator(*files, *flags, *as_options(settings))
    config = read_toml("coord/coordinator.toml")
    assert config.items() >= {"control_port": 9093, "tls": False, "authentication": False}.items()
    assert config["settings"].items() >= settings.items()
    assert Path("coord/public.csv").read_text().splitlines() == ["text", "my card", "my parcel"]

    # Without authentication a name is enough, and no SuperLink is asked.
    fktke("coordinator", "register", "coord", "north")
    fktke("coordinator", "revoke", "coord", "north")
    fktke("coordinator", "revoke", "coord", "north", fails=True)


def test_a_new_invitation_follows_the_coordinators_edited_files(init_coordinator, fktke):
    init_coordinator(*SHARED_FILES)
    settings = {key: other for key, (_, other) in COORDINATOR_SETTINGS.items()}
    own = {"address": "localhost:9443", "listen": "127.0.0.1:9444", "control_port": 9093}
    edited = own | {"tls": True, "authentication": False, "settings": settings}
    Path("coord/coordinator.toml").write_text(tomli_w.dumps(edited))
    Path("coord/public.csv").write_text("text\nmy card\nmy parcel\n")
    Path("coord/labels.txt").write_text("card\nparcel\n")
    fktke("coordinator", "invite", "coord")
    assert (invitation()["address"], invitation()["authentication"]) == ("localhost:9443", False)
    del settings["quorum"], settings["round_timeout"]
    assert invitation()["terms"]["settings"].items() >= settings.items()
    assert invitation()["public_set"]["texts"] == ["my card", "my parcel"]
    assert list(invitation()["public_set"]["labels"]) == ["card", "parcel"]


def test_a_site_is_set_up_from_the_invitation_and_prepared(init_coordinator, init_site, fktke):
    sent = init_coordinator(*SHARED_FILES, "--set", "encoder=micro", "--set", "prompt_tokens=0")
    received = init_site("--test", "federation/test.csv", invited="coord/invitation.json")
    [checksum] = re.findall(r"\b[0-9a-f]{32,}\b", sent)
    assert checksum in received
    made = {path.name for path in Path("north").iterdir()}
    assert made >= {"site.toml", "site.key", "site.pub", "invitation.json"}
    fktke("site", "prepare", "north")
    assert list(Path("north/store").glob("*/model.safetensors"))


def test_a_site_has_the_documented_defaults(init_site):
    init_site()
    defaults = {key: default for key, (default, _) in SITE_SETTINGS.items()}
    defaults |= {"name": "north", "data": "federation/clients/north.csv"}
    assert site_settings(defaults) == defaults


def test_a_site_takes_every_setting_at_init_and_from_its_file(init_site):
    settings = {key: other for key, (_, other) in SITE_SETTINGS.items()}
    shutil.copytree("micro", "copy")
    for table in ("own.csv", "federation/test.csv"):
        write_table(table, ["complaint", "queue"], [["my login", "password"]])
    settings |= {"text_column": "complaint", "label_column": "queue"}
    del settings["max_epsilon"]  # The next test has it.
    init_site(*as_options(settings), data="own.csv")
    assert site_settings(settings) == settings

    settings |= {"name": "south", "data": "../own.csv", "max_epsilon": 5}
    Path("north/site.toml").write_text(tomli_w.dumps(settings))
    assert site_settings(settings) == settings


def test_a_site_takes_its_ceiling_at_init(init_site):
    init_site("--set", "max_epsilon=5")
    assert read_toml("north/site.toml")["max_epsilon"] == 5


def test_a_site_takes_a_model_of_its_own(init_site, fktke):
    shutil.copytree("micro", "ours")
    transformers.AutoModelForSequenceClassification.from_pretrained("micro").save_pretrained("ours")
    init_site()
    config = read_toml("north/site.toml") | {"model": "../ours"}
    del config["backbone"]
    for second, fails in {"mortgage": True, "password": False}.items():
        config["model_labels"] = {"LABEL_0": "parcel", "LABEL_1": second}
        Path("north/site.toml").write_text(tomli_w.dumps(config))
        fktke("site", "prepare", "north", fails=fails)
    assert list(Path("north/store").glob("*/model.safetensors"))


def test_a_site_starts_from_a_clients_settings(init_site):
    own = {"labels": {"Login": "password"}, "label_separator": ";", "encoding": "cp1252"}
    own |= {"max_tokens": 256, "probe_centres": 0}
    Path("desk.toml").write_text(tomli_w.dumps(own))
    init_site("--settings", "desk.toml", "--set", "language=english")
    assert read_toml("north/site.toml").items() >= (own | {"language": "english"}).items()


def test_a_coordinator_needs_no_address_no_public_set_and_no_epsilon(fktke):
    options = ["--labels", "federation/labels.txt", "--set", "encoder=micro", "--no-epsilon"]
    fktke("coordinator", "init", "coord", *options)
    settings = read_toml("coord/coordinator.toml")["settings"]
    assert (settings.get("epsilon"), settings["probe_centres"]) == (None, 3)
    assert invitation()["public_set"]["texts"] == []
