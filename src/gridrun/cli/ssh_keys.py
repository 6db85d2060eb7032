"""`grid ssh-keys`."""

import click

from gridrun.cli.completing import file_names
from gridrun.cli.describe import time_text
from gridrun.cli.output import Output, pass_output
from gridrun.client.api import Client
from gridrun.client.ssh import keys, refresh_config


@click.group(invoke_without_command=True)
@click.pass_context
def ssh_keys(ctx: click.Context) -> None:
    """The public keys that let you into your Sessions over SSH."""
    if not ctx.invoked_subcommand:
        ctx.invoke(list_keys)


# A private key starts with dashes, and must not be repeated as an unknown option.
@ssh_keys.command(context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("key", nargs=-1, required=True, metavar="KEY", shell_complete=file_names)
@pass_output
def add(out: Output, name: str, key: tuple[str, ...]) -> None:
    """Register one. KEY is a .pub file, its line, or - for standard input.

    It works at once, also for Sessions that are running.
    """
    client = Client.from_environment()
    added = keys.register(client, name, " ".join(key))
    refresh_config(client)
    out.result(added, f"Registered the SSH key {added['name']} ({added['fingerprint']}).")


@ssh_keys.command("list")
@pass_output
def list_keys(out: Output) -> None:
    """List yours."""
    found = Client.from_environment().sessions.ssh_keys()
    nothing = "There are no SSH keys. `grid ssh-keys add NAME KEY` registers one."
    out.result(found, None if found else nothing)
    rows = [
        (one["id"], one["name"], one["fingerprint"], time_text(one["created_at"])) for one in found
    ]
    out.table(("Id", "Name", "Fingerprint", "Added"), rows)


@ssh_keys.command()
@click.argument("key_id", metavar="ID")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@pass_output
def rm(out: Output, key_id: str, yes: bool) -> None:
    """Remove one, by its id or its name. It opens no further connection."""
    out.confirm(f"Remove the SSH key {key_id}?", yes=yes)
    gone = Client.from_environment().sessions.remove_ssh_key(key_id)
    out.result(gone, f"Removed the SSH key {gone['name']} ({gone['fingerprint']}).")


@ssh_keys.command("authorized_keys")
@pass_output
def authorized_keys(out: Output) -> None:
    """Print yours as the lines of an authorized_keys file."""
    lines = [f"{one['key']} {one['name']}" for one in Client.from_environment().sessions.ssh_keys()]
    out.result(lines)
    for line in lines:
        out.line(line)
