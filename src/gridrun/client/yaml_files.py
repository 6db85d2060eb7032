"""YAML that holds plain data, such as Kubernetes' own."""

import json
from pathlib import Path
from typing import Any

import yaml

from gridrun.spec.config import located
from gridrun.spec.errors import ConfigError


def read_yaml(path: Path) -> Any:
    try:
        return parse_yaml(path.read_bytes(), path)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error


def parse_yaml(data: bytes, path: Path) -> Any:
    """What JSON could hold. No error quotes the text, which may hold a key."""
    try:
        return json.loads(json.dumps(yaml.safe_load(data), default=str, allow_nan=False))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise ConfigError(located(path, line, f"this is not YAML: {error.problem}.")) from None
    except (yaml.YAMLError, ValueError, TypeError, RecursionError):
        raise ConfigError(f"{path} is not YAML of plain values, in UTF-8.") from None
