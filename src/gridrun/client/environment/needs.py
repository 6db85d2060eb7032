"""What a dependency file asks for, whatever its format."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gridrun.client.environment.installed import normalise
from gridrun.spec.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Need:
    """One Python package: from an index, a URL or a local path."""

    text: str  # for an installer; ${VARIABLES} in it are left as typed, since plans are stored
    place: str  # file and line
    name: str | None = None  # normalised; a bare path or URL has none
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    marker: Marker | None = None
    url: str | None = None
    path: Path | None = None
    editable: bool = False
    hashes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ("-e " if self.editable else "") + without_credentials(self.text)


@dataclass(frozen=True)
class CondaNeed:
    text: str
    name: str
    version: str  # in conda's syntax; empty for any
    build: str


@dataclass(kw_only=True)
class Dependencies:
    installer: str = "pip"
    needs: list[Need] = field(default_factory=list)
    constraints: list[Need] = field(default_factory=list)
    options: list[tuple[str, str | Path]] = field(default_factory=list)  # pip's, by long name
    requires_python: SpecifierSet | None = None
    also_install: list[Need] = field(default_factory=list)  # in a build, but no reason for one

    conda_needs: list[CondaNeed] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)

    files: dict[str, str] = field(default_factory=dict)  # for the installer to read itself
    uses_code: bool = False


def named_need(text: str, place: str, typed: str | None = None) -> Need:
    """Parse a standard requirement. `typed` is its text before variables were expanded."""
    typed = typed or text
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        if re.match(r"[\w.-]+\s*=\s*\d", text):
            advice = "Pin a version with `==`."
        else:
            advice = "Write it as NAME, NAME>=VERSION or NAME @ URL, one a line."
        excerpt = without_credentials(typed)[:80]
        raise ConfigError(f"{place}: {excerpt!r} is not a requirement. {advice}") from None
    return Need(
        text=typed,
        place=place,
        name=normalise(requirement.name),
        specifier=requirement.specifier,
        extras=frozenset(requirement.extras),
        marker=requirement.marker,
        url=requirement.url,
    )


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)
