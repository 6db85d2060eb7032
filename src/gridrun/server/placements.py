"""The life of a Placement in the database: made, claimed by an agent, reported on, ended."""

import base64
import hashlib
import hmac
import secrets
import time

import sqlalchemy as sa

from gridrun.server.db.database import Row
from gridrun.server.db.tables import attempts, nodes, placements, run_specs, runs, syncs, workloads
from gridrun.server.installation import Installation
from gridrun.server.logs import part_id
from gridrun.server.snapshots import own, retire
from gridrun.server.transitions import move
from gridrun.spec.errors import InvalidInput, Refused, Superseded, Unauthorized
from gridrun.spec.names import experiment_name, new_id
from gridrun.spec.protocol import (
    Assignment,
    Briefing,
    Built,
    Claim,
    Launch,
    Orders,
    Outcome,
    Report,
)
from gridrun.spec.run import Allocation
from gridrun.spec.states import FINAL, State
from gridrun.spec.terminal_text import printable
from gridrun.spec.version import AGENT_PROTOCOL
from gridrun.spec.wire import decode, to_json

STOPPED_BEFORE_START = "stopped before it started"

_HEARTBEAT_SECONDS = 0.5
_KEPT_SYNCS = 3
_LAUNCH_TRIES = 3
_LONGEST_TEXT = 2000

# Statements that every Experiment runs are built once: building costs more than running.
_NODES = sa.select(
    placements,
    nodes.c.number.label("node"),
    nodes.c.token_hash,
    nodes.c.agent,
    workloads.c.run_id,
    workloads.c.team_id,
    workloads.c.owner_id,
    workloads.c.position,
    workloads.c.state,
).select_from(placements.join(nodes).join(workloads))
LIVE = _NODES.where(placements.c.ended_at.is_(None), nodes.c.number == 0)
_LIVE_ONE = LIVE.where(placements.c.id == sa.bindparam("id"))
_BY_TOKEN = _NODES.where(placements.c.id == sa.bindparam("id"), nodes.c.number == sa.bindparam("n"))
_NEXT_QUEUED = (
    sa.select(workloads.c.id, workloads.c.attempts)
    .where(workloads.c.run_id == sa.bindparam("run"), workloads.c.state == State.QUEUED.value)
    .order_by(workloads.c.position)
    .limit(1)
)
_WORK = (
    sa.select(workloads.c.args, runs.c.name)
    .join(runs, runs.c.id == workloads.c.run_id)
    .where(workloads.c.id == sa.bindparam("id"))
)
_SYNCS = (
    sa.select(syncs.c.id, syncs.c.snapshot_id)
    .where(syncs.c.placement_id == sa.bindparam("id"), syncs.c.node == sa.bindparam("n"))
    .order_by(syncs.c.id.desc())
)
_ADD_ATTEMPT, _ADD_PLACEMENT, _ADD_NODE = attempts.insert(), placements.insert(), nodes.insert()
_SET_PLACEMENT = placements.update().where(placements.c.id == sa.bindparam("placement"))
_SET_NODE = nodes.update().where(
    nodes.c.placement_id == sa.bindparam("placement"), nodes.c.number == sa.bindparam("node")
)
_SET_ATTEMPT = attempts.update().where(
    attempts.c.workload_id == sa.bindparam("workload"), attempts.c.number == sa.bindparam("attempt")
)


def place_next(site: Installation, run: str, cluster: str, allocation: Allocation) -> Launch | None:
    """Record that the Run's first queued Experiment is to start. None if there is none."""
    placement, now = new_id(), time.time()
    token = f"{placement}.0.{secrets.token_urlsafe(24)}"
    with site.db.write() as conn:
        row = conn.execute(_NEXT_QUEUED, {"run": run}).first()
        if row is None:
            return None
        attempt = row.attempts or 1
        move(
            conn,
            run,
            row.id,
            State.QUEUED,
            State.PENDING,
            "its agent is starting",
            attempts=attempt,
        )
        made = {"workload_id": row.id, "created_at": now}
        if not row.attempts:
            conn.execute(_ADD_ATTEMPT, {"number": attempt, **made})
        place = {"attempt": attempt, "cluster": cluster, "allocation": to_json(allocation)}
        conn.execute(_ADD_PLACEMENT, {"id": placement, **place, **made})
        conn.execute(
            _ADD_NODE, {"placement_id": placement, "number": 0, "token_hash": _hash(token)}
        )
    return Launch(placement=placement, run=run, server=site.agents_address, token=token)


def authenticate(site: Installation, conn: sa.Connection, token: str) -> Row:
    """The node that this token stands for, if its Placement is live."""
    placement, number, _ = [*token.split(".", 2), "", ""][:3]
    if not (number.isascii() and number.isdecimal() and len(number) < 6):
        raise Unauthorized("This is not an agent's token.")
    row = conn.execute(_BY_TOKEN, {"id": placement, "n": int(number)}).first()
    if row is not None and not hmac.compare_digest(row.token_hash, _hash(token)):
        raise Unauthorized("This is not an agent's token.")
    if row is None or row.ended_at is not None:
        raise Superseded("This Placement is over.")
    site.last_heard[placement] = time.monotonic()
    return row


def claim(site: Installation, token: str, asked: Claim) -> Assignment:
    if asked.protocol != AGENT_PROTOCOL:
        raise Refused(
            f"The agent speaks protocol {asked.protocol}, and the server {AGENT_PROTOCOL}."
        )
    with site.db.write() as conn:
        node = authenticate(site, conn, token)
        spec = site.spec_of(node.run_id)
        variables = None if asked.knows_run else site.variables.load(node.run_id)
        if node.agent is None:
            conn.execute(_SET_NODE, {"placement": node.id, "node": node.node, "agent": asked.agent})
            state = State.BUILDING if spec.builds and not asked.is_built else State.RUNNING
            move(conn, node.run_id, node.workload_id, node.state, state, started_at=time.time())
        elif node.agent != asked.agent:
            raise Superseded("Another agent has this Placement.")
        work = conn.execute(_WORK, {"id": node.workload_id}).one()
    briefing = None
    if variables is not None:
        briefing = Briefing(
            run_name=work.name,
            owner=node.owner_id,
            team=node.team_id,
            spec=spec,
            variables=variables,
        )
    return Assignment(
        experiment_id=node.workload_id,
        experiment_name=experiment_name(work.name, node.position),
        attempt=node.attempt,
        args=work.args,
        allocation=decode(node.allocation, Allocation),
        heartbeat_seconds=_HEARTBEAT_SECONDS,
        briefing=briefing,
    )


def heartbeat(site: Installation, token: str) -> Orders:
    with site.db.read() as conn:
        return Orders(stop=authenticate(site, conn, token).stop_asked_at is not None)


def append_log(
    site: Installation, token: str, stream: str, offset: int, data: bytes | bytearray
) -> int:
    with site.db.read() as conn:
        node = authenticate(site, conn, token)
    return site.logs.append(node.run_id, part_id(node.id, node.node, stream), offset, data)


def mark_built(site: Installation, token: str, built: Built) -> None:
    with site.db.write() as conn:
        node = authenticate(site, conn, token)
        if node.state == State.BUILDING:
            move(conn, node.run_id, node.workload_id, node.state, State.RUNNING)
            of_run = run_specs.update().where(run_specs.c.run_id == node.run_id)
            conn.execute(of_run.values(built_packages=built.packages))


def add_sync(site: Installation, token: str, snapshot: str) -> None:
    with site.db.write() as conn:
        _keep_syncs(site, conn, authenticate(site, conn, token), snapshot, _KEPT_SYNCS)


def finish(site: Installation, token: str, report: Report) -> None:
    if report.outcome.state not in FINAL:
        raise InvalidInput(f"{report.outcome.state} is no final state.")
    with site.db.write() as conn:
        node = authenticate(site, conn, token)
        for tail in report.logs:
            part = part_id(node.id, node.node, tail.stream)
            site.logs.append(node.run_id, part, tail.offset, base64.b64decode(tail.base64))
        # Earlier syncs are for going on after a failure.
        kept = 1 if report.outcome.state == State.SUCCEEDED else _KEPT_SYNCS
        _keep_syncs(site, conn, node, report.artifacts, kept)
        finished = _end(conn, node, report.outcome, report.notes)
    after_ending(site, node.run_id, finished)


def ask_to_stop(conn: sa.Connection, which: sa.ColumnElement[bool]) -> bool:
    """Ask the agents of these workloads to stop. True if that finished the Run."""
    finished = False
    for node in conn.execute(LIVE.where(which, placements.c.stop_asked_at.is_(None))).all():
        if node.agent is None:
            finished = _end(conn, node, Outcome(state=State.CANCELLED, reason=STOPPED_BEFORE_START))
        else:
            conn.execute(_SET_PLACEMENT, {"placement": node.id, "stop_asked_at": time.time()})
    return finished


def end_without_report(site: Installation, placement: str, reason: str) -> None:
    """The agent is gone. An Experiment that it never claimed is safe to place again."""
    with site.db.write() as conn:
        node = conn.execute(_LIVE_ONE, {"id": placement}).first()
        if node is None:
            return
        tries = sa.select(sa.func.count()).where(
            placements.c.workload_id == node.workload_id, placements.c.attempt == node.attempt
        )
        if node.agent is None and conn.execute(tries).scalar_one() < _LAUNCH_TRIES:
            conn.execute(_SET_PLACEMENT, {"placement": node.id, "ended_at": time.time()})
            finished = move(conn, node.run_id, node.workload_id, node.state, State.QUEUED)
        else:
            state = State.FAILED if node.stop_asked_at is None else State.CANCELLED
            finished = _end(conn, node, Outcome(state=state, reason=reason))
    after_ending(site, node.run_id, finished)


def after_ending(site: Installation, run: str, finished: bool) -> None:
    site.reconcile_soon.set()
    if finished:
        site.on_run_finished(run)


def _end(conn: sa.Connection, node: Row, outcome: Outcome, notes: list[str] | None = None) -> bool:
    ended = {"ended_at": time.time()}
    reason = outcome.reason and _shown(outcome.reason)
    result = {"outcome": outcome.state.value, "reason": reason, "exit_code": outcome.exit_code}
    conn.execute(_SET_PLACEMENT, {"placement": node.id, **ended})
    conn.execute(
        _SET_ATTEMPT, {"workload": node.workload_id, "attempt": node.attempt, **result, **ended}
    )
    kept_notes = [_shown(note) for note in notes[:20]] if notes else None
    columns = {"exit_code": outcome.exit_code, "notes": kept_notes}
    return move(conn, node.run_id, node.workload_id, node.state, outcome.state, reason, **columns)


def _keep_syncs(
    site: Installation, conn: sa.Connection, node: Row, new: str | None, kept: int
) -> None:
    """Add a sync, unless it is there, and drop all but the newest `kept`."""
    earlier = conn.execute(_SYNCS, {"id": node.id, "n": node.node}).all()
    if new is not None and new not in (sync.snapshot_id for sync in earlier):
        own(conn, node.team_id, new)
        where = {"placement_id": node.id, "node": node.node}
        conn.execute(syncs.insert(), {"snapshot_id": new, "created_at": time.time(), **where})
        kept -= 1
    if dropped := earlier[kept:]:
        conn.execute(syncs.delete().where(syncs.c.id.in_([sync.id for sync in dropped])))
        retire(conn, [sync.snapshot_id for sync in dropped])
        site.collect_soon.set()


def _shown(text: str) -> str:
    return printable(text[:_LONGEST_TEXT])


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
