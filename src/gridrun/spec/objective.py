"""What a Run's Experiments are ranked by, and when poor ones are stopped. Stored with the Run."""

from dataclasses import dataclass

from gridrun.spec.errors import InvalidInput
from gridrun.spec.metrics import LONGEST_NAME, is_metric_name

RANKINGS = ("best", "last")
EARLY_STOPS = ("asha", "median")


@dataclass(frozen=True, kw_only=True)
class Objective:
    metric: str
    maximize: bool = False
    rank_by: str = "best"
    early_stop: str | None = None
    first_rung: int = 1  # the report, from 1, at which an Experiment is first judged
    factor: int = 3

    def check(self) -> None:
        if not is_metric_name(self.metric):
            raise InvalidInput(
                f"{self.metric[:80]!r} cannot name a metric. Give 1 to {LONGEST_NAME} characters."
            )
        if self.rank_by not in RANKINGS:
            raise InvalidInput(f"--rank_by is {self.rank_by[:80]!r}. Give best or last.")
        if self.early_stop not in (None, *EARLY_STOPS):
            raise InvalidInput(f"--early_stop is {self.early_stop!r:.80}. Give asha or median.")
        if not 1 <= self.first_rung <= 10**9:
            raise InvalidInput(f"--early_stop_after is {self.first_rung}. Give 1 or more reports.")
        if not 2 <= self.factor <= 100:
            raise InvalidInput(f"--early_stop_factor is {self.factor}. Give 2 to 100.")

    def score(self, value: float) -> float:
        """Lower is better. Applied to a score, it gives the value back."""
        return -value if self.maximize else value
