"""The YAML file behind `--config`."""

from pathlib import Path

from gridrun.spec.errors import ConfigError
from gridrun.spec.options import RunOptions

__all__ = ["load_config"]


def load_config(path: Path) -> tuple[RunOptions, list[str]]:
    """The options that a file sets, and warnings about keys that have no effect.

    Raises ConfigError, which names the file and, where there is one, the line.
    """
    # PyYAML loads only when there is a file to read.
    from gridrun.spec.config.document import Fault, read_document
    from gridrun.spec.config.keys import read_options

    try:
        options, warnings = read_options(read_document(path))
    except Fault as fault:
        raise ConfigError(located(path, fault.line, fault.message)) from None
    return options, [located(path, line, message) for line, message in warnings]


def located(path: Path, line: int | None, message: str) -> str:
    return f"{path}: {message}" if line is None else f"{path}, line {line}: {message}"
