"""`grid links`."""

import click

from gridrun.cli.output import Output, pass_output
from gridrun.client.api import Client
from gridrun.client.links import list_links, revoke_link
from gridrun.spec.links import MadeLink
from gridrun.spec.units import count, format_size


@click.group(invoke_without_command=True)
@click.pass_context
def links(ctx: click.Context) -> None:
    """Links to artifacts, which `grid artifacts --link` makes."""
    if not ctx.invoked_subcommand:
        ctx.invoke(list_all)


@links.command("list")
@pass_output
def list_all(out: Output) -> None:
    """List your team's that have not ended."""
    found = list_links(Client.from_environment()) if Client.has_server() else []
    none = "There are no links. `grid artifacts NAME --link` makes one."
    out.result(found, None if found else none)
    rows = [
        (
            one["id"],
            one["name"],
            f"{one['files']:,}",
            format_size(one["bytes"]),
            one["user"],
            one["state"],
            _moment(one["expires_at"]),
        )
        for one in found
    ]
    out.table(("Id", "Artifacts of", "Files", "Size", "Made by", "State", "Expires"), rows)


@links.command()
@click.argument("link_id", metavar="ID")
@pass_output
def revoke(out: Output, link_id: str) -> None:
    """End one at once, with its downloads."""
    ended = revoke_link(Client.from_environment(), link_id)
    out.result(ended, f"Revoked the link {ended['id']} to {ended['name']}.")


def show_link(out: Output, made: MadeLink) -> None:
    """Standard output gets the link alone, for a pipe."""
    out.tell(
        f"This link gives {count(made['files'], 'file')} ({format_size(made['bytes'])}) to "
        f"anybody until {_moment(made['expires_at'])}, and is shown only now. "
        f"`grid links revoke {made['id']}` ends it."
    )
    if made["left_out"]:
        out.tell(f"It gives only plain files, so it leaves out {made['left_out']:,} more.")
    if made["is_unfinished"]:
        out.warn("An Experiment has not ended. A file that it changes or removes leaves the link.")
    if made["is_personal"]:
        out.warn(
            "The link works only on this machine, and only while your personal server runs, "
            "which stops when it is idle."
        )
    out.result(made, made["url"])


def _moment(at: str | None) -> str:
    return f"{(at or '')[:16].replace('T', ' ')} UTC"
