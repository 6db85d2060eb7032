"""`grid secrets`."""

import os
import re
import sys
from pathlib import Path

import click

from gridrun.cli.describe import time_text
from gridrun.cli.output import Output, pass_output
from gridrun.client.api import Client
from gridrun.client.secrets import Secrets
from gridrun.spec.errors import InvalidInput
from gridrun.spec.secrets import (
    LARGEST_VALUE,
    SHORTEST_MASKED,
    Noun,
    SecretView,
    check_stored_name,
    check_value,
)

team_option = click.option("--team", is_flag=True, help="As an admin: the whole team's.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
file_option = click.option(
    "--from_file", metavar="PATH", type=Path, help="Read the value from this file."
)


@click.group(invoke_without_command=True)
@click.pass_context
def secrets(ctx: click.Context) -> None:
    """Values that a Run gets with `grid run --secret NAME`. None is ever shown again."""
    if not ctx.invoked_subcommand:
        ctx.invoke(list_secrets)


@secrets.command("list")
@pass_output
def list_secrets(out: Output) -> None:
    """List yours and your team's."""
    found = stored().secrets()
    out.result(found, None if found else "There are no secrets. `grid secrets set NAME` adds one.")
    out.table(("Name", "Whose", "Updated", "By"), [(one["name"], *history(one)) for one in found])


@secrets.command("set")
@click.argument("name")
@file_option
@click.option("--from_env", is_flag=True, help="Take the value that NAME has here.")
@click.option("--value", help="The value. Other users of this machine can see arguments.")
@team_option
@pass_output
def set_secret(
    out: Output, name: str, from_file: Path | None, from_env: bool, value: str | None, team: bool
) -> None:
    """Store or replace the value of the variable NAME. It is asked for, or read from a pipe."""
    check_stored_name("secret", name)
    if (from_file is not None) + from_env + (value is not None) > 1:
        raise InvalidInput("Give only one of --from_file, --from_env and --value.")
    if from_env and (value := os.environ.get(name)) is None:
        raise InvalidInput(f"--from_env needs the variable {name}, which is not set. Export it.")
    if value is None:
        value = read_value(f"Value of {name}", from_file)
    made = stored().set_secret(name, check_value(value, "The secret"), team=team)
    warn_if_short(out, value)
    out.result(made, f"Stored {name}. A Run gets it with `grid run --secret {name}`.")


secrets.add_command(set_secret, "create")


@secrets.command()
@click.argument("name")
@team_option
@yes_option
@pass_output
def delete(out: Output, name: str, team: bool, yes: bool) -> None:
    """Delete one. Experiments that ask for it and have not started will fail."""
    delete_stored(out, "secret", name, team=team, yes=yes)


def stored() -> Secrets:
    return Secrets(Client.from_environment().http)


def history(one: SecretView) -> tuple[str, str, str]:
    return "team" if one["team"] else "yours", time_text(one["updated_at"]), one["updated_by"]


def read_value(prompt: str, file: Path | None) -> str:
    """From the file, a hidden prompt or a pipe. A single line loses its line break."""
    if file is None and sys.stdin is not None and sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, err=True))
    try:
        with open(0 if file is None else file, "rb", closefd=file is not None) as source:
            text = source.read(LARGEST_VALUE + 3).decode(errors="surrogateescape")
    except OSError as error:
        raise InvalidInput(f"Cannot read {file or 'standard input'}: {error.strerror}.") from error
    return line[1] if (line := re.fullmatch(r"([^\r\n]*)\r?\n", text)) else text


def warn_if_short(out: Output, value: str) -> None:
    if len(value.encode()) < SHORTEST_MASKED:
        out.warn(f"A value of under {SHORTEST_MASKED} bytes is not masked in logs.")


def delete_stored(out: Output, noun: Noun, name: str, *, team: bool, yes: bool) -> None:
    whose = "the team's" if team else "your"
    out.confirm(f"Delete {whose} {noun} {check_stored_name(noun, name)}?", yes=yes)
    out.result(stored().delete(noun, name, team=team), f"Deleted {whose} {noun} {name}.")
