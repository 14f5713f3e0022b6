import pytest

from fktke_flwr.data.examples import read_examples
from fktke_flwr.data.labels import look_alike_errors, read_label_file


def test_an_accent_is_one_label_however_it_is_encoded(tmp_path):
    (tmp_path / "t.csv").write_text("text,label\na,caf\u00e9\nb,cafe\u0301\n", encoding="utf-8")
    (tmp_path / "labels.txt").write_text("cafe\u0301\n", encoding="utf-8")
    assert read_examples(tmp_path / "t.csv").labels == ["caf\u00e9"] * 2
    assert list(read_label_file(tmp_path / "labels.txt")) == ["caf\u00e9"]


@pytest.mark.parametrize("slip", ["Card lost", "card_lost", "card lost.", "\uff43ard lost"])
def test_a_slip_of_the_keyboard_is_pointed_out(slip):
    [error] = look_alike_errors(["card lost", slip, "1.5", "15"])
    assert repr(slip) in error
