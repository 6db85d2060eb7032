"""Random search: distinct points of a space that is never listed."""

import math
import random
from collections.abc import Iterator, Sequence

from gridrun.spec.sweeps.distributions import Sampler
from gridrun.spec.sweeps.values import Finite

Row = tuple[str | None, ...]

_BATCH = 256
_SPARE_DRAWS = 200_000


def sample_grid(columns: Sequence[Finite], wanted: int, seed: int) -> list[Row]:
    """`wanted` different cells. A larger `wanted` gives the same ones first."""
    sizes = [column.size for column in columns]
    rows = []
    for cell in _shuffled_start(math.prod(sizes), wanted, random.Random(seed)):
        row = []
        for column, size in zip(columns, sizes, strict=True):
            cell, index = divmod(cell, size)
            row.append(column.at(index))
        rows.append(tuple(row))
    return rows


def sample_open(columns: Sequence[Finite | Sampler], wanted: int, seed: int) -> list[Row]:
    """Up to `wanted` different rows: one such as `binomial(1, 0.5)` runs out of new values."""
    chance = random.Random(seed)
    rows: dict[Row, None] = {}
    for _ in range(0, 2 * wanted + _SPARE_DRAWS // len(columns), _BATCH):
        batches = [_draw_batch(column, chance) for column in columns]
        rows.update(dict.fromkeys(zip(*batches, strict=True)))
        if len(rows) >= wanted:
            break
    return list(rows)[:wanted]


def _shuffled_start(total: int, wanted: int, chance: random.Random) -> Iterator[int]:
    """Fisher-Yates over range(total), holding only the places that were swapped."""
    moved: dict[int, int] = {}
    for place in range(wanted):
        pick = chance.randrange(place, total)
        yield moved.get(pick, pick)
        moved[pick] = moved.get(place, place)


def _draw_batch(column: Finite | Sampler, chance: random.Random) -> Sequence[str | None]:
    if isinstance(column, Sampler):
        return column.draw(_BATCH)
    size = column.size
    return [column.at(chance.randrange(size)) for _ in range(_BATCH)]
