"""The commands of `grid session` that go in over SSH."""

import functools
import io
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import click

from gridrun.cli.completing import session_names
from gridrun.cli.output import Output, pass_output
from gridrun.client import remote
from gridrun.client.api import Client
from gridrun.client.ssh import config, keys, programs, refresh_config, run_command
from gridrun.client.ssh.command import Command
from gridrun.client.ssh.hosts import Host
from gridrun.client.ssh.proxy import read_input, relay, write_all
from gridrun.client.ssh.reaching import client_of, running, server_of
from gridrun.spec.errors import Conflict, GridError, Refused
from gridrun.spec.sessions import SshKeyView
from gridrun.spec.terminal_text import printable

_REST_AS_TYPED = {"allow_interspersed_args": False}
_GET_OPENSSH = "Install OpenSSH's client, or use `grid session exec`, which needs none."
_INSTALL = "`grid session ssh-config --install`"


@click.command(context_settings=_REST_AS_TYPED)
@click.argument("name", shell_complete=session_names)
@click.argument("ssh_args", nargs=-1, type=click.UNPROCESSED, metavar="[-- SSH_ARGS]...")
@pass_output
def ssh(out: Output, name: str, ssh_args: tuple[str, ...]) -> None:
    """Open a shell. SSH_ARGS are ssh's own options, a command, or both.

    \b
    grid session ssh dev -- -L 6006:localhost:6006
    """
    more = _after_dashes(ssh_args)
    program = programs.find("ssh", _GET_OPENSSH)
    client = Client.from_environment()
    host, identities = _prepared(out, client, name, brings_key="-i" in more)
    if _on_terminal() and not config.was_asked():
        try:
            _offer_config(out, client, host)
        except Refused as error:
            out.warn(str(error))
    else:
        refresh_config(client)
    # Python ignores these, and a program that takes its place would too.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["ssh", *programs.ssh_arguments(host, identities, more)])


@click.command("exec", context_settings=_REST_AS_TYPED)
@click.argument("name", shell_complete=session_names)
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
@pass_output
def exec_(out: Output, name: str, command: tuple[str, ...]) -> None:
    """Run a command, and exit as it does. It needs no SSH key.

    Its words arrive as they are. For pipes and variables, name a shell:

    \b
    grid session exec dev -- sh -c 'ls ~/datastores | wc -l'
    """
    if not (argv := _after_dashes(command)):
        raise click.UsageError(f"Give a command, as in `grid session exec {name} -- ls`.")
    client = Client.from_environment()
    view = running(client, name, out.tell)
    held = io.BytesIO(), io.BytesIO()
    stdout, stderr = (
        held[index].write if out.is_json else functools.partial(write_all, index + 1)
        for index in (0, 1)
    )
    read = read_input if sys.stdin else io.BytesIO().read
    started = Command(client, view, argv, read, stdout, stderr)

    def pass_on(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the wait
        started.send(signal.Signals(number).name.removeprefix("SIG"))

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    status = ended if (ended := started.wait()) >= 0 else 128 - ended
    said = [one.getvalue().decode(errors="replace") for one in held]
    out.result({"exit_code": status, "stdout": said[0], "stderr": said[1]})
    sys.exit(status)


@click.command()
@click.argument("name", shell_complete=session_names)
@click.option("--editor", default="code", show_default=True, help="VS Code's command, or a fork's.")
@pass_output
def code(out: Output, name: str, editor: str) -> None:
    """Open its home folder in VS Code, by the Remote-SSH extension."""
    program = programs.find(
        editor, f"Put VS Code's command there, or run {_INSTALL} and pick the host in Remote-SSH."
    )
    programs.find("ssh", _GET_OPENSSH)
    client = Client.from_environment()
    host, _ = _prepared(out, client, name)
    if not (config.is_installed() or (_on_terminal() and _offer_config(out, client, host))):
        raise Refused(f"VS Code finds a Session only through ~/.ssh/config. Run {_INSTALL}.")
    alias = config.write_config(client)[host.name]
    # The NUL sets it off from whatever a .bashrc prints.
    asked = run_command(client, name, ["sh", "-c", r'printf "\0%s" "$HOME"'])
    folder = os.fsdecode(asked.stdout.rpartition(b"\0")[2]) or "/"
    arguments = programs.editor_arguments(alias, folder)
    if status := subprocess.call([program, *arguments], stdout=sys.stderr):
        raise GridError(f"`{editor}` exited with status {status}. Pick {alias} in its Remote-SSH.")
    out.result({"host": alias, "folder": folder}, f"Opened {alias}:{folder} in {editor}.")


@click.command()
@click.argument("source", metavar="NAME[:DIR]")
@click.argument("mount_dir", type=click.Path(path_type=Path))
@pass_output
def mount(out: Output, source: str, mount_dir: Path) -> None:
    """Show its home folder, or DIR, at MOUNT_DIR on this machine, by sshfs."""
    name, _, folder = source.partition(":")
    program = programs.find("sshfs", "Install it, or copy files with scp or rsync.")
    place = mount_dir.absolute()
    undo = f"{'umount' if sys.platform == 'darwin' else 'fusermount3 -u'} {shlex.quote(str(place))}"
    if os.path.ismount(place):
        raise Conflict(f"Something is mounted at {mount_dir} already. `{undo}` ends that.")
    if (existed := place.exists()) and not (place.is_dir() and not any(place.iterdir())):
        raise Conflict(f"{mount_dir} is not an empty folder. Choose one that is, or a new name.")
    host, identities = _prepared(out, Client.from_environment(), name)
    arguments = programs.sshfs_arguments(host, identities, folder, place)
    place.mkdir(parents=True, exist_ok=True)
    if said := programs.start_in_background([program, *arguments]):
        if not existed:
            place.rmdir()
        raise GridError(f"sshfs could not mount {source}: {said.rstrip('.')}.")
    mounted = {"name": host.name, "dir": folder, "mount_dir": str(place)}
    out.result(mounted, f"Mounted {source} at {mount_dir}. `{undo}` ends that.")


@click.command("ssh-config")
@click.option(
    "--install/--remove",
    "wanted",
    default=None,
    help="Put one Include line into ~/.ssh/config, or take it out.",
)
@pass_output
def ssh_config(out: Output, wanted: bool | None) -> None:
    """Let plain ssh, scp, rsync and VS Code find your Sessions."""
    names: dict[str, str] = {}
    if wanted:
        names = _install(out, Client.from_environment())
    elif wanted is not None:
        config.remove()
    elif config.our_config().exists():
        names = config.write_config(Client.from_environment())
    users, installed = config.users_config(), config.is_installed()
    out.result(
        {"installed": installed, "config": str(config.our_config()), "hosts": names},
        f"{users} includes your Sessions."
        if installed
        else f"{users} does not include your Sessions. {_INSTALL} adds one line for that.",
    )
    out.table(("Session", "Command"), [(name, f"ssh {alias}") for name, alias in names.items()])


@click.command(hidden=True)
@click.argument("name", shell_complete=session_names)
@click.option("--server", required=True, help="Its URL; empty for the personal server.")
@click.option("--short", is_flag=True, help="ssh was given the Session's bare name.")
@pass_output
def proxy(out: Output, name: str, server: str, short: bool) -> None:
    """Be ssh's ProxyCommand."""
    client, host = client_of(server), Host(server, name)
    if short and name in config.own_hosts():
        config.write_config(client)
        raise Conflict(
            f"You now have a host of your own called {name}. Try again to reach that, or use "
            f"{host.alias} for the Session."
        )
    # ssh reads known_hosts only once the server has spoken, so this is in time.
    host.pin(running(client, name, out.tell)["host_key"])
    if not client.sessions.ssh_keys():
        raise _no_key()
    relay(client.sessions.connect(name, "ssh"))


COMMANDS: list[click.Command] = [ssh, exec_, code, mount, ssh_config, proxy]


def _after_dashes(words: tuple[str, ...]) -> list[str]:
    return list(words[1:] if words[:1] == ("--",) else words)


def _on_terminal() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _prepared(
    out: Output, client: Client, name: str, *, brings_key: bool = False
) -> tuple[Host, list[Path]]:
    """A running Session whose host key is pinned, and the keys to try on it."""
    view = running(client, name, out.tell)
    host = Host(server_of(client), view["name"])
    host.pin(view["host_key"])
    registered = client.sessions.ssh_keys()
    if not (registered and (brings_key or keys.has_any(registered))):
        if added := _offer_key(out, client, registered):
            registered.append(added)
        elif not registered:
            raise _no_key()
        else:
            out.warn(f"None of your SSH keys was found on this machine. {_how_to_add()}")
    return host, keys.identities(registered)


def _offer_key(out: Output, client: Client, registered: list[SshKeyView]) -> SshKeyView | None:
    if not (_on_terminal() and (file := keys.default_public_key())):
        return None
    if not click.confirm(printable(f"Register {file} for your Sessions?"), True, err=True):
        return None
    stem = re.sub(r"[^a-z0-9-]", "", socket.gethostname().lower().partition(".")[0])[:40]
    stem, taken = stem.lstrip("0123456789-") or "key", {one["name"] for one in registered}
    names = [stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2))]
    return keys.register(client, next(name for name in names if name not in taken), str(file))


def _no_key() -> Refused:
    return Refused(f"You have registered no SSH key. {_how_to_add()}")


def _how_to_add() -> str:
    if file := keys.default_public_key():
        return f"Run `grid ssh-keys add laptop {shlex.quote(str(file))}`."
    return "Run `ssh-keygen -t ed25519`, and then `grid ssh-keys add laptop ~/.ssh/id_ed25519.pub`."


def _offer_config(out: Output, client: Client, host: Host) -> bool:
    alias = host.alias if host.name in config.own_hosts() else host.name
    question = (
        f"Add one Include line to {config.users_config()}, so that `ssh {alias}`, scp, rsync and "
        "VS Code work?"
    )
    agreed = click.confirm(printable(question), True, err=True)
    config.note_asked()
    if agreed:
        _install(out, client)
    return agreed


def _install(out: Output, client: Client) -> dict[str, str]:
    names = config.install(client)
    saved = remote.saved()
    if (server := server_of(client)) and not (saved and saved.url.rstrip("/") == server):
        out.warn(
            "ssh will need GRID_URL and GRID_API_KEY in its environment, which an editor seldom "
            "has. `grid login` stores them."
        )
    return names
