"""A shared server's settings. A flag wins over a variable, and that over a file."""

import dataclasses
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gridrun.spec.errors import ConfigError, InvalidInput
from gridrun.spec.people import ROLES
from gridrun.spec.units import parse_duration

PREFIX = "GRID_SERVER_"
# Carries them from `grid` to the server that takes its place. Arguments would show in `ps`.
HANDED_OVER = PREFIX + "SETTINGS"
SHORTEST_KEY = 32

_SWITCH = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}
_CHOICES = {
    "log_format": ("json", "text"),
    "log_level": ("debug", "info", "warning", "error"),
    "oidc_role": ROLES[1:],
}
_PATHS = ("data_dir", "tls_cert", "tls_key")


def _setting(default: object, metavar: str, help: str, *, secret: bool = False) -> Any:
    """A secret one can also be read from the file that NAME_file names."""
    facts = {"metavar": metavar, "help": help, "secret": secret}
    return dataclasses.field(default=default, repr=not secret, metadata=facts)


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: str = _setting("127.0.0.1", "ADDRESS", "Where to listen.")
    port: int = _setting(8470, "PORT", "The port; 0 takes a free one.")
    url: str = _setting("", "URL", "The address at which people and clusters reach it.")
    database: str = _setting(
        "", "URL", "postgresql://... Without it, SQLite in data_dir.", secret=True
    )
    store: str = _setting("", "URL", "s3://, gs://, az:// or a folder. Without it, in data_dir.")
    signed_urls: bool = _setting(True, "on|off", "Let clients read the bucket directly.")
    data_dir: str = _setting("", "PATH", "For logs and the secret key. Else GRID_HOME/shared.")
    tls_cert: str = _setting("", "FILE", "Serve HTTPS with this certificate chain.")
    tls_key: str = _setting("", "FILE", "Its private key.")
    trusted_proxies: str = _setting("", "LIST", "Addresses whose X-Forwarded-For is believed.")
    secret_key: str = _setting(
        "", "KEY", "Encrypts secrets. Without it, one is made in data_dir.", secret=True
    )
    new_secret_key: bool = _setting(False, "on|off", "Start although the secret key was lost.")
    admin_key: str = _setting(
        "", "KEY", "The first admin's key, in place of a new one.", secret=True
    )
    new_admin_key: bool = _setting(False, "on|off", "Print a new key for the first operator.")
    agent_image: str = _setting("", "IMAGE", "The agent image for new clusters that name none.")
    session_domain: str = _setting("", "NAME", "Sessions are hosts under it. Else under url's.")
    log_format: str = _setting("json", "json|text", "How log lines are written.")
    log_level: str = _setting("info", "LEVEL", "debug, info, warning or error.")
    metrics_key: str = _setting("", "KEY", "Opens /metrics, and nothing else.", secret=True)
    oidc_issuer: str = _setting("", "URL", "An OpenID Connect provider, for single sign-on.")
    oidc_client_id: str = _setting("", "ID", "This server's id there.")
    oidc_client_secret: str = _setting("", "SECRET", "Its secret there.", secret=True)
    oidc_team: str = _setting("", "NAME", "The team that unknown people join. Else none may.")
    oidc_domains: str = _setting("", "LIST", "The email domains that may join it; * is any.")
    oidc_role: str = _setting("member", "ROLE", "Their role: member or viewer.")
    oidc_key_life: str = _setting("30d", "TIME", "How long a sign-on lasts.")

    def check(self) -> None:
        if not re.fullmatch(r"([A-Za-z0-9-]{1,63}(\.[A-Za-z0-9-]{1,63})*)?", self.session_domain):
            raise InvalidInput("session_domain is no host name. Write it like lab.example.org.")
        if not 0 <= self.port < 2**16:
            raise InvalidInput(f"The port is {self.port}. Give one from 0 to 65535.")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InvalidInput(f"{name} is {value!r}. Give {' or '.join(choices)}.")
        for name in ("url", "oidc_issuer"):
            if (value := getattr(self, name)) and not is_web_address(value):
                raise InvalidInput(f"{name} is no web address. Write it like https://HOST[:PORT].")
        for name in ("admin_key", "metrics_key"):
            if (key := getattr(self, name)) and not re.fullmatch(f"[!-~]{{{SHORTEST_KEY},}}", key):
                raise InvalidInput(
                    f"{name} needs {SHORTEST_KEY} or more ASCII characters, no space."
                )
        if any(len(key) < SHORTEST_KEY for key in self.secret_key.split()):
            raise InvalidInput("secret_key is too short. Make one with `openssl rand -hex 32`.")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InvalidInput("tls_cert and tls_key belong together. Give both or neither.")
        if self.oidc_issuer and not (self.oidc_client_id and self.url):
            raise InvalidInput("oidc_issuer needs oidc_client_id and url. Give those too.")
        if bool(self.oidc_team) != bool(self.oidc_domains):
            raise InvalidInput(
                "oidc_team and oidc_domains say who may join. Give both or neither; "
                "the domain * lets in everybody whom the provider knows."
            )
        if not parse_duration(self.oidc_key_life, "oidc_key_life"):
            raise InvalidInput("oidc_key_life is 0. Give a time such as 30d.")


FIELDS = {field.name: field for field in dataclasses.fields(ServerSettings)}
FROM_FILES = {f"{name}_file": name for name, field in FIELDS.items() if field.metadata["secret"]}


def read_settings(
    flags: Mapping[str, str | None], variables: Mapping[str, str], file: Path | None
) -> ServerSettings:
    names = (*FIELDS, *FROM_FILES)
    if file is None and (named := variables.get(PREFIX + "CONFIG")):
        file = Path(named)
    values: dict[str, Any] = _read_file(file) if file else {}
    for source, label in (
        ({name: variables.get(PREFIX + name.upper()) for name in names}, _as_variable),
        (flags, "--{}".format),
    ):
        for name, text in source.items():
            if text:
                values.update(_value(name, text, label(name), Path()))
    settings = ServerSettings(**values)
    settings.check()
    return dataclasses.replace(settings, url=settings.url.rstrip("/"))


def _read_file(path: Path) -> dict[str, Any]:
    from difflib import get_close_matches

    from gridrun.spec.config import document, located, readers

    values: dict[str, Any] = {}
    try:
        root = document.read_document(path)
        if document.is_null(root):
            return values
        if not isinstance(root, document.Mapping):
            raise readers.wrong(root, "the file", "keys with values, like `port: 8470`")
        for key, node in root.entries:
            name = key.text.replace("-", "_")
            if name not in FIELDS and name not in FROM_FILES:
                nearest = get_close_matches(name.lower(), [*FIELDS, *FROM_FILES], 1, 0)[0]
                unknown = f"the key {key.text[:60]!r} is unknown. The nearest known key is"
                raise document.Fault(key.line, f"{unknown} {nearest}.")
            between = " " if name == "secret_key" else ","
            if not document.is_null(node) and (text := between.join(readers.texts(node, name))):
                try:
                    values.update(_value(name, text, name, path.parent))
                except (InvalidInput, ConfigError) as error:
                    raise document.Fault(key.line, str(error)) from None
    except document.Fault as fault:
        raise ConfigError(located(path, fault.line, fault.message)) from None
    return values


def _value(name: str, text: str, label: str, folder: Path) -> dict[str, object]:
    """A relative path starts at `folder`."""
    if name in FROM_FILES:
        try:
            content = (folder / Path(text).expanduser()).read_text("utf-8-sig").strip()
        except (OSError, ValueError, RuntimeError) as error:
            why = getattr(error, "strerror", "it is not text")
            raise ConfigError(f"Cannot read {text}, which {label} names: {why}.") from error
        if not content:
            raise ConfigError(f"{text}, which {label} names, is empty.")
        return {FROM_FILES[name]: content}
    text, kind = text.strip(), FIELDS[name].type
    if kind is bool:
        if text.lower() not in _SWITCH:
            raise InvalidInput(f"{label} is {text[:60]!r}. Give on or off.")
        return {name: _SWITCH[text.lower()]}
    if kind is int:
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise InvalidInput(f"{label} is {text[:60]!r}. Give a whole number.")
        return {name: int(text)}
    if name == "store":
        text = text.removeprefix("file://")
    if name in _PATHS or (name == "store" and "://" not in text):
        text = str((folder / os.path.expanduser(text)).absolute())
    return {name: text.lower() if name in _CHOICES else text}


def _as_variable(name: str) -> str:
    return PREFIX + name.upper()


def is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        is_plain = not (url.username or url.query or url.fragment) and url.port != 0
    except ValueError:
        return False
    is_text = bool(re.fullmatch("[!-~]+", text))
    return url.scheme in ("http", "https") and bool(url.hostname) and is_plain and is_text
