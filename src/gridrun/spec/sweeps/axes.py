"""Find the sweeps among a script's arguments, and name them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gridrun.spec.errors import InvalidInput
from gridrun.spec.sweeps.limits import MAX_SWEEPS
from gridrun.spec.sweeps.syntax import Lookalike, is_number, parse_value
from gridrun.spec.sweeps.values import Items, Values, shown

# Hydra's keys may hold `+`, `~`, `/`, `@` and `:`.
_KEY = re.compile(r"[-+~]*+\w[\w./@:-]*+=")
_FLAG = re.compile(r"--?\w[\w./@:+-]*+")
_CUT_SHORT = re.compile(r"\[[^\s\]]*,")


@dataclass(frozen=True)
class Axis:
    """One swept argument."""

    position: int
    prefix: str  # `--key=`, `key=` or nothing
    typed: str  # what follows the prefix
    name: str  # unique among the axes
    label: str  # how a message points at it
    values: Values


def find_axes(args: Sequence[str]) -> tuple[list[Axis], list[str]]:
    """The swept arguments in order, and notices about what could be misread."""
    axes: list[Axis] = []
    notices: list[str] = []
    for position, arg in enumerate(args):
        prefix, typed = _split_key(arg)
        _refuse_if_split_by_shell(typed, args, position)
        values = parse_value(typed)
        if values is None:
            continue
        if isinstance(values, Lookalike):
            notices.append(f"{shown(arg)} is passed as typed, because {values.why}.")
            continue
        if len(axes) == MAX_SWEEPS:
            raise InvalidInput(f"More than {MAX_SWEEPS} arguments are swept. Sweep fewer.")

        optional = _optional_argument(values)
        if optional is not None:
            notices += _check_optional(optional, typed)
        elif isinstance(values, Items) and prefix[:1] not in ("", "-") and not _is_literal(values):
            notices.append(
                f"{shown(arg)} is swept. To pass it as one list, "
                f"write {shown(prefix)}[{shown(typed.strip())}]."
            )
        key = _key(prefix, optional, args[position - 1] if position else "")
        name = _unique(key.lstrip("-+~") or f"arg{position + 1}", {axis.name for axis in axes})
        label = shown(key) if key else f"Argument {position + 1}"
        axes.append(Axis(position, prefix, typed.strip(), name, label, values))
    return axes, notices


def _split_key(arg: str) -> tuple[str, str]:
    key = _KEY.match(arg)
    return (key[0], arg[key.end() :]) if key else ("", arg)


def _refuse_if_split_by_shell(typed: str, args: Sequence[str], position: int) -> None:
    """Unquoted, `[0.1, 0.01]` arrives as `[0.1,` and `0.01]`."""
    if not _CUT_SHORT.fullmatch(typed):
        return
    last = position + 1
    while last < len(args) and args[last].endswith(",") and "[" not in args[last]:
        last += 1
    if last < len(args) and args[last].endswith("]") and not args[last].startswith("["):
        whole = shown(" ".join(args[position : last + 1]))
        raise InvalidInput(
            f'The shell split {whole} at its spaces. Put it in quotes, like "{whole}".'
        )


def _optional_argument(values: Values) -> str | None:
    return values.values[0] if isinstance(values, Items) and None in values.values else None


def _check_optional(argument: str, typed: str) -> list[str]:
    inner = _split_key(argument)[1]
    if typed.rstrip(") ").endswith(("'", '"')):
        return []
    if not isinstance(parse_value(inner), Lookalike | None):
        raise InvalidInput(
            f"{shown(typed)} holds another sweep, and sweeps do not nest. "
            "Start one Run with the argument and one without."
        )
    flag, space, _ = argument.partition(" ")
    if space and _is_flag(flag):
        return [f"{shown(typed)} passes one argument, space included. Write {shown(flag)}=VALUE."]
    return []


def _is_literal(items: Items) -> bool:
    return items.size == 1 and (items.at(0) or "").startswith("[")


def _key(prefix: str, optional: str | None, previous: str) -> str:
    """The flag or key that a sweep gives values to, or nothing."""
    if not prefix and optional is not None:
        if _is_flag(optional):
            return optional
        prefix = _split_key(optional)[0]
    # Only the script knows whether a value after another value still belongs to the flag.
    return prefix.removesuffix("=") or (previous if _is_flag(previous) else "")


def _is_flag(arg: str) -> bool:
    return _FLAG.fullmatch(arg) is not None and not is_number(arg)


def _unique(name: str, taken: set[str]) -> str:
    numbered = (f"{name}#{number}" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)
