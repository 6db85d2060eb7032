"""`grid credentials`."""

import click


@click.group()
def credentials() -> None:
    """."""
