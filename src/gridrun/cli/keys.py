"""`grid keys`."""

import click

from gridrun.cli.describe import time_text
from gridrun.cli.output import Output, pass_output
from gridrun.client.api import Client
from gridrun.spec.people import KeyView, NewKey
from gridrun.spec.units import parse_duration

_whose = click.option("--user", metavar="NAME", help="As an admin: somebody else's.")
expires = click.option(
    "--expires", metavar="TIME", help="How long the key lasts, such as 90d. [default: for ever]"
)


@click.group(invoke_without_command=True)
@click.pass_context
def keys(ctx: click.Context) -> None:
    """API keys. Each is shown once, when it is made."""
    if not ctx.invoked_subcommand:
        ctx.invoke(list_keys)


@keys.command("list")
@_whose
@pass_output
def list_keys(out: Output, user: str | None = None) -> None:
    """List them, also those that have ended."""
    found = Client.from_environment().people.keys(user)
    out.result(found, None if found else "There are no keys. `grid keys create` makes one.")
    rows = [
        (
            one["id"],
            one["name"],
            one["state"],
            *map(time_text, (one["created_at"], one["expires_at"], one["last_used_at"])),
        )
        for one in found
    ]
    out.table(("Id", "Name", "State", "Created", "Expires", "Last used"), rows)


@keys.command()
@click.argument("name", default="key")
@expires
@_whose
@pass_output
def create(out: Output, name: str, expires: str | None, user: str | None) -> None:
    """Make one. NAME reminds you what it is for."""
    new = NewKey(name=name, user=user, expires_in=life_of(expires))
    made = Client.from_environment().people.create_key(new)
    out.result(made)
    show_key(out, made)


@keys.command()
@click.argument("key_id", metavar="ID")
@pass_output
def revoke(out: Output, key_id: str) -> None:
    """End one at once."""
    ended = Client.from_environment().people.revoke_key(key_id)
    out.result(ended, f"Revoked {ended['user']}'s key {ended['id']} ({ended['name']}).")


def life_of(expires: str | None) -> float | None:
    return None if expires is None else parse_duration(expires, "--expires")


def show_key(out: Output, made: KeyView) -> None:
    """Standard output gets the key alone, for a pipe."""
    until = f", and lasts until {time_text(made['expires_at'])}" if made["expires_at"] else ""
    out.tell(f"This key of {made['user']} is shown only now{until}:")
    out.line(made["key"])
