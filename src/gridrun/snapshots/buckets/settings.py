"""The providers' own ways to write settings down."""

import configparser
from collections.abc import Mapping
from pathlib import Path

from gridrun.spec.errors import ConfigError


def first_set(variables: Mapping[str, str], *names: str) -> str | None:
    return next((variables[name] for name in names if variables.get(name)), None)


def settings_file(variables: Mapping[str, str], variable: str, in_home: str) -> Path | None:
    """The file that `variable` names, or else the usual one, if `variables` has a HOME."""
    home = variables.get("HOME")
    named = variables.get(variable) or f"~/{in_home}"
    if named.startswith("~/"):
        return Path(home, named[2:]) if home else None
    return Path(named)


def aws_profile_name(variables: Mapping[str, str]) -> str:
    return first_set(variables, "AWS_PROFILE", "AWS_DEFAULT_PROFILE") or "default"


def aws_profile(variables: Mapping[str, str]) -> dict[str, str] | None:
    """The chosen profile from both of AWS's files, or None if neither has it."""
    name = aws_profile_name(variables)
    config = _sections(settings_file(variables, "AWS_CONFIG_FILE", ".aws/config"))
    keys = _sections(settings_file(variables, "AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"))
    found = [
        config.get("default") if name == "default" else None,
        config.get(f"profile {name}"),
        keys.get(name),
    ]
    if all(section is None for section in found):
        return None
    return {key: value for section in found for key, value in (section or {}).items()}


def azure_connection(variables: Mapping[str, str]) -> dict[str, str]:
    """The fields of the connection string, by their names in lower case."""
    text = variables.get("AZURE_STORAGE_CONNECTION_STRING", "")
    fields = [field.strip().partition("=") for field in text.split(";") if field.strip()]
    if not all(equals for _, equals, _ in fields):
        raise ConfigError(
            "AZURE_STORAGE_CONNECTION_STRING is malformed. "
            "Write it as AccountName=NAME;AccountKey=KEY, in quotes."
        )
    return {name.lower(): value for name, _, value in fields}


def _sections(path: Path | None) -> dict[str, dict[str, str]]:
    if path is None:
        return {}
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig", errors="replace"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except configparser.Error as error:
        # The parser's own message quotes the line, which may hold a secret.
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
        raise ConfigError(f"{path}, line {line}: expected [PROFILE] or NAME = VALUE.") from None
    return {name: dict(parser[name]) for name in parser.sections()}
