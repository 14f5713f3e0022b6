"""`fktke strategies`."""

from fktke_flwr.cli.output import print_table


def strategies() -> None:
    """List the methods that `run` and `compare` know."""
    from rich import box
    from rich.table import Column, Table

    from fktke_flwr.runs.plugins import installed_methods
    from fktke_flwr.runs.registry import METHODS, find_method

    name = Column("strategy", no_wrap=True)
    headings = ["data", "rounds", "what leaves a client", "what it does"]
    table = Table(name, *headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for strategy in dict.fromkeys([*METHODS, *installed_methods()]):
        method = find_method(strategy)
        rounds = method.defaults.get("rounds", 1) if method.exchanges is None else method.exchanges
        data = "text" if method.needs_text else "text, images"
        table.add_row(strategy, data, str(rounds), method.sends, method.summary)
    print_table(table)
