"""Decide whether the caller's Python already has what a dependency file asks for."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from gridrun.client.environment.installed import Distribution, normalise
from gridrun.client.environment.interpreter import Interpreter
from gridrun.client.environment.needs import (
    CondaNeed,
    Dependencies,
    Need,
    named_need,
    without_credentials,
)
from gridrun.spec.errors import ConfigError


def unmet(
    wanted: Dependencies, python: Interpreter, installed: dict[str, Distribution]
) -> list[str]:
    """A phrase for each thing that is lacking, such as "numpy>=2 (1.26.4 is installed)"."""
    return list(dict.fromkeys(_Check(python, installed).everything(wanted)))


def allows(specifier: SpecifierSet, version: str) -> bool:
    try:
        return not specifier or specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def applies(need: Need, python: Interpreter, extra: str = "") -> bool:
    try:
        return need.marker is None or need.marker.evaluate(python.markers | {"extra": extra})
    except (ValueError, KeyError):  # It compares things that have no order; the installer decides.
        return True


class _Check:
    def __init__(self, python: Interpreter, installed: dict[str, Distribution]) -> None:
        self._python = python
        self._installed = installed
        self._followed: set[tuple[str, str]] = set()

    def everything(self, wanted: Dependencies) -> Iterator[str]:
        if wanted.requires_python and not allows(wanted.requires_python, self._python.version):
            yield f"Python {wanted.requires_python} (yours is {self._python.version})"
        for conda_need in wanted.conda_needs:
            yield from self._conda_need(conda_need)
        for need in wanted.needs:
            if applies(need, self._python):
                yield from self._need(need, str(need))
        for need in wanted.constraints:
            if need.name in self._installed and applies(need, self._python):
                yield from self._need(need, f"the constraint {need}")
        for name, value in wanted.options:
            if name in ("--requirement", "--constraint"):
                yield f"{without_credentials(str(value))} (only a build fetches it)"

    def _need(self, need: Need, label: str) -> Iterator[str]:
        found = self._installed.get(need.name) if need.name else self._by_origin(need)
        if found is None:
            is_project = need.path and need.path.is_dir()
            yield f"{label} (not installed{' as editable' if is_project else ''})"
        elif not allows(need.specifier, found.version):
            yield f"{label} ({found.version} is installed)"
        elif not _has_origin(found, need):
            yield f"{label} (installed from elsewhere)"
        else:
            for extra in sorted(need.extras):
                yield from self._requirements_of(found, normalise(extra), label)
            if need.path:  # People often install their own project with --no-deps.
                yield from self._requirements_of(found, "", label)

    def _requirements_of(self, found: Distribution, extra: str, label: str) -> Iterator[str]:
        if (found.name, extra) in self._followed:
            return
        self._followed.add((found.name, extra))
        for line in found.requires():
            if extra and "extra" not in line:
                continue
            try:
                need = named_need(line, found.name)
            except ConfigError:
                continue  # Old packages hold requirements that today's grammar refuses.
            if applies(need, self._python, extra):
                yield from self._need(need, f"{str(need).partition(';')[0].strip()} for {label}")

    def _by_origin(self, need: Need) -> Distribution | None:
        return next((each for each in self._installed.values() if _has_origin(each, need)), None)

    def _conda_need(self, need: CondaNeed) -> Iterator[str]:
        version, build = self._conda_packages.get(need.name, ("", ""))
        if not version and need.name == "python":
            version = self._python.version
        elif not version:
            name = "torch" if need.name == "pytorch" else normalise(need.name)
            version = self._installed[name].version if name in self._installed else ""
        if not version:
            if need.name != "pip":  # It is listed for the sake of the pip section.
                yield f"{need.text} (not installed)"
        elif not _conda_allows(need.version, version):
            yield f"{need.text} ({version} is installed)"
        elif need.build and not fnmatchcase(build, need.build):
            yield f"{need.text} (another build is installed)"

    @cached_property
    def _conda_packages(self) -> dict[str, tuple[str, str]]:
        """Version and build by name, if the caller's Python is in a conda environment."""
        records = Path(self._python.prefix, "conda-meta").glob("*-*-*.json")
        parts = (record.stem.rsplit("-", 2) for record in records)
        return {name: (version, build) for name, version, build in parts}


def _has_origin(found: Distribution, need: Need) -> bool:
    if need.path is not None:
        if os.path.isdir(need.path):  # An installed copy of a folder may be out of date.
            return found.editable_folder() == need.path
        source = unquote(urlsplit(found.origin().get("url", "")).path)
        return bool(need.specifier) or os.path.realpath(source) == str(need.path)
    if need.url is None:
        return True
    origin = found.origin()
    source, wanted = _plain(origin.get("url", "")), _plain(need.url)
    if vcs := origin.get("vcs_info"):
        asked = vcs.get("requested_revision")
        address, _, revision = wanted.rpartition("@") if "@" in wanted else (wanted, "", None)
        is_commit = len(revision or "") >= 7 and vcs.get("commit_id", "").startswith(revision)
        return _plain(address) == source and (revision == asked or is_commit)
    return source == wanted


def _plain(url: str) -> str:
    url = re.sub(r"^\w+\+", "", without_credentials(url).partition("#")[0])
    return unquote(url).rstrip("/").removesuffix(".git")


def _conda_allows(wanted: str, version: str) -> bool:
    """In conda, `=1.2` and `1.2*` mean 1.2.*, a comma means and, and a bar means or."""
    return any(
        all(_conda_clause_allows(clause, version) for clause in choice.split(","))
        for choice in wanted.split("|")
    )


def _conda_clause_allows(clause: str, version: str) -> bool:
    number = clause.lstrip("<>=!~")
    sign, stem = clause.removesuffix(number), number.rstrip(".*")
    if not stem:
        return True
    if sign in ("", "=", "==") and version == stem:
        return True
    if sign == "=" or (sign in ("", "==") and number != stem):
        return version.startswith(f"{stem}.")
    try:
        return allows(SpecifierSet((sign or "==") + (number if sign == "!=" else stem)), version)
    except InvalidSpecifier:
        return False
