import re

import pytest

from fktke_flwr.data.examples import Examples, write_examples
from tests import support
from tests.support import TINY_OPTIONS, call, csv_rows


def test_peers_shows_what_the_operator_decided(client):
    def standings():
        return {row["peer"]: row["standing"] for row in csv_rows(call("peers", client)[1])}

    assert standings() == {"north": "heard", "west": "heard"}
    call("vouch", client, "--peer", "north")
    call("forget", client, "--peer", "west")
    assert standings() == {"north": "vouched for", "west": "blocked"}
    assert "its peers are 'north'" in call("vouch", client, "--peer", "nort")[0]


@pytest.mark.soak
def test_an_audit_gives_every_attack_and_names_a_class_that_cannot_be_taught(federation):
    public = support.diagnoses(["eye", "injury", "birth"], 0, 40).texts
    write_examples(federation / "public.csv", Examples(public))
    (federation / "clients" / "east.toml").write_text("max_epsilon = 1")
    before = sorted(federation.rglob("*"))
    code, out, err = call("audit", federation, "--client", "east", *TINY_OPTIONS)
    assert not code
    ordinary, worst, _ = map(float, re.findall(r"east .* (0\.\d\d) \(", out))
    assert 0.4 < min(ordinary, worst) <= max(ordinary, worst) < 0.75
    assert len(re.findall(r"east +(member|added|word) .*\d% \(", out)) == 3
    assert "cannot teach" not in err
    plain = call("audit", federation, "--client=east", "--set=probe_centres=0", *TINY_OPTIONS)
    assert "1 of its 2 classes, so it cannot teach 'cancer'" in plain[2]
    assert sorted(federation.rglob("*")) == before
    assert "has no client 'eats'" in call("audit", federation, "--client=eats", *TINY_OPTIONS)[0]


def test_predict_abstains_on_a_foreign_text_and_keeps_its_row(client, tmp_path):
    known, foreign = support.held_out().texts, "lol who won the game last night?!"
    write_examples(tmp_path / "t.csv", Examples([foreign, *known]))
    first, *rest = csv_rows(call("predict", client, tmp_path / "t.csv", "--abstain", 0.05)[1])
    assert first == {"text": foreign, "label": "", "confidence": ""}
    assert sum(bool(row["label"]) for row in rest) > 0.8 * len(known)
    refused = call("predict", client, tmp_path / "t.csv", "--abstain", 0.05, "--no-memory")
    assert "abstain needs the memory" in refused[0]
