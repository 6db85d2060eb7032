"""Sessions that the real `grid` command makes. `grid` is a Grid, or a shared server's Person."""

import contextlib
import json

from tests.support.grid import eventually


def create_session(grid, name, *flags, **options):
    """Gives its JSON, once it runs. It takes a tenth of a CPU, unless `flags` size it."""
    size = () if {"--cpus", "--instance_type"} & set(flags) else ("--cpus", "0.1")
    command = ("session", "create", "--wait", "--name", name, *size, *flags)
    done = grid("-o", "json", *command, status=None, **options)
    assert done.returncode == 0, done.stderr + session_log(grid, name)
    return json.loads(done.stdout)


@contextlib.contextmanager
def running_session(grid, name, *flags, **options):
    """As `create_session`, and deletes it afterwards."""
    try:
        yield create_session(grid, name, *flags, **options)
    finally:
        grid("session", "delete", name, status=None)


def session_view(grid, name):
    """Its JSON, with a fresh `jupyter_url`."""
    (view,) = (one for one in grid.json("session") if one["name"] == name)
    return view


def await_state(grid, name, state, seconds=90):
    def probe():
        view = session_view(grid, name)
        return view if (view["state"], view["changing"]) == (state, None) else None

    return eventually(probe, f"{name} being {state}", seconds)


def session_log(grid, name):
    return grid("session", "logs", name, status=None).stdout


def inside(grid, name, script, **options):
    """What a shell script prints in the Session. It stops at its first error."""
    return grid("session", "exec", name, "--", "sh", "-ec", script, **options).stdout
