"""`grid server`."""

import click

from gridrun.cli.output import Output, pass_output
from gridrun.client import personal
from gridrun.spec.home import Home, ServerCard


@click.group()
def server() -> None:
    """The personal server starts by itself, and exits after 10 minutes with nothing to do."""


@server.command()
@pass_output
def start(out: Output) -> None:
    """Start it, unless it runs."""
    home = Home.from_environment()
    _show(out, home, personal.ensure_running(home))


@server.command()
@pass_output
def stop(out: Output) -> None:
    """Stop it. Running Experiments go on; queued ones wait for its next start."""
    home = Home.from_environment()
    stopped = personal.stop(home)
    out.result(
        _facts(home, None), "Stopped the server." if stopped else "The server is not running."
    )


@server.command()
@pass_output
def status(out: Output) -> None:
    """Say whether it runs. This never starts it."""
    home = Home.from_environment()
    _show(out, home, personal.running(home))


def _show(out: Output, home: Home, card: ServerCard | None) -> None:
    text = "The server is not running. Any command that needs it starts it."
    if card:
        text = f"The server is running: version {card.version}, process {card.pid}, at {card.url}."
    out.result(_facts(home, card), text)


def _facts(home: Home, card: ServerCard | None) -> dict[str, object]:
    return {
        "running": card is not None,
        "pid": card and card.pid,
        "url": card and card.url,
        "version": card and card.version,
        "home": str(home.root),
    }
