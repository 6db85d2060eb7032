"""Decide which Experiments a command line stands for."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from gridrun.spec.errors import InvalidInput
from gridrun.spec.sweeps import limits
from gridrun.spec.sweeps.axes import Axis, find_axes
from gridrun.spec.sweeps.distributions import Sampler
from gridrun.spec.sweeps.limits import MAX_EXPERIMENTS, byte_length
from gridrun.spec.sweeps.sampling import Row, sample_grid, sample_open
from gridrun.spec.sweeps.space import Dimension, dimension_of
from gridrun.spec.sweeps.values import Distribution, Finite, Integers, Items, shown
from gridrun.spec.units import count, format_size

STRATEGIES = ("grid_search", "random_search", "bayes", "none")

_SAMPLING = ("random_search", "bayes")
_MOST_BAYES_TRIALS = 2000
_MAX_NOTICES = 10


@dataclass(frozen=True)
class Swept:
    name: str  # its key in `Point.params`
    summary: str


@dataclass(frozen=True, slots=True)
class Point:
    """One Experiment. An `optional(...)` that is left out has the empty text in `params`."""

    args: list[str]
    params: dict[str, str]


@dataclass(frozen=True)
class SweepPlan:
    strategy: str
    seed: int | None  # planning again with it gives the same points
    size: int
    swept: tuple[Swept, ...]
    notices: tuple[str, ...]
    space: tuple[Dimension, ...] = field(repr=False, compare=False)  # only for bayes
    _args: tuple[str, ...] = field(repr=False)
    _axes: tuple[Axis, ...] = field(repr=False)
    _rows: Callable[[], Iterable[Row]] = field(repr=False, compare=False)

    def points(self) -> Iterator[Point]:
        """Each Experiment in index order, the same at every call. Never raises.

        Those of bayes have no values yet, and the arguments as they were typed.
        """
        if self.space:
            return (Point(list(self._args), {}) for _ in range(self.size))
        return map(self._point, self._rows())

    def point_at(self, coordinates: Sequence[float]) -> Point:
        return self._point([one.text(at) for one, at in zip(self.space, coordinates, strict=True)])

    def examples(self) -> Iterator[Point]:
        """Points that between them hold each item of a list that an Experiment may get."""
        if not self.space:
            return self.points()
        lists = [axis.values for axis in self._axes if isinstance(axis.values, Items)]
        turns = range(max((one.size for one in lists), default=1))
        return (self.point_at([min(one.low + n, one.high) for one in self.space]) for n in turns)

    def _point(self, row: Sequence[str | None]) -> Point:
        args, params, dropped = list(self._args), {}, 0
        for axis, value in zip(self._axes, row, strict=True):
            params[axis.name] = value or ""
            if value is None:
                del args[axis.position - dropped]
                dropped += 1
            else:
                args[axis.position - dropped] = axis.prefix + value
        return Point(args, params)


@dataclass(frozen=True)
class _Search:
    size: int
    rows: Callable[[], Iterable[Row]]
    value_bytes: int  # of every swept value in every row
    notices: list[str]


def plan_sweep(
    args: Sequence[str],
    *,
    strategy: str | None = None,
    num_trials: int | None = None,
    seed: int | None = None,
) -> SweepPlan:
    """Plan the Experiments for what follows SCRIPT, or raise InvalidInput.

    With no seed, one is chosen if anything is left to chance.
    """
    strategy = "grid_search" if strategy is None else strategy.lower()
    _check_options(strategy, num_trials, seed)
    _check_arguments(args)
    axes, notices = ([], []) if strategy == "none" else find_axes(args)

    draws = any(isinstance(axis.values, Distribution) for axis in axes)
    if seed is None and (draws or (axes and strategy in _SAMPLING)):
        seed = random.SystemRandom().randrange(2**31)
    space: tuple[Dimension, ...] = ()
    if strategy == "bayes" and num_trials is not None:
        space = tuple(dimension_of(axis, seed or 0, stream) for stream, axis in enumerate(axes))
        search = _bayes(space, num_trials)
    elif strategy == "random_search" and num_trials is not None:
        search = _random_search(axes, num_trials, seed or 0)
    else:
        search = _grid_search(axes, seed or 0)
        if num_trials is not None:
            search.notices.append(
                f"num_trials is ignored, because the strategy is {strategy}. "
                "To sample that many points, add --strategy random_search."
            )
    _check_expanded_size(args, axes, search)
    return SweepPlan(
        strategy=strategy,
        seed=seed,
        size=search.size,
        swept=tuple(Swept(axis.name, _summary(axis)) for axis in axes),
        notices=_fewer(search.notices + notices),
        space=space,
        _args=tuple(args),
        _axes=tuple(axes),
        _rows=search.rows,
    )


def _check_options(strategy: str, num_trials: int | None, seed: int | None) -> None:
    if strategy not in STRATEGIES:
        raise InvalidInput(
            f"The strategy {shown(strategy)} does not exist. "
            "Choose grid_search, random_search, bayes or none."
        )
    if strategy in _SAMPLING and num_trials is None:
        raise InvalidInput(f"{strategy} needs to know how many points to try. Add --num_trials.")
    if num_trials is not None and num_trials < 1:
        raise InvalidInput("num_trials is below 1. Ask for at least one trial.")
    if seed is not None and not 0 <= seed <= limits.MAX_SEED:
        raise InvalidInput("The seed is out of range. Give an integer from 0 to 2**63 - 1.")


def _check_arguments(args: Sequence[str]) -> None:
    if len(args) > limits.MAX_ARGUMENTS:
        raise InvalidInput(
            f"The script has more than {limits.MAX_ARGUMENTS:,} arguments. Pass them in a file."
        )
    total = 0
    for number, arg in enumerate(args, 1):
        size = byte_length(arg)
        total += size + limits.ARGUMENT_OVERHEAD
        if size >= limits.MAX_ARGUMENT_BYTES:
            raise InvalidInput(
                f"Argument {number} is too long, at {format_size(size)}. Keep each under "
                f"{format_size(limits.MAX_ARGUMENT_BYTES)}, and pass longer text in a file."
            )
        if total > limits.MAX_COMMAND_BYTES:
            raise InvalidInput(
                f"The script's arguments take more than {format_size(limits.MAX_COMMAND_BYTES)}. "
                "Pass long text or many paths in a file."
            )
        if "\0" in arg:
            raise InvalidInput(
                f"Argument {number} holds a NUL character, which no program can receive. Remove it."
            )


def _grid_search(axes: Sequence[Axis], seed: int) -> _Search:
    sizes = [_grid_size(axis) for axis in axes]
    size = math.prod(sizes)
    if size > MAX_EXPERIMENTS:
        made = f"{size:,}" if size < 10**18 else f"about 1e{round(math.log10(size))}"
        raise InvalidInput(
            f"The grid has {made} Experiments, and a Run holds at most {MAX_EXPERIMENTS:,}. "
            "Sweep fewer values, or sample it with --strategy random_search --num_trials N."
        )
    columns = []
    notices = []
    value_bytes = 0
    for stream, axis in enumerate(axes):
        finite = _settle(axis, seed, stream)
        column = [finite.at(index) for index in range(finite.size)]
        if len(set(column)) < len(column):
            notices.append(f"{axis.label} repeats a value, so some Experiments are the same.")
        columns.append(column)
        value_bytes += _bytes_of(column) * (size // len(column))
    return _Search(size, lambda: itertools.product(*columns), value_bytes, notices)


def _grid_size(axis: Axis) -> int:
    if not isinstance(axis.values, Distribution):
        return axis.values.size
    if axis.values.count is None:
        start = axis.typed[:-1].rstrip(", ")
        counted = start + (", 5)" if axis.values.parameters else "5)")
        raise InvalidInput(
            f"{axis.label} is {shown(axis.typed)}, a continuous range, which a grid cannot list. "
            f"Add a count, like {shown(counted)}, or use --strategy random_search --num_trials N."
        )
    return axis.values.count


def _random_search(axes: Sequence[Axis], num_trials: int, seed: int) -> _Search:
    _check_random_values(
        sum(axis.values.count or 0 for axis in axes if isinstance(axis.values, Distribution))
    )
    columns = [_random_column(axis, seed, stream) for stream, axis in enumerate(axes)]
    finite = [column for column in columns if not isinstance(column, Sampler)]
    closed = len(finite) == len(columns)
    wanted = min(num_trials, math.prod(column.size for column in finite)) if closed else num_trials
    if wanted > MAX_EXPERIMENTS:
        raise InvalidInput(
            f"num_trials is above {MAX_EXPERIMENTS:,}, the most Experiments that a Run holds. "
            "Ask for fewer."
        )
    _check_random_values(wanted * len(columns))
    rows = sample_grid(finite, wanted, seed) if closed else sample_open(columns, wanted, seed)
    notices = []
    if len(rows) < num_trials:
        notices.append(
            f"Random search repeats no point, and found only {count(len(rows), 'point')}, "
            "fewer than num_trials."
        )
    value_bytes = _bytes_of(itertools.chain.from_iterable(rows))
    return _Search(len(rows), lambda: rows, value_bytes, notices)


def _bayes(space: Sequence[Dimension], num_trials: int) -> _Search:
    if not space:
        raise InvalidInput(
            'bayes has nothing to choose: no argument is swept. Write one like "uniform(0, 1)".'
        )
    size = int(min(num_trials, math.prod(float(one.size) for one in space)))
    if size > _MOST_BAYES_TRIALS:
        raise InvalidInput(
            f"bayes weighs all earlier trials for each new one, and takes {_MOST_BAYES_TRIALS:,} "
            "at most. Ask for fewer, or use --strategy random_search."
        )
    fewer = f"bayes repeats no point, and there are only {size:,}, fewer than num_trials."
    return _Search(size, tuple, 0, [fewer] * (size < num_trials))


def _check_random_values(values: int) -> None:
    if values > limits.MAX_RANDOM_VALUES:
        raise InvalidInput(
            f"The search needs {values:,} random values, and the limit is "
            f"{limits.MAX_RANDOM_VALUES:,}. Lower num_trials or the counts, or sweep less."
        )


def _random_column(axis: Axis, seed: int, stream: int) -> Finite | Sampler:
    values = axis.values
    if isinstance(values, Distribution) and values.count is None:
        if values.name == "randint":  # as a range, it is known when every point is taken
            return Integers(range(*map(int, values.parameters)))
        return Sampler(values, shown(axis.typed), seed, stream)
    finite = _settle(axis, seed, stream)
    return Items(tuple(dict.fromkeys(finite.values))) if isinstance(finite, Items) else finite


def _settle(axis: Axis, seed: int, stream: int) -> Finite:
    """The axis's values, drawn now if it is a distribution with a count."""
    if not isinstance(axis.values, Distribution):
        return axis.values
    sampler = Sampler(axis.values, shown(axis.typed), seed, stream)
    return Items(tuple(sampler.draw(axis.values.count or 0)))


def _bytes_of(values: Iterable[str | None]) -> int:
    return sum(byte_length(value) for value in values if value)


def _check_expanded_size(args: Sequence[str], axes: Sequence[Axis], search: _Search) -> None:
    prefixes = {axis.position: axis.prefix for axis in axes}
    fixed = _bytes_of(prefixes.get(position, arg) for position, arg in enumerate(args))
    total = search.size * (fixed + limits.ARGUMENT_OVERHEAD * len(args)) + search.value_bytes
    if total > limits.MAX_EXPANDED_BYTES:
        raise InvalidInput(
            f"The arguments of {search.size:,} Experiments take {format_size(total)}, and the "
            f"limit is {format_size(limits.MAX_EXPANDED_BYTES)}. Sweep fewer values, or move "
            "long arguments to a file."
        )


def _summary(axis: Axis) -> str:
    values = axis.values
    if isinstance(values, Distribution):
        return shown(axis.typed)
    texts = [values.at(index) for index in range(min(values.size, 4))]
    first = ["left out" if text is None else shown(text, 24) for text in texts]
    if values.size <= 4:
        return ", ".join(first)
    return f"{values.size:,} values: {', '.join(first[:3])}, ..."


def _fewer(notices: list[str]) -> tuple[str, ...]:
    distinct = list(dict.fromkeys(notices))
    if len(distinct) > _MAX_NOTICES:
        left = len(distinct) - _MAX_NOTICES + 1
        distinct[_MAX_NOTICES - 1 :] = [f"{left:,} more notices about arguments are not shown."]
    return tuple(distinct)
