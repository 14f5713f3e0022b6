import pytest

from fktke_flwr.data.checks import check_tables
from fktke_flwr.settings import Settings
from tests import support


def append(path, line):
    with path.open("a") as file:
        file.write(f"{line}\n")


def test_a_sound_federation_has_no_problem(federation):
    checked = check_tables(federation, Settings())
    assert (checked.errors, checked.warnings) == ([], [])
    assert list(checked.labels) == support.LABELS


def test_every_problem_is_reported_at_once(federation):
    clients = federation / "clients"
    (federation / "labels.txt").unlink()
    (clients / "empty.csv").write_text("text,label\n")
    (clients / "odd.csv").write_text("note,label\na,b\n")
    append(clients / "east.csv", "No label here,")
    append(clients / "north.csv", f'"{support.public_texts()[0].upper()}",Eye')
    append(clients / "west.csv", f'"{support.held_out().texts[0]}",birth')

    checked = check_tables(federation, Settings())

    errors = ["'label' is empty in row 62", "has no rows", "no column named 'text'"]
    errors.append("'Eye', 'eye' differ only")
    warnings = ["also occur in the public set: row 62", "scores: row 2"]
    for found, expected in [(checked.errors, errors), (checked.warnings, warnings)]:
        assert len(found) == len(expected)
        assert all(part in message for part, message in zip(expected, found, strict=True))


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("labels.txt", "birth\ncancer\neye\n", "labels.txt does not list 'injury'"),
        ("labels.txt", "eye\neye\n", "line 2 repeats"),
        ("labels.txt", "\n".join([*support.LABELS, *map(str, range(997))]), "2 to 1,000 classes"),
        ("public.csv", "text\n" + "a\n" * 50_001, "more than 50,000 rows"),
        ("clients/east.tsv", "", "keep only one of east.csv, east.tsv"),
        ("clients/east.toml", "modle = 'x'", "unknown setting 'modle'"),
        ("clients/east.toml", "model = 'x'\nfinetune_epochs = 1", "used unchanged"),
        ("clients/south.toml", "", "add the table south.csv"),
    ],
    ids=lambda value: value[:30],
)
def test_what_makes_a_run_impossible_is_an_error(federation, file, content, cause):
    (federation / file).write_text(content)
    assert cause in "\n".join(check_tables(federation, Settings()).errors)


def test_backbones_are_dealt_in_turn_unless_a_client_names_its_own(federation):
    (federation / "clients" / "west.toml").write_text("backbone = 'own'\nfinetune_epochs = 0")
    specs = check_tables(federation, Settings(backbone="a, b", finetune_epochs=2)).specs
    models = [(spec.model, spec.finetune_epochs) for spec in specs.values()]
    assert models == [("a", 2), ("b", 2), ("own", 0)]
