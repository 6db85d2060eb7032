"""Turn a script's arguments into the arguments of each Experiment."""

from gridrun.spec.sweeps.limits import MAX_EXPERIMENTS
from gridrun.spec.sweeps.plan import STRATEGIES, Point, SweepPlan, Swept, plan_sweep

__all__ = ["MAX_EXPERIMENTS", "STRATEGIES", "Point", "SweepPlan", "Swept", "plan_sweep"]
