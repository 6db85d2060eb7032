"""The image of the container that a build runs in."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Image:
    name: str
