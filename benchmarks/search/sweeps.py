"""One search of the same space, through the `grid` command or with Optuna called directly."""

import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optuna
import train
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

Sweep = list[list[float]]  # each trial's losses, in the order in which the trials started

# The low and high ends, and whether the scale is logarithmic.
SPACE = {"lr": (1e-4, 1.0, True), "decay": (1e-6, 0.1, True), "dropout": (0.0, 0.8, False)}
EPOCH_SECONDS = 0.05


@dataclass(frozen=True)
class Project:
    folder: Path
    variables: dict[str, str]

    def grid(self, *arguments: str) -> str:
        command = ("grid", *arguments)
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout


@contextlib.contextmanager
def project(scratch: Path) -> Iterator[Project]:
    """The script and its data, with a server of their own."""
    (folder := scratch / "project").mkdir()
    shutil.copy(train.__file__, folder)
    images, labels = load_digits(return_X_y=True)
    x, val_x, y, val_y = train_test_split(
        images / 16, labels, test_size=0.25, stratify=labels, random_state=0
    )
    np.savez(folder / "digits.npz", x=x, y=y, val_x=val_x, val_y=val_y)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GRID_")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    made = Project(folder, variables | {"PATH": path, "GRID_HOME": str(scratch / "home")})
    try:
        yield made
    finally:
        made.grid("server", "stop")


def with_grid(project: Project, trials: int, seed: int, *, strategy: str, asha: bool) -> Sweep:
    name = f"{strategy.removesuffix('_search')}{'-asha' * asha}-{seed}"
    flags = ["--name", name, "--strategy", strategy, "--minimize", "val_loss"]
    # Only a stop cares how long an epoch takes, so the other sweeps are spared the padding.
    script = ["train.py", "--seed", str(seed), "--pad", str(EPOCH_SECONDS * asha)]
    if strategy != "grid_search":
        flags += ["--num_trials", str(trials), "--seed", str(seed)]
    if asha:
        flags += ["--early_stop", "asha"]
    for key, (low, high, is_log) in SPACE.items():
        drawn = f"{'log_' * is_log}uniform({low}, {high})"
        listed = str(_middles(low, high, is_log, round(trials ** (1 / len(SPACE)))))
        script += [f"--{key}", listed if strategy == "grid_search" else drawn]
    project.grid("run", "--wait", "--gpus", "0", "--max_parallel", "2", *flags, *script)
    curves = json.loads(project.grid("-o", "json", "metrics", name))
    sweep = []
    for one in json.loads(project.grid("-o", "json", "status", name))["experiments"]:
        points = curves[one["name"]]["val_loss"]
        epochs = train.EPOCHS if one["state"] == "succeeded" else len(points)
        if [step for step, _ in points] != list(range(1, epochs + 1)):
            sys.exit(f"The curve of {one['name']} lacks epochs: {points}")
        position = int(one["name"].rpartition("-exp")[2])
        sweep.append((position, [math.inf if loss is None else loss for _, loss in points]))
    return [losses for _, losses in sorted(sweep)]


def with_optuna(project: Project, trials: int, seed: int, *, asha: bool) -> Sweep:
    """One trial at a time, so that each choice knows all earlier results, and no stop is late."""
    sweep: Sweep = []

    def objective(trial: optuna.Trial) -> float:
        values = {
            key: trial.suggest_float(key, low, high, log=is_log)
            for key, (low, high, is_log) in SPACE.items()
        }
        sweep.append(losses := [])
        for epoch, loss in enumerate(train.train(project.folder / "digits.npz", seed, **values), 1):
            losses.append(loss)
            trial.report(min(losses), epoch)
            if epoch < train.EPOCHS and trial.should_prune():
                raise optuna.TrialPruned
        return min(losses)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    halving = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    pruner = halving if asha else optuna.pruners.NopPruner()
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    study.optimize(objective, n_trials=trials)
    return sweep


def _middles(low: float, high: float, is_log: bool, count: int) -> list[float]:
    """Of equal parts of the range. Its ends would waste most of a grid."""
    edges = (np.geomspace if is_log else np.linspace)(low, high, 2 * count + 1)
    return [float(f"{value:.3g}") for value in edges[1::2]]
