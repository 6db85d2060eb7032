"""Carry the user's pip configuration over to uv, which reads none of it."""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

_UV_NAMES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "constraint": "UV_CONSTRAINT",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}
_SOURCES = ("UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")


@dataclass(frozen=True)
class IndexSettings:
    variables: dict[str, str]  # for uv; they may hold passwords, which arguments would show
    no_index: bool

    def fingerprint(self) -> list[str]:
        """Where packages come from, less credentials, which change without changing that."""
        sources = [self.variables.get(name, "") for name in (*_SOURCES, "UV_CONSTRAINT")]
        return [re.sub(r"//[^/@\s]+@", "//", each) for each in (*sources, str(self.no_index))]


def index_settings(variables: Mapping[str, str], python: str | None) -> IndexSettings:
    """What pip would use with these variables. uv's own variables win over it."""
    pip = _pip_settings(variables, python)
    uv = {new: " ".join(pip[old].split()) for old, new in _UV_NAMES.items() if pip.get(old)}
    # pip passes over a folder that is not there, and uv fails.
    links = map(os.path.expanduser, pip.get("find-links", "").split())
    if present := [link for link in links if "://" in link or os.path.exists(link)]:
        uv["UV_FIND_LINKS"] = ",".join(present)
    if seconds := re.match(r"\d+", pip.get("timeout") or pip.get("default-timeout", "")):
        uv["UV_HTTP_TIMEOUT"] = seconds[0]
    if "UV_DEFAULT_INDEX" in variables:
        uv.pop("UV_INDEX_URL", None)
    uv |= {name: variables[name] for name in (*uv, *_SOURCES) if variables.get(name)}
    return IndexSettings(uv, pip.get("no-index", "").lower() in ("1", "true", "yes", "on"))


def _pip_settings(variables: Mapping[str, str], python: str | None) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in _config_files(variables, python):
        with suppress(configparser.Error, UnicodeDecodeError):
            parser.read(path, encoding="utf-8-sig")
    sections = [name for name in ("global", "install") if parser.has_section(name)]
    pairs = [pair for section in sections for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in variables.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def _config_files(variables: Mapping[str, str], python: str | None) -> Iterator[str]:
    """In pip's order: a later file wins."""
    named = variables.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    for folder in (variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep):
        yield f"{folder}/pip/pip.conf"
    yield "/etc/pip.conf"
    if sys.platform == "darwin":
        yield "/Library/Application Support/pip/pip.conf"
    if not (named and os.path.exists(named)):
        home = variables.get("HOME") or os.path.expanduser("~")
        yield f"{home}/.pip/pip.conf"
        yield f"{variables.get('XDG_CONFIG_HOME') or f'{home}/.config'}/pip/pip.conf"
        if sys.platform == "darwin":
            yield f"{home}/Library/Application Support/pip/pip.conf"
    if python:
        yield os.path.join(os.path.dirname(os.path.dirname(python)), "pip.conf")
    if named:
        yield named
