"""Settings as they are typed: `KEY=VALUE`, and `KEY=VALUE,VALUE` for a sweep."""

from fktke_flwr.errors import FktkeError


def read_settings(assignments: list[str] | None, **options: object) -> dict[str, object]:
    """Combine `--set` with the options that stand for a setting."""
    settings = {key: value for key, value in options.items() if value is not None}
    for assignment in assignments or []:
        written, equals, value = assignment.partition("=")
        key = written.strip().lower().replace("-", "_")
        if not equals:
            raise FktkeError(f"--set {assignment}: write a setting as KEY=VALUE")
        if str(settings.setdefault(key, value.strip())) != value.strip():
            raise FktkeError(f"the setting {key} is given twice, as {settings[key]} and {value}")
    return settings


def read_varied(assignments: list[str] | None) -> dict[str, list[str]]:
    """Return the values of each `--vary`."""
    if malformed := [one for one in assignments or [] if "=" not in one]:
        raise FktkeError(f"--vary {malformed[0]}: write it as KEY=VALUE,VALUE")
    return {
        key: listed(str(values), f"value of {key}")
        for key, values in read_settings(assignments).items()
    }


def listed(text: str, noun: str) -> list[str]:
    """Return the distinct items between a text's commas."""
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not items:
        raise FktkeError(f"name at least one {noun}")
    return list(dict.fromkeys(items))
