"""`grid secrets`."""

import click


@click.group()
def secrets() -> None:
    """."""
