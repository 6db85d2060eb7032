"""`grid links`."""

import click


@click.group()
def links() -> None:
    """."""
