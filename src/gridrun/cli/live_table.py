"""The table that `--wait` keeps up to date on a terminal."""

import heapq
from collections.abc import Iterable, Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from gridrun.cli import describe, leaderboard
from gridrun.cli.output import STATE_COLOURS
from gridrun.spec.states import FINAL, PLACED, State
from gridrun.spec.terminal_text import printable
from gridrun.spec.views import ExperimentView, RunChanges, RunSummary, RunView


def show_live(feed: Iterable[RunChanges], first: RunView, seen: dict[str, ExperimentView]) -> None:
    console = Console(stderr=True)
    seen.update((one["name"], one) for one in first["experiments"])
    metric = first["ranking"] and first["ranking"]["metric"]
    with Live(console=console, transient=True, auto_refresh=False) as live:
        for changes in feed:
            seen.update((one["name"], one) for one in changes["experiments"])
            if not changes["more"]:
                room = max(3, console.height - 6 - 2 * len(changes["warnings"]))
                rows = _most_telling(seen.values(), changes["run"]["best"], room)
                warnings = (Text(printable(one), "yellow") for one in changes["warnings"])
                live.update(Group(_picture(changes["run"], rows, metric), *warnings), refresh=True)


def _most_telling(
    experiments: Iterable[ExperimentView], best: str | None, room: int
) -> list[ExperimentView]:
    """As far as they fit: the best, those that are placed, failed ones, the next in the queue."""
    urgency = {**dict.fromkeys(PLACED, 0), State.FAILED: 1, State.QUEUED: 2}
    chosen = heapq.nsmallest(
        room,
        experiments,
        key=lambda one: -1 if one["name"] == best else urgency.get(State(one["state"]), 3),
    )
    return sorted(chosen, key=lambda one: (len(one["name"]), one["name"]))


def _picture(run: RunSummary, rows: Sequence[ExperimentView], metric: str | None) -> RenderableType:
    table = Table(
        *(Column(title, no_wrap=True) for title in ("Experiment", "State", "Time")),
        *([Column(Text(printable(metric)), no_wrap=True, max_width=24)] if metric else ()),
        Column("Values", no_wrap=True, max_width=40),
        Column("", no_wrap=True, ratio=1, style="dim"),
        box=None,
        pad_edge=False,
        expand=True,
    )
    for one in rows:
        reason = run["reason"] if one["state"] == State.QUEUED else one["reason"]
        value = "" if one["objective"] is None else leaderboard.number_text(one["objective"])
        standing = f"{value:9} {leaderboard.sparkline(one['sparkline'])}"
        table.add_row(
            Text(one["name"] + " *" * (one["name"] == run["best"])),
            Text(one["state"], STATE_COLOURS.get(one["state"], "")),
            Text(describe.duration_text(one["seconds"])),
            *([Text(standing)] if metric else ()),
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
