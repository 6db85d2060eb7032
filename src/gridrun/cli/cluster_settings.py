"""A cluster's settings as flags, and as a file to edit."""

import dataclasses
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from gridrun.client.remote import read_authority
from gridrun.spec.errors import InvalidInput
from gridrun.spec.kubernetes import KubernetesSettings

_FIELDS = {f.name: f for f in dataclasses.fields(KubernetesSettings) if f.metadata["metavar"]}


def as_flags(command: Callable[..., None]) -> Callable[..., None]:
    """A setting of several values takes one with each use of its flag, which is in the singular."""
    for name, field in reversed(_FIELDS.items()):
        metavar, words = field.metadata["metavar"], field.metadata["help"]
        if field.default and field.default is not dataclasses.MISSING:
            words += f" [default: {field.default}]"
        is_many = typing.get_origin(field.type) is not None and metavar != "FILE"
        flag = name.removesuffix("s") if is_many else name
        kind = field.type if field.type in (bool, int) else str
        command = click.option(
            f"--{flag}",
            name,
            metavar=metavar,
            type=kind,
            multiple=is_many,
            default=None,
            help=words,
        )(command)
    return command


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that these flags set. An empty value stands for the default, and gives None."""
    return {
        name: None if value in ("", ("",)) else _value(_FIELDS[name], value)
        for name, value in flags.items()
        if value not in (None, ())
    }


def edited(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """What the user changes in their editor."""
    import yaml

    from gridrun.client.yaml_files import parse_yaml

    defaults = dataclasses.asdict(KubernetesSettings())
    before = {key: settings.get(key, defaults[key]) for key in _FIELDS}
    text = f"# The cluster {name}. `grid edit cluster --help` explains each setting.\n"
    if (
        after := click.edit(text + yaml.safe_dump(before, sort_keys=False), extension=".yaml")
    ) is None:
        return {}
    if not isinstance(values := parse_yaml(after.encode(), Path(f"{name}.yaml")), dict):
        raise InvalidInput("The settings must stay keys with values. Nothing was changed.")
    return {key: values.get(key) for key in before | values if values.get(key) != before.get(key)}


def _value(field: dataclasses.Field[Any], value: Any) -> object:
    if field.metadata["metavar"] == "FILE":
        from gridrun.client.yaml_files import read_yaml

        if field.type is str:
            return read_authority(Path(value))
        if (content := read_yaml(Path(value))) is None:
            raise InvalidInput(f"{value} is empty. For the default, give --{field.name} ''.")
        return content
    if typing.get_origin(field.type) is not dict:
        return value
    if wrong := [text for text in value if "=" not in text[1:]]:
        raise InvalidInput(f"{wrong[0]!r} is not {field.metadata['metavar']}.")
    return dict(text.split("=", 1) for text in value)
