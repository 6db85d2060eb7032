"""Pin a requirements file to the versions in the caller's Python."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gridrun.client.environment.discovery import folders_up_to, format_of
from gridrun.client.environment.installed import Distribution, normalise, read_installed
from gridrun.client.environment.interpreter import Interpreter, find_python
from gridrun.client.environment.text import read_exactly, shown
from gridrun.spec.errors import InvalidInput, Refused

_NAME_AND_VERSIONS = re.compile(
    r"(?P<head>\s*(?P<name>[\w.-]+)(?:\s*\[[^\]]*\])?)"
    r"(?P<versions>(?:\s*[(,]?\s*[<>=!~]+\s*[\w.*+!-]+)*(?:\s*\)|,)?)"
)


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    was: str = ""  # the versions that the file allowed, such as ">=1.2"


@dataclass(frozen=True, kw_only=True)
class SyncResult:
    path: Path
    created: bool
    changed: tuple[Pin, ...]
    added: tuple[Pin, ...]
    notes: tuple[str, ...]  # a sentence for each thing that could not be pinned


def sync_env(
    folder: Path, *, dependency_file: str | None, variables: Mapping[str, str]
) -> SyncResult:
    """Pin what the file lists, and add what the project imports. All else in it stays as it is.

    The file is `dependency_file`, else the nearest requirements.txt from `folder` up to the git
    root, else a new one in `folder`. Files that it includes are read but not changed.
    """
    from gridrun.client.environment.dependencies import read_dependencies
    from gridrun.client.environment.imports import imported_packages
    from gridrun.client.environment.needs import Dependencies
    from gridrun.client.environment.requirements_file import split_lines

    folder = folder.resolve()
    path = _choose_file(folder, dependency_file)
    python = find_python(folder, variables)
    if python is None:
        raise Refused("There is no Python on PATH to take versions from. Activate an environment.")
    installed = read_installed(python.path)

    created = not os.path.exists(path)
    listed = Dependencies() if created else read_dependencies(path, (folder,), variables)
    before, encoding = ("", "utf-8") if created else read_exactly(path)
    mark = "\ufeff" if before.startswith("\ufeff") else ""
    lines = split_lines(before.removeprefix(mark))
    changed, notes = _pin_lines(lines, python, installed)

    project = path.parent if folder.is_relative_to(path.parent) else folder
    imported, unknown = imported_packages(project, installed)
    notes += [f"{module} is imported but not installed." for module in sorted(unknown)]
    added = []
    for name in sorted(imported - {need.name for need in listed.needs}):
        source = installed[name].editable_folder()
        if source and (source.is_relative_to(project) or project.is_relative_to(source)):
            continue
        if source or "vcs_info" in installed[name].origin():
            if not any(need.name is None for need in listed.needs):
                notes.append(f"{name} was not installed from an index, so add its address by hand.")
        elif any(need.hashes for need in listed.needs):
            notes.append(f"{name} is imported but not listed, and the file needs its hashes.")
        else:
            added.append(Pin(name, _public(installed[name].version)))

    ending = next((end for line in lines if (end := line[len(line.rstrip("\r\n")) :])), "\n")
    if added and lines and not lines[-1].endswith(("\r", "\n")):
        lines.append(ending)
    lines += (f"{pin.name}=={pin.version}{ending}" for pin in added)
    if created or changed or added:
        _replace(path, (mark + "".join(lines)).encode(encoding, "surrogateescape"))
    return SyncResult(
        path=path, created=created, changed=tuple(changed), added=tuple(added), notes=tuple(notes)
    )


def _choose_file(folder: Path, typed: str | None) -> Path:
    if typed is None:
        root = next(
            (each for each in (folder, *folder.parents) if (each / ".git").exists()), folder
        )
        choices = [each / "requirements.txt" for each in folders_up_to(folder, root)]
        return next((path for path in choices if path.is_file()), choices[0])
    path = Path(os.path.normpath(folder / os.path.expanduser(typed)))
    if typed.lower() == "none" or format_of(path) != "requirements":
        raise InvalidInput(f"{typed} is not a requirements file, so it cannot be pinned. Name one.")
    return path


def _pin_lines(
    lines: list[str], python: Interpreter, installed: dict[str, Distribution]
) -> tuple[list[Pin], list[str]]:
    """Edit `lines` in place. Return the changes, and notes on what was left."""
    from gridrun.client.environment.needs import named_need
    from gridrun.client.environment.requirements_file import entries
    from gridrun.client.environment.satisfaction import applies

    changed, notes = [], []
    for entry in list(entries(lines)):
        whole = _NAME_AND_VERSIONS.match(entry.text)
        if not whole or entry.text[0] in "-." or entry.text.endswith((".whl", ".tar.gz", ".zip")):
            continue
        rest, _, options = entry.text[whole.end() :].partition(" --")
        if rest.strip()[:1] not in ("", ";"):  # a URL, a path or a variable
            continue
        name, was = whole["name"], "".join(whole["versions"].split())
        if not applies(named_need(name + rest, name), python):
            continue
        if normalise(name) not in installed:
            notes.append(f"{name} is not installed, so it was left as it is.")
            continue
        version = installed[normalise(name)].version
        if was in (f"=={version}", f"=={_public(version)}"):
            continue
        line = lines[entry.first_line - 1]
        first = _NAME_AND_VERSIONS.match(line)
        if "hash" in options:
            notes.append(f"{name} was left as it is: its hashes would not fit {version}.")
        elif not first or first[0].strip() != whole[0]:
            notes.append(f"{name} was left as it is: its versions span several lines.")
        else:
            changed.append(pin := Pin(name, _public(version), was))
            lines[entry.first_line - 1] = f"{first['head']}=={pin.version}{line[first.end() :]}"
    return changed, notes


def _public(version: str) -> str:
    """`==2.4.0` accepts 2.4.0+cu121, and unlike `==2.4.0+cu121` it can be installed anywhere."""
    return version.partition("+")[0]


def _replace(path: Path, content: bytes) -> None:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        try:
            with open(draft, "wb") as file:
                if target.exists():
                    os.fchmod(file.fileno(), target.stat().st_mode & 0o7777)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Refused(
            f"Cannot write {shown(path)}: {error.strerror}. Check its folder and permissions."
        ) from None
