"""The life of a Placement in the database: made, claimed by an agent, reported on, ended."""

import base64
import hashlib
import hmac
import secrets
import time

import sqlalchemy as sa

from gridrun.server import admission
from gridrun.server.attempts import SET_PLACEMENT, STOPPED_BEFORE_START, end_attempt
from gridrun.server.db.database import Row
from gridrun.server.db.tables import (
    attempts,
    events,
    nodes,
    placements,
    run_specs,
    runs,
    syncs,
    workloads,
)
from gridrun.server.handover import hand_over
from gridrun.server.installation import Installation
from gridrun.server.logs import part_id
from gridrun.server.syncs import add_sync, drop_old_syncs, pass_over, resume_point
from gridrun.server.transitions import move
from gridrun.spec.errors import (
    Damaged,
    Forbidden,
    InvalidInput,
    NotFound,
    Refused,
    Superseded,
    Unauthorized,
)
from gridrun.spec.names import experiment_name, new_id
from gridrun.spec.protocol import (
    Assignment,
    Briefing,
    Built,
    Cause,
    Claim,
    Launch,
    Orders,
    Outcome,
    Report,
)
from gridrun.spec.run import Allocation, Recovery
from gridrun.spec.states import FINAL, State
from gridrun.spec.terminal_text import printable
from gridrun.spec.version import AGENT_PROTOCOL
from gridrun.spec.wire import decode, to_json

_HEARTBEAT_SECONDS = 0.5
_LAUNCH_TRIES = 3
_CHEAP_SECONDS = 1.0  # a report of less work, and of no files, is not worth a wait for the disk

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
    sa.select(workloads.c.id, workloads.c.attempts, workloads.c.not_before)
    .where(sa.func.coalesce(workloads.c.not_before, 0) <= sa.bindparam("now"))
    .where(workloads.c.run_id == sa.bindparam("run"), workloads.c.state == State.QUEUED.value)
    .order_by(workloads.c.position)
    .limit(1)
)
_WORK = (
    sa.select(
        workloads.c.args,
        workloads.c.seconds_used,
        workloads.c.started_at,
        runs.c.name,
        runs.c.round,
    )
    .join(runs, runs.c.id == workloads.c.run_id)
    .where(workloads.c.id == sa.bindparam("id"))
)
_ADD_ATTEMPT, _ADD_PLACEMENT, _ADD_NODE = attempts.insert(), placements.insert(), nodes.insert()
_SET_NODE = nodes.update().where(
    nodes.c.placement_id == sa.bindparam("placement"), nodes.c.number == sa.bindparam("node")
)


class _CannotBrief(Exception):
    """Something that the Run was submitted with is gone, or is allowed no more."""


def place_next(site: Installation, run: str, cluster: str, allocation: Allocation) -> Launch | None:
    """Record that the Run's first queued Experiment is to start. None if there is none."""
    placement, now = new_id(), time.time()
    token = site.vault.signed(f"{placement}.0.{secrets.token_urlsafe(24)}")
    with site.db.write() as conn:
        row = conn.execute(_NEXT_QUEUED, {"run": run, "now": now}).first()
        if row is None:
            return None
        # An Attempt that no agent ever claimed goes on in a new Placement.
        attempt = row.attempts + (not row.attempts or row.not_before is not None)
        move(
            conn,
            run,
            row.id,
            State.QUEUED,
            State.PENDING,
            "its agent is starting",
            attempts=attempt,
            not_before=None,
        )
        made = {"workload_id": row.id, "created_at": now}
        if attempt > row.attempts:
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


def hold(site: Installation, token: str, reason: str) -> None:
    with site.db.write() as conn:
        node = authenticate(site, conn, token)
        unclaimed = (workloads.c.id == node.workload_id, workloads.c.state == State.PENDING.value)
        conn.execute(workloads.update().where(*unclaimed).values(reason=printable(reason[:500])))


def claim(site: Installation, token: str, asked: Claim) -> Assignment:
    if asked.protocol != AGENT_PROTOCOL:
        raise Refused(
            f"The agent speaks protocol {asked.protocol}, and the server {AGENT_PROTOCOL}."
        )
    try:
        return _claim(site, token, asked)
    except _CannotBrief as error:
        finish(site, token, Report(outcome=Outcome(state=State.FAILED, reason=str(error))))
        raise Superseded("This Placement is over.") from error


def _claim(site: Installation, token: str, asked: Claim) -> Assignment:
    with site.db.write() as conn:
        node = authenticate(site, conn, token)
        spec = site.spec_of(node.run_id)
        if node.agent not in (None, asked.agent):
            raise Superseded("Another agent has this Placement.")
        work = conn.execute(_WORK, {"id": node.workload_id}).one()
        # Secrets, and which mounts are allowed, may have changed since the agent's last Experiment.
        may_change = spec.secrets or spec.credentials or (site.is_shared and spec.mounts)
        is_due = may_change or not asked.knows_run
        briefing = _briefing(site, conn, node, work.name) if is_due else None
        if node.agent is None:
            whose = {
                "agent": asked.agent,
                "machine": asked.machine and printable(asked.machine[:255]),
            }
            conn.execute(_SET_NODE, {"placement": node.id, "node": node.node, **whose})
            state = State.BUILDING if spec.builds and not asked.is_built else State.RUNNING
            started_at = work.started_at or time.time()
            move(conn, node.run_id, node.workload_id, node.state, state, started_at=started_at)
            site.running_since[node.id] = time.monotonic()
        restores = node.attempt > 1 and spec.recovery.restores
        earlier = resume_point(conn, node.workload_id) if restores else None
    return Assignment(
        experiment_id=node.workload_id,
        experiment_name=experiment_name(work.name, node.position),
        attempt=node.attempt,
        args=work.args,
        allocation=decode(node.allocation, Allocation),
        heartbeat_seconds=_HEARTBEAT_SECONDS,
        briefing=briefing,
        resume_from=earlier.snapshot_id if earlier else None,
        resumed_attempt=earlier.attempt if earlier else None,
        seconds_used=work.seconds_used,
        round=work.round,
    )


def _briefing(site: Installation, conn: sa.Connection, node: Row, run_name: str) -> Briefing:
    spec = site.spec_of(node.run_id)
    try:
        admission.check_mounts(site, spec)
        variables = site.variables.load(node.run_id)
        handed = hand_over(site, conn, node.team_id, node.owner_id, spec)
    except (NotFound, Damaged, Refused, Forbidden) as error:
        raise _CannotBrief(str(error)) from error
    return Briefing(
        run_name=run_name,
        owner=node.owner_id,
        team=node.team_id,
        spec=spec,
        variables=variables | handed.variables,
        masked=handed.masked,
        files=handed.files,
    )


def heartbeat(site: Installation, token: str, *, leaving: bool = False) -> Orders:
    with site.db.read() as conn:
        node = authenticate(site, conn, token)
    if leaving:
        site.leaving_heard = time.monotonic()
    return Orders(stop=node.stop_asked_at is not None, preempt=node.reclaim == "announced")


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
            site.running_since[node.id] = time.monotonic()
            of_run = run_specs.update().where(run_specs.c.run_id == node.run_id)
            conn.execute(of_run.values(built_packages=built.packages))


def record_sync(site: Installation, token: str, snapshot: str, *, resumable: bool) -> None:
    with site.db.write(durable=True) as conn:
        node = authenticate(site, conn, token)
        add_sync(conn, node, snapshot, resumable=resumable)
        if drop_old_syncs(conn, node):
            site.collect_soon.set()


def finish(site: Installation, token: str, report: Report) -> None:
    if report.outcome.state not in FINAL:
        raise InvalidInput(f"{report.outcome.state} is no final state.")
    # The agent clears its folder on this answer, and a reclaimed machine is about to lose power.
    is_precious = report.artifacts is not None or report.seconds > _CHEAP_SECONDS
    with site.db.write(durable=is_precious) as conn:
        node = authenticate(site, conn, token)
        for tail in report.logs:
            part = part_id(node.id, node.node, tail.stream)
            site.logs.append(node.run_id, part, tail.offset, base64.b64decode(tail.base64))
        if report.damaged_sync is not None:
            pass_over(conn, node.workload_id, report.damaged_sync)
        if report.artifacts is not None:
            add_sync(conn, node, report.artifacts, resumable=report.resumable)
        if drop_old_syncs(conn, node, succeeded=report.outcome.state == State.SUCCEEDED):
            site.collect_soon.set()
        recovery = site.spec_of(node.run_id).recovery
        finished = end_attempt(
            conn, node, report.outcome, recovery, seconds=report.seconds, notes=report.notes
        )
    after_ending(site, node.run_id, finished)


def ask_to_stop(conn: sa.Connection, which: sa.ColumnElement[bool]) -> bool:
    """Ask the agents of these workloads to stop. True if that finished the Run."""
    finished = False
    for node in conn.execute(LIVE.where(which, placements.c.stop_asked_at.is_(None))).all():
        if node.agent is None:
            outcome = Outcome(state=State.CANCELLED, reason=STOPPED_BEFORE_START)
            finished = end_attempt(conn, node, outcome, Recovery())
        else:
            conn.execute(SET_PLACEMENT, {"placement": node.id, "stop_asked_at": time.time()})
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
            conn.execute(SET_PLACEMENT, {"placement": node.id, "ended_at": time.time()})
            finished = move(conn, node.run_id, node.workload_id, node.state, State.QUEUED)
        else:
            if node.reclaim == "sudden":
                reason = "preempted without notice, by `grid preempt`"
            elif node.reclaim is not None:
                reason = f"preempted by `grid preempt`, and then {reason}"
            cause: Cause = "lost" if node.reclaim is None else "preempted"
            outcome = Outcome(state=State.FAILED, reason=reason, cause=cause)
            seconds = _seconds_run(site, conn, node)
            recovery = site.spec_of(node.run_id).recovery
            finished = end_attempt(conn, node, outcome, recovery, seconds=seconds)
    after_ending(site, node.run_id, finished)


def after_ending(site: Installation, run: str, finished: bool) -> None:
    site.reconcile_soon.set()
    if finished:
        site.on_run_finished(run)


def _seconds_run(site: Installation, conn: sa.Connection, node: Row) -> float:
    """From the end of its build to its last word, which may be long before a restart."""
    if node.state != State.RUNNING:
        return 0
    heard = site.last_heard.get(node.id)
    if heard is not None and node.id in site.running_since:
        return max(0, heard - site.running_since[node.id])  # a laptop's sleep stops this clock
    moves = sa.select(events.c.at).where(events.c.workload_id == node.workload_id)
    began: float = conn.execute(moves.order_by(events.c.id.desc()).limit(1)).scalar_one()
    synced = sa.select(sa.func.max(syncs.c.created_at)).where(syncs.c.placement_id == node.id)
    heard_at = began if heard is None else time.time() - (time.monotonic() - heard)
    return max(began, heard_at, conn.scalar(synced) or began) - began


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
