"""Instance types of the form COUNT_KIND_MEMORY, such as 8_A100_80GB and 2_cpu_8gb."""

import re
from typing import NamedTuple

from gridrun.spec.units import GIB

_SHAPE = re.compile(r"([1-9][0-9]{0,4})_([a-z0-9][\w-]*?)_([1-9][0-9]{0,5})gb", re.ASCII | re.I)
_NO_MODELS = {"NVIDIA", "TESLA", "GEFORCE", "QUADRO", "PCIE", "SXM", "SHARED"}
_NO_MODEL = re.compile(r"\d+GB|SXM\d|HBM\d\w*")


class Shape(NamedTuple):
    number: int  # of GPUs, or without a model, of CPUs
    model: str | None
    memory: int  # of one GPU, or without a model, of the machine


def shape_of(name: str) -> Shape | None:
    """None for a cloud's own name."""
    if (found := _SHAPE.fullmatch(name)) is None:
        return None
    model = None if found[2].lower() == "cpu" else gpu_model(found[2])
    return Shape(int(found[1]), model, int(found[3]) * GIB)


def gpu_model(product: str) -> str:
    """A100 for NVIDIA-A100-SXM4-80GB, for nvidia-tesla-a100 and for a100."""
    words = re.findall(r"[A-Z0-9]+", product.upper())
    return "".join(w for w in words if w not in _NO_MODELS and not _NO_MODEL.fullmatch(w))


def is_about(has: int, named: int) -> bool:
    """A driver or a kernel shows less memory than the box says: a 16 GB T4 has 15,360 MiB."""
    return 0.88 * named <= has <= 1.05 * named
