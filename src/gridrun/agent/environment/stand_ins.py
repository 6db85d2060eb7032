"""Tell uv what the base Python has.

uv looks only in an environment's own folder, so it would fetch again each package that an overlay
sees through a .pth file. While it runs, that folder gets a record for each, which lists no files.
uv keeps those that fit, and "uninstalls" the record of one that it must replace.
"""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from gridrun.client.environment.installed import Distribution, normalise, read_installed
from gridrun.client.environment.satisfaction import allows

_INSTALLER = "gridrun-stand-in"


@contextmanager
def stand_ins(site: Path, base: Mapping[str, Distribution]) -> Iterator[None]:
    own = read_installed([str(site)])  # from an earlier action
    records = [_write(site, one, base) for name, one in base.items() if name not in own]
    try:
        yield
    finally:
        for record in filter(None, records):
            # The real package may have taken its name: the same version, from another source.
            mark = record / "INSTALLER"
            if mark.exists() and mark.read_text() == _INSTALLER:
                shutil.rmtree(record)


def _write(site: Path, one: Distribution, base: Mapping[str, Distribution]) -> Path | None:
    real = PathDistribution(Path(one.location))
    try:
        version = Version(one.version)
        headers = [
            ("Metadata-Version", "2.1"),
            ("Name", one.name),
            ("Version", str(version)),
            *(("Provides-Extra", extra) for extra in real.metadata.get_all("Provides-Extra", [])),
            *(("Requires-Dist", line) for line in real.requires or () if _counts(line, base)),
        ]
        entry_points = real.read_text("entry_points.txt") or ""
    except (InvalidVersion, OSError, TypeError, UnicodeDecodeError):
        return None  # uv would stop at a record that it cannot read
    record = site / f"{one.name.replace('-', '_')}-{version}.dist-info"
    files = {
        "METADATA": "".join(f"{key}: {value}\n" for key, value in headers),
        "INSTALLER": _INSTALLER,
        "entry_points.txt": entry_points,  # for a package that is built without isolation
    }
    if not (origin := one.origin()).get("url", "file:").startswith("file:"):
        files["direct_url.json"] = json.dumps(origin)
    files["RECORD"] = "".join(f"{record.name}/{name},,\n" for name in (*files, "RECORD"))
    record.mkdir()
    for name, text in files.items():
        (record / name).write_text(text, encoding="utf-8")
    return record


def _counts(line: str, base: Mapping[str, Distribution]) -> bool:
    """Images often break a package's own pins on purpose. That is no reason to replace it."""
    try:
        wanted = Requirement(line)
    except InvalidRequirement:
        return False
    if wanted.url:
        return False
    found = base.get(normalise(wanted.name))
    return "extra" in str(wanted.marker) or bool(found and allows(wanted.specifier, found.version))
