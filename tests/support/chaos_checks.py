"""What must be true after a chaos sweep. Each check yields its faults in words."""

import contextlib
import itertools
from collections import Counter
from dataclasses import dataclass

import psutil

from tests.support import chaos_trainer as trainer
from tests.support.chaos_witness import RUN, Line, files_of
from tests.support.grid import FINAL, eventually


@dataclass(frozen=True, kw_only=True)
class Point:
    number: int
    steps: int
    ledger: list[Line]
    view: dict
    logs: dict[str, tuple[int, bytes]]  # by part: its Attempt and its bytes
    artifacts: dict[int, dict[str, bytes]]  # by Attempt
    downloaded: bytes | None

    def steps_of(self, attempt, event):
        return [line.step for line in self.ledger if (line.attempt, line.event) == (attempt, event)]


def find_faults(grid, witness, plan):
    """The faults, and counts of what was checked."""
    run, faults, figures = grid.json("status", RUN), [], Counter()
    grid("artifacts", RUN, "--download_dir", str(downloads := grid.home.parent / "downloads"))
    with witness.client() as client:
        witness.read_resumable(client)
        for number in range(plan.points):
            point = _gather(client, witness, number, plan.steps, downloads)
            for check in (_ended_once, _ran_alone, _resumed_well, _kept_logs, _kept_artifacts):
                faults += [f"point {number}: {fault}" for fault in check(point, witness)]
            figures += _figures_of(point)
    faults += _nothing_is_left(grid)
    faults += _database_is_sound(witness, run, plan)
    figures["log bytes served during the run"] = sum(map(len, witness.logs.values()))
    figures["artifact sets served during the run"] = len(witness.artifacts)
    figures["resumable syncs read"] = len(witness.resumable)
    return faults, figures


def _gather(client, witness, number, steps, downloads):
    name = f"{RUN}-exp{number}"
    view, result = client.experiment(name), downloads / RUN / name / "result"
    return Point(
        number=number,
        steps=steps,
        ledger=witness.ledger(number),
        view=view,
        logs={
            part["id"]: (part["attempt"], client.read_log(name, part["id"], 0, part["size"]))
            for part in client.log_index(name)["parts"]
        },
        artifacts={
            attempt: files_of(client, one["snapshot"])
            for attempt in range(1, view["attempts"] + 1)
            for one in client.artifact_sets(name, attempt)
        },
        downloaded=result.read_bytes() if result.exists() else None,
    )


def _ended_once(point, _):
    outcomes = [attempt["outcome"] for attempt in point.view["timeline"]]
    if point.view["state"] != "succeeded":
        yield f"it is {point.view['state']}: {point.view['reason']}"
    elif None in outcomes or outcomes.index("succeeded") != len(outcomes) - 1:
        yield f"its Attempts ended as {outcomes}"
    elif point.ledger[-1:] != [(len(outcomes), "done", point.steps)]:
        yield f"Attempt {len(outcomes)} succeeded, but its ledger ends with {point.ledger[-1:]}"
    elif point.downloaded != trainer.result(point.number, point.steps):
        yield f"its result is {point.downloaded}"


def _ran_alone(point, _):
    for line in point.ledger:
        if line.event == "overlapped":
            yield f"Attempt {line.attempt} found the lock of an earlier one held"
    for earlier, later in itertools.pairwise(point.ledger):
        if later.attempt < earlier.attempt:
            yield f"Attempt {later.attempt} ran on beside Attempt {earlier.attempt}"
            break
    for attempt in {line.attempt for line in point.ledger}:
        if len(point.steps_of(attempt, "started")) != 1:
            yield f"Attempt {attempt} started more than once"


def _resumed_well(point, witness):
    floors = [(a, step) for number, a, step in witness.resumable.values() if number == point.number]
    # A script that saved on notice and was heard to exit 0 loses nothing, whatever the syncs say.
    floors += [
        (attempt["attempt"], step)
        for attempt in point.view["timeline"]
        if attempt["exit_code"] == 0 and attempt["outcome"] == "preempted"
        for step in point.steps_of(attempt["attempt"], "left")
    ]
    for line in point.ledger:
        floor = max((step for attempt, step in floors if attempt < line.attempt), default=0)
        if line.event == "torn":
            yield f"Attempt {line.attempt} was given a cut-off checkpoint"
        elif line.event == "loaded" and line.step < floor:
            yield f"Attempt {line.attempt} went on from step {line.step}, and {floor} was stored"


def _kept_logs(point, witness):
    for (number, part), served in witness.logs.items():
        if number == point.number and not point.logs.get(part, (0, b""))[1].startswith(served):
            yield f"log {part} does not start with the {len(served)} bytes that were served"
    for one in point.view["timeline"]:
        attempt = one["attempt"]
        log = b"".join(data for number, data in point.logs.values() if number == attempt)
        own = b"".join(line for line in log.splitlines(True) if not line.startswith(b"[grid] "))
        at_most, at_least = (
            b"".join(trainer.log_line(point.number, attempt, n) for n in point.steps_of(attempt, e))
            for e in ("saving", "logged")
        )
        if not at_most.startswith(own):
            yield f"the log of Attempt {attempt} is not what its script printed: {own[-200:]}"
        elif one["exit_code"] is not None and not own.startswith(at_least):
            yield f"Attempt {attempt} was reported, and the end of its log is missing"


def _kept_artifacts(point, witness):
    for (number, attempt), served in witness.artifacts.items():
        if number != point.number:
            continue
        files = point.artifacts.get(attempt)
        if files is None or (served.is_last and files != served.files):
            yield f"the artifacts of Attempt {attempt} are not those that were served"
            continue
        then, now = (
            trainer.step_of(number, f.get("checkpoint", b"")) for f in (served.files, files)
        )
        # What a kill cut off is kept as an artifact too.
        may_be_cut = "checkpoint" in files and not trainer.is_careful(number)
        if then and (not may_be_cut if now is None else now < then):
            yield f"Attempt {attempt} had stored step {then}, and has step {now}"


def _figures_of(point):
    figures = Counter(f"Attempts {one['outcome']}" for one in point.view["timeline"])
    figures["Attempts that went on from a checkpoint"] = sum(
        line.event == "loaded" and line.step > 0 for line in point.ledger
    )
    figures["steps done again"] = sum(line.event == "saving" for line in point.ledger) - point.steps
    return figures


def _nothing_is_left(grid):
    def others():
        commands = []
        for process in grid.processes():
            with contextlib.suppress(psutil.Error):
                commands.append(" ".join(process.cmdline()))
        return [command for command in commands if not command.endswith("gridrun.server")]

    slots = grid.home / "local" / "slots"
    with contextlib.suppress(AssertionError):
        eventually(lambda: not others() and not any(slots.iterdir()), seconds=30)
    yield from (f"a process is left: {command}" for command in others())
    yield from (f"an agent's folder is left: {folder}" for folder in slots.iterdir())
    grid("server", "stop")


def _database_is_sound(witness, run, plan):
    if (found := witness.query("PRAGMA integrity_check")) != [("ok",)]:
        yield f"the database is damaged: {found}"
    counted = {state: number for state, number in run["counts"].items() if number}
    rows = dict(witness.query("SELECT state, count(*) FROM workloads GROUP BY state"))
    if counted != rows or sum(rows.values()) != plan.points:
        yield f"the Run counts {counted}, and its rows {rows}"
    for fault, sql in _NEVER.items():
        if found := witness.query(sql):
            yield f"{fault}: {found[:5]}"


_NEVER = {
    "rows point at nothing": "PRAGMA foreign_key_check",
    "Experiments did not end exactly once": f"""
        SELECT id FROM workloads WHERE 1 !=
        (SELECT count(*) FROM events WHERE workload_id = workloads.id AND state IN {FINAL})
    """,
    "Placements are still open": "SELECT id FROM placements WHERE ended_at IS NULL",
    "Placements of one Experiment were open together": """
        SELECT a.id, b.id FROM placements a JOIN placements b USING (workload_id)
        WHERE a.rowid < b.rowid AND b.created_at < a.ended_at
    """,
    "syncs were taken from a Placement that had ended": """
        SELECT syncs.id FROM syncs JOIN placements ON placements.id = placement_id
        WHERE syncs.created_at > ended_at
    """,
}
