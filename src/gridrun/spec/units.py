"""Sizes, durations and counts, as users type them and read them."""

import re

from gridrun.spec.errors import InvalidInput

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([kmgt])i?b?|b)", re.IGNORECASE)
_DURATION_PART = re.compile(rf"({_NUMBER})([smhd])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def is_bare_number(text: str) -> bool:
    return re.fullmatch(_NUMBER, text.strip()) is not None


def parse_size(text: str, what: str) -> int:
    """Bytes in `512M`, `16G` or `1.5GiB`. Units are powers of 1,024."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise InvalidInput(f"{what} is {text!r}, which is not a size. Write it like 512M or 16G.")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * KIB**power)


def parse_duration(text: str, what: str) -> float:
    """Seconds in `30s`, `5m` or `1h30m`. A bare number counts seconds."""
    text = text.strip()
    if is_bare_number(text):
        return float(text)
    if not text or _DURATION_PART.sub("", text):
        raise InvalidInput(
            f"{what} is {text!r}, which is not a duration. Write it like 30s, 5m or 1h30m."
        )
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < KIB or unit == "TiB":
            break
        size /= KIB
    return f"{size:.1f}".removesuffix(".0") + f" {unit}"


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, secs = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{secs:02}s" if minutes else f"{secs}s"


def count(number: float, noun: str) -> str:
    """`1 file`, `2,000 files`, `0.5 CPUs`."""
    shown = f"{int(number):,}" if number == int(number) else f"{number:g}"
    return f"{shown} {noun}" if number == 1 else f"{shown} {noun}s"
