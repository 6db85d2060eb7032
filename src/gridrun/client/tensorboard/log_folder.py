"""A log folder with one TensorBoard run for each Experiment."""

import contextlib
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gridrun.client.api import Client
from gridrun.client.tensorboard import records
from gridrun.client.tensorboard.media import Media
from gridrun.client.tensorboard.scalars import Replaced, Scalars
from gridrun.spec.errors import Damaged, NotFound
from gridrun.spec.names import owner_in, split_experiment_name
from gridrun.spec.states import FINAL
from gridrun.spec.views import ExperimentView

RELOAD_SECONDS = 2

_SUFFIX = ".gridrun"
_LONGEST_FOLDER = 200  # bytes


class LogFolder:
    def __init__(self, client: Client, names: Sequence[str], path: Path) -> None:
        self._client = client
        self._names = names
        self._path = path
        self._runs: dict[str, _Run] = {}

    def experiments(self) -> dict[str, ExperimentView]:
        """By their names as they were asked for, with or without OWNER:."""
        found: dict[str, ExperimentView] = {}
        for name in self._names:
            owner = owner_in(name)
            if split_experiment_name(name):
                views = [self._client.experiment(name)]
            else:
                views = self._client.run(name, whole=True)["experiments"]
            found |= {owner + view["name"]: view for view in views}
        return found

    def update(self) -> list[str]:
        """Add what has come since the last time. Gives what could not be read, in words."""
        problems = []
        for name, view in self.experiments().items():
            if name not in self._runs:
                self._runs[name] = _Run(self._client, name, self._path / folder_name(name, view))
            try:
                self._runs[name].update(view)
            except (Damaged, NotFound) as error:
                problems.append(f"{name}: {error}")
        return problems

    def written(self) -> list[str]:
        return [run.folder.name for run in self._runs.values() if run.folder.exists()]


def folder_name(name: str, view: ExperimentView) -> str:
    text = " ".join([name, *(f"{key}={value}" for key, value in view["params"].items())])
    text = re.sub(r"[/\\]|^\.", "_", "".join(c if c.isprintable() else "_" for c in text))
    return text.encode()[:_LONGEST_FOLDER].decode(errors="ignore")


class _Run:
    def __init__(self, client: Client, experiment: str, folder: Path) -> None:
        self.folder = folder
        self._client = client
        self._experiment = experiment
        self._copy: tuple[Scalars, Media] | None = None
        self._file: Path | None = None
        self._stage: tuple[str, int, str | None] | None = None
        self._hidden_until = 0.0

    def update(self, view: ExperimentView) -> None:
        stage = (view["state"], view["attempts"], view["finished_at"])
        is_over = view["state"] in FINAL
        if stage == self._stage and view["state"] != "running":
            return
        if self._copy is None and self._file is not None:  # it was retried
            self._withdraw()
        if not view["attempts"] or time.monotonic() < self._hidden_until:
            return
        self._copy = scalars, media = self._copy or (
            Scalars(self._client, self._experiment),
            Media(self._client, self._experiment),
        )
        try:
            self._append(scalars.news(view["metrics"], thorough=stage != self._stage))
        except Replaced:
            self._withdraw()
            return
        self._append(media.news())
        self._stage = stage
        if is_over:
            self._copy = None

    def _append(self, news: Iterator[bytes]) -> None:
        if (first := next(news, None)) is None:
            return
        if self._file is None:
            _remove(self.folder.glob(f"events.out.tfevents.*{_SUFFIX}"))
            self.folder.mkdir(parents=True, exist_ok=True)
            self._file = self.folder / f"events.out.tfevents.{time.time_ns()}{_SUFFIX}"
            first = records.opening() + first
        with self._file.open("ab") as file:
            file.write(first)
            file.writelines(news)

    def _withdraw(self) -> None:
        """TensorBoard forgets a run's points only when it finds the run gone."""
        _remove([self._file] if self._file else [])
        with contextlib.suppress(OSError):
            self.folder.rmdir()
        self._copy = self._file = self._stage = None
        self._hidden_until = time.monotonic() + 2.5 * RELOAD_SECONDS


def _remove(files: Iterable[Path]) -> None:
    for file in list(files):
        file.unlink(missing_ok=True)
