"""`grid admin backup` and `restore`."""

import click

COMMANDS: list[click.Command] = []
