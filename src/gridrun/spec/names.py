"""The names that users give, and the ids that they never see."""

import os
import re

from gridrun.spec.errors import InvalidInput

MAX_NAME_LENGTH = 63

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9._-]*")
_EXPERIMENT = re.compile(r"(.*)-exp([0-9]+)")
_ID = re.compile(r"[0-9a-f]{24}")

# A script with such a name says less about the work than its folder does.
_GENERIC_STEMS = frozenset({"main", "__main__", "run", "script", "train", "trainer", "training"})


def check_name(name: str, noun: str) -> str:
    if len(name) > MAX_NAME_LENGTH or not _NAME.fullmatch(name):
        raise InvalidInput(
            f"{name[:80]!r} cannot name a {noun}. Start with a letter, and use at most "
            f"{MAX_NAME_LENGTH} letters, digits, dots, dashes and underscores."
        )
    if _EXPERIMENT.fullmatch(name):
        raise InvalidInput(
            f"{name!r} cannot name a {noun}, because names that end in -expN are Experiments'. "
            "Choose another ending."
        )
    return name


def name_stem(script_stem: str, folder: str) -> str:
    """What an unnamed Run is called, before its number."""
    generic = script_stem.lower() in _GENERIC_STEMS
    for word in (folder, script_stem) if generic else (script_stem, folder):
        stem = re.sub(r"[^a-z0-9_]+", "-", word.lower()).lstrip("0123456789_-")[:40].rstrip("-")
        if stem and not _EXPERIMENT.fullmatch(stem):
            return stem
    return "run"


def owner_in(typed: str) -> str:
    """The `OWNER:` of a name as typed. Without it, a related name would be the user's own."""
    return "".join(typed.rpartition(":")[:2])


def experiment_name(run: str, index: int) -> str:
    return f"{run}-exp{index}"


def split_experiment_name(name: str) -> tuple[str, int] | None:
    """The Run and the index in `RUN-expN`, or None if this is no Experiment's name."""
    match = _EXPERIMENT.fullmatch(name)
    return (match[1], int(match[2])) if match and len(match[2]) <= 9 else None


# Before the name of the Run that stands for a Session. No name of a user's starts with it.
SESSION_MARK = "~"


def new_id() -> str:
    return os.urandom(12).hex()


def check_id(text: str) -> str:
    """Ids come from clients and become file names, so nothing else passes."""
    if not _ID.fullmatch(text):
        raise InvalidInput(f"{text[:80]!r} is not an id.")
    return text
