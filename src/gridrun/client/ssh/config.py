"""The ssh config that lists the user's Sessions. That it exists is the user's consent."""

import contextlib
import os
from pathlib import Path

from gridrun.client.api import Client
from gridrun.client.ssh import include, keys
from gridrun.client.ssh.hosts import Host
from gridrun.client.ssh.own_hosts import OwnHosts
from gridrun.client.ssh.reaching import server_of
from gridrun.spec.errors import GridError
from gridrun.spec.home import Home
from gridrun.spec.host import write_private

_HEADER = "# gridrun rewrites this file. Put your own settings into ~/.ssh/config.\n"


def users_config() -> Path:
    return Path.home() / ".ssh" / "config"


def our_config() -> Path:
    return Home.from_environment().root / "ssh" / "config"


def own_hosts() -> OwnHosts:
    return OwnHosts(users_config(), our_config())


def refresh_config(client: Client) -> None:
    """Without consent it asks the server nothing. It never raises, and never prints."""
    with contextlib.suppress(GridError, OSError):
        if our_config().exists():
            write_config(client)


def write_config(client: Client) -> dict[str, str]:
    """Gives each Session's shortest name for ssh."""
    identities, taken = keys.identities(client.sessions.ssh_keys()), own_hosts()
    names, blocks = {}, [_HEADER]
    for view in client.sessions.all():
        host = Host(server_of(client), view["name"])
        host.pin(view["host_key"])
        names[host.name] = host.alias
        blocks.append(host.block(identities))
        if host.name not in taken:
            names[host.name] = host.name
            blocks.append(host.block(identities, short=True))
    Home.from_environment().folder("ssh")
    write_private(our_config(), os.fsencode("\n".join(blocks)))
    return names


def install(client: Client) -> dict[str, str]:
    line = include.line_for(our_config())
    names = write_config(client)  # first, for a user who has to add the line by hand
    include.add(users_config(), line)
    return names


def remove() -> None:
    note_asked()
    our_config().unlink(missing_ok=True)
    include.remove(users_config(), include.line_for(our_config()))


def is_installed() -> bool:
    with contextlib.suppress(GridError, OSError):
        line = include.line_for(our_config())
        return our_config().exists() and include.is_in(users_config(), line)
    return False


def note_asked() -> None:
    (Home.from_environment().folder("ssh") / "asked").touch()


def was_asked() -> bool:
    return our_config().exists() or our_config().with_name("asked").exists()
