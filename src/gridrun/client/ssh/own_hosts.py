"""Which names mean another machine to the user's ssh already."""

import contextlib
import fnmatch
import glob
import itertools
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

_SYSTEM = Path("/etc/ssh/ssh_config")
_LINE = re.compile(r"\s*(host|match|include)[\s=]+(.*)", re.IGNORECASE)


class OwnHosts:
    """By `config`, the system's, what they include but for `ours`, and known_hosts."""

    def __init__(self, config: Path, ours: Path) -> None:
        self._known = config.with_name("known_hosts")
        seen = {os.path.realpath(ours)}
        self._lists = [
            patterns
            for file in (config, _SYSTEM)
            for patterns in _pattern_lists(file, file.parent, seen)
        ]

    def __contains__(self, name: str) -> bool:
        name = name.lower()
        if "." in name or name == "localhost":  # as a Session called github.com would
            return True
        return any(_singles_out(patterns, name) for patterns in self._lists) or self._visited(name)

    def _visited(self, name: str) -> bool:
        with contextlib.suppress(OSError):
            if self._known.exists():  # its names may be hashed
                search = ["ssh-keygen", "-F", name, "-f", str(self._known)]
                return subprocess.run(search, capture_output=True).returncode == 0
        return False


def _singles_out(patterns: list[str], name: str) -> bool:
    """`Host *` holds settings for all, and is no host."""
    fitting = [one for one in patterns if fnmatch.fnmatchcase(name, one.lower().lstrip("!"))]
    return any(one.strip("*") for one in fitting) and not any(one[0] == "!" for one in fitting)


def _pattern_lists(file: Path, base: Path, seen: set[str]) -> Iterator[list[str]]:
    if (real := os.path.realpath(file)) in seen or not os.path.isfile(real):
        return
    seen.add(real)
    try:
        text = os.fsdecode(file.read_bytes())
    except OSError:
        return
    for found in filter(None, map(_LINE.match, text.splitlines())):
        keyword, words = found[1].lower(), _words(found[2])
        if keyword == "host":
            yield words
        elif keyword == "match":
            for test, patterns in itertools.pairwise(words):
                if test.lower() in ("host", "originalhost"):
                    yield patterns.split(",")
        else:
            for word in words:
                path = os.path.expanduser(os.path.expandvars(word))
                for included in sorted(glob.glob(path, root_dir=base)):
                    yield from _pattern_lists(base / included, base, seen)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(re.sub(r"(^|\s)#.*", "", text))
    except ValueError:
        return text.split()
