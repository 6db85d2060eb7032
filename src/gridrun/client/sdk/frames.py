"""Results as pandas DataFrames. pandas is the user's to install."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from gridrun.spec.errors import GridError
from gridrun.spec.views import ExperimentView, Point


def curves_frame(curves: Mapping[str, Sequence[Point]]) -> Any:
    """A row for each step, and a column for each metric."""
    pandas = _pandas()
    columns = {name: pandas.Series(dict(points), dtype=float) for name, points in curves.items()}
    return pandas.DataFrame(columns).sort_index().rename_axis("step")


def experiments_frame(experiments: Sequence[ExperimentView]) -> Any:
    """A row for each Experiment. A swept value's column holds numbers if all its values are."""
    pandas = _pandas()
    rows = [
        {
            **{key: one[key] for key in ("state", "objective", "seconds")},
            **{f"params.{name}": value for name, value in one["params"].items()},
            **{f"metrics.{name}": value for name, value in one["metrics"].items()},
        }
        for one in experiments
    ]
    names = pandas.Index([one["name"] for one in experiments], name="experiment")
    frame = pandas.DataFrame(rows, index=names)
    for column in (name for name in frame if name != "state"):
        numbers = pandas.to_numeric(frame[column], errors="coerce")
        if numbers.isna().equals(frame[column].isna()):
            frame[column] = numbers
    return frame


def _pandas() -> Any:
    try:
        return importlib.import_module("pandas")
    except ImportError as error:
        raise GridError("A DataFrame needs pandas. Run `pip install pandas`.") from error
