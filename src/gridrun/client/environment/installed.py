"""What a Python has installed, read from folder names. importlib.metadata is 20 times slower."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True)
class Distribution:
    name: str  # normalised
    version: str
    location: str  # its .dist-info or .egg-info

    def origin(self) -> dict[str, Any]:
        """Its direct_url.json, which is empty for a package that came from an index."""
        try:
            with open(f"{self.location}/direct_url.json", "rb") as file:
                origin = json.load(file)
        except (OSError, ValueError):
            return {}
        return origin if isinstance(origin, dict) else {}

    def editable_folder(self) -> Path | None:
        """The project that it is an editable install of."""
        origin = self.origin()
        if origin.get("dir_info", {}).get("editable"):
            return Path(unquote(urlsplit(origin.get("url", "")).path)).resolve()
        holder = os.path.dirname(self.location)
        if self.location.endswith(".egg-info") and not holder.endswith("-packages"):
            # `setup.py develop` leaves its metadata in the project, or in its src folder.
            for folder in (Path(holder), Path(holder).parent):
                if (folder / "setup.py").exists() or (folder / "pyproject.toml").exists():
                    return folder.resolve()
        return None

    def requires(self) -> list[str]:
        from importlib.metadata import PathDistribution

        return PathDistribution(Path(self.location)).requires or []


def read_installed(path: Iterable[str]) -> dict[str, Distribution]:
    """The distributions on an import path, by name. The first of a name wins, as at import."""
    found: dict[str, Distribution] = {}
    for folder in path:
        try:
            entries = sorted(os.listdir(folder))
        except OSError:
            continue
        if folder.endswith(".egg") and "EGG-INFO" in entries:
            described = [_describe(os.path.basename(folder), f"{folder}/EGG-INFO")]
        else:
            described = [
                _describe(entry, f"{folder}/{entry}")
                for entry in entries
                # pip leaves "~umpy-1.0.dist-info" behind when an uninstall is cut short.
                if entry.endswith((".dist-info", ".egg-info")) and not entry.startswith("~")
            ]
        for distribution in described:
            if distribution.version:
                found.setdefault(distribution.name, distribution)
    return found


def versions(installed: dict[str, Distribution]) -> dict[str, str]:
    return {name: installed[name].version for name in sorted(installed)}


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _describe(entry: str, location: str) -> Distribution:
    name, _, rest = entry.rpartition(".")[0].partition("-")
    version = rest.partition("-")[0]
    if not version[:1].isdigit() or "_" in version:
        headers = _read_headers(location)
        name, version = headers.get("Name", name), headers.get("Version", "")
    return Distribution(normalise(name), version, location)


def _read_headers(location: str) -> dict[str, str]:
    for path in (f"{location}/METADATA", f"{location}/PKG-INFO", location):
        try:
            with open(path, encoding="utf-8", errors="replace") as file:
                head = file.read(4096).partition("\n\n")[0]
        except OSError:
            continue
        return dict(re.findall(r"^(Name|Version): *(\S+)", head, re.MULTILINE))
    return {}
