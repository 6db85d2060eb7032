"""An Experiment, for programs."""

from typing import Any, Self

from gridrun.client.api import Client
from gridrun.client.logs import read_logs
from gridrun.client.sdk import frames
from gridrun.client.sdk.artifacts import Artifact, list_artifacts
from gridrun.spec.names import owner_in
from gridrun.spec.states import FINAL, State
from gridrun.spec.views import ExperimentView

_SETTLED = set(FINAL) - {State.FAILED}  # a failed Experiment may be retried


class Experiment:
    """`Experiment(name)` opens one. Until it has ended for good, each property asks the server."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._known: ExperimentView | None = None

    def __repr__(self) -> str:
        return f"Experiment({self.name!r})"

    @property
    def status(self) -> str:
        return self._now()["state"]

    @property
    def reason(self) -> str | None:
        """Why it waits, or why it did not succeed."""
        return self._now()["reason"]

    @property
    def exit_code(self) -> int | None:
        return self._now()["exit_code"]

    @property
    def attempts(self) -> int:
        return self._now()["attempts"]

    @property
    def args(self) -> list[str]:
        return list(self._with_values()["args"])

    @property
    def params(self) -> dict[str, str]:
        """The swept values, as typed."""
        return dict(self._with_values()["params"])

    @property
    def metrics(self) -> dict[str, float | None]:
        """The last value of each, or None where that is not finite."""
        return dict(self._now()["metrics"])

    @property
    def objective(self) -> float | None:
        """The value by which it is ranked."""
        return self._now()["objective"]

    @property
    def cost(self) -> float | None:
        return self._now()["cost"]

    @property
    def artifacts(self) -> list[Artifact]:
        return list_artifacts(self.name)

    def curves(self, *names: str) -> dict[str, list[tuple[float, float | None]]]:
        """Each metric's steps and values, or those of `names`."""
        with Client.from_environment() as client:
            return client.metrics(self.name, names=names)

    def dataframe(self, *names: str) -> Any:
        """Its curves as a pandas DataFrame, with a row for each step."""
        return frames.curves_frame(self.curves(*names))

    def logs(
        self,
        *,
        tail_lines: int | None = None,
        show_build_logs: bool = False,
        node: int | None = None,
    ) -> str:
        """Of a group, all nodes' lines with labels, unless a `node` is given."""
        with Client.from_environment() as client:
            blocks = read_logs(
                client, self.name, tail_lines=tail_lines, build=show_build_logs, node=node
            )
            return b"".join(blocks).decode(errors="replace")

    def wait(self, timeout: float | None = None) -> str:
        """Its final state. Raises TimeoutError after `timeout` seconds, and leaves it running."""
        with Client.from_environment() as client:
            return client.wait("experiment", self.name, timeout)

    def stop(self) -> None:
        """Returns once it has ended, with its artifacts stored."""
        with Client.from_environment() as client:
            client.stop("experiment", self.name)
            client.wait("experiment", self.name)

    def retry(self) -> None:
        """Queue it again, if it failed."""
        with Client.from_environment() as client:
            client.retry(self.name)
        self._known = None

    def preempt(self, *, notice: bool = True, node: int = 0) -> None:
        """Rehearse a spot reclaim. Returns once the present Attempt has ended."""
        with Client.from_environment() as client:
            self._known, _ = client.preempt(self.name, notice=notice, node=node)

    def delete(self) -> None:
        with Client.from_environment() as client:
            client.delete("experiment", self.name)
        self._known = None

    @classmethod
    def _from_view(cls, view: ExperimentView, run: str) -> Self:
        experiment = cls(owner_in(run) + view["name"])
        experiment._known = view
        return experiment

    def _with_values(self) -> ExperimentView:
        """They never change, except that a Bayesian search chooses them at the start."""
        known = self._known
        return known if known and (known["params"] or known["attempts"]) else self._now()

    def _now(self) -> ExperimentView:
        if self._known is None or self._known["state"] not in _SETTLED:
            with Client.from_environment() as client:
                self._known = client.experiment(self.name)
        return self._known
