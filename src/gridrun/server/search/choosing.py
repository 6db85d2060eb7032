"""Gives an Experiment of a Bayesian search its values, just before it is placed."""

import functools

import sqlalchemy as sa

from gridrun.server.db.tables import curves, workloads
from gridrun.server.installation import Installation
from gridrun.spec.run import RunSpec, Search
from gridrun.spec.states import State
from gridrun.spec.sweeps import SweepPlan, plan_sweep


def choose_values(site: Installation, run: str, spec: RunSpec, position: int) -> None:
    from gridrun.server.search import tpe

    assert spec.objective is not None
    its_objective = (curves.c.workload_id == workloads.c.id) & (
        curves.c.name == spec.objective.metric
    )
    query = (
        sa.select(workloads.c.coordinates, workloads.c.state, workloads.c.score, curves.c.points)
        .outerjoin_from(workloads, curves, its_objective)
        .where(workloads.c.run_id == run, workloads.c.coordinates.is_not(None))
        .order_by(workloads.c.position)
    )
    with site.db.read() as conn:
        history = [
            tpe.Tried(tuple(row.coordinates), row.state, row.score, row.points or 0)
            for row in conn.execute(query)
        ]
    plan = _plan(tuple(spec.args), spec.search)
    coordinates = tpe.suggest(plan.space, history, (plan.seed or 0) * 100_003 + position)
    point = plan.point_at(coordinates)
    this = (workloads.c.run_id == run, workloads.c.position == position)
    with site.db.write() as conn:
        conn.execute(
            workloads.update()
            .where(*this, workloads.c.state == State.QUEUED.value)
            .values(coordinates=coordinates, args=point.args, params=point.params)
        )


@functools.lru_cache(maxsize=64)
def _plan(args: tuple[str, ...], search: Search) -> SweepPlan:
    return plan_sweep(
        args, strategy=search.strategy, num_trials=search.num_trials, seed=search.seed
    )
