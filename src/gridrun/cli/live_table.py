"""The table that `--wait` keeps up to date on a terminal."""

import heapq
from collections.abc import Iterable, Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from gridrun.cli import describe
from gridrun.cli.output import STATE_COLOURS
from gridrun.spec.states import FINAL, PLACED, State
from gridrun.spec.terminal_text import printable
from gridrun.spec.views import ExperimentView, RunChanges, RunSummary


def show_live(
    feed: Iterable[RunChanges], first: Sequence[ExperimentView], seen: dict[str, ExperimentView]
) -> None:
    console = Console(stderr=True)
    seen.update((one["name"], one) for one in first)
    with Live(console=console, transient=True, auto_refresh=False) as live:
        for changes in feed:
            seen.update((one["name"], one) for one in changes["experiments"])
            if not changes["more"]:
                rows = _most_telling(seen.values(), max(3, console.height - 6))
                live.update(_picture(changes["run"], rows), refresh=True)


def _most_telling(experiments: Iterable[ExperimentView], room: int) -> list[ExperimentView]:
    """Those that are placed, then failed ones, then the next in the queue, as far as they fit."""
    urgency = {**dict.fromkeys(PLACED, 0), State.FAILED: 1, State.QUEUED: 2}
    chosen = heapq.nsmallest(room, experiments, key=lambda one: urgency.get(State(one["state"]), 3))
    return sorted(chosen, key=lambda one: (len(one["name"]), one["name"]))


def _picture(run: RunSummary, rows: Sequence[ExperimentView]) -> RenderableType:
    table = Table(
        *(Column(title, no_wrap=True) for title in ("Experiment", "State", "Time")),
        Column("Values", no_wrap=True, max_width=40),
        Column("", no_wrap=True, ratio=1, style="dim"),
        box=None,
        pad_edge=False,
        expand=True,
    )
    for one in rows:
        reason = run["reason"] if one["state"] == State.QUEUED else one["reason"]
        table.add_row(
            Text(one["name"]),
            Text(one["state"], STATE_COLOURS.get(one["state"], "")),
            Text(describe.duration_text(one["seconds"])),
            Text(printable(describe.params_text(one))),
            Text(printable(reason or one.get("last_line", ""))),
        )
    counts = run["counts"]
    done, total = sum(counts[state] for state in FINAL), sum(counts.values())
    progress = Table.grid(padding=(0, 2))
    progress.add_row(
        ProgressBar(total=total, completed=done, width=24),
        Text(f"{done:,}/{total:,}"),
        Text(describe.duration_text(run["seconds"])),
        Text(describe.counts_text(counts), no_wrap=True),
    )
    return Group(table, progress)
