"""Makes the image of a Run's Dockerfile, by the commands that its backend chose."""

import math
from collections.abc import Mapping

from gridrun.agent.bench import Bench
from gridrun.agent.commands import BuildCommands, Commands, Ended
from gridrun.agent.reporting import ServerLink
from gridrun.spec.errors import GridError, Superseded
from gridrun.spec.protocol import Assignment, Briefing, Launch, Orders, Outcome, Report
from gridrun.spec.states import State


class ImageBuild:
    """The commands get the machine's variables: the Run's own and its secrets are the script's."""

    def __init__(
        self,
        launch: Launch,
        assignment: Assignment,
        briefing: Briefing,
        bench: Bench,
        link: ServerLink,
        machine: Mapping[str, str],
    ) -> None:
        self._commands = Commands(bench, briefing, launch.marker, 0)
        self._launch = launch
        self._assignment = assignment
        self._briefing = briefing
        self._bench = bench
        self._link = link
        self._machine = machine

    def run(self) -> Report:
        outcome = Outcome(state=State.SUCCEEDED)
        with self._link.reporting(self._assignment.heartbeat_seconds, self._obey):
            try:
                self._build()
            except Superseded:
                raise
            except Ended as ended:
                outcome = ended.outcome
            except (GridError, OSError) as error:
                outcome = Outcome(state=State.FAILED, reason=self._commands.hide(str(error)))
        return Report(outcome=outcome)

    def preempt(self, how: str) -> None:
        self._commands.stop(State.FAILED, f"preempted {how}", "preempted")

    def _obey(self, orders: Orders | None) -> None:
        if orders is None or orders.stop:
            self._commands.stop(
                State.CANCELLED, "stopped on request", within=math.inf if orders else 0
            )
        elif orders.preempt:
            self.preempt("by `grid preempt`")

    def _build(self) -> None:
        from gridrun.agent.environment.log import Steps
        from gridrun.spec.host import remove_tree

        bench, dockerfile = self._bench, self._briefing.spec.dockerfile
        context, log = bench.folder / "context", bench.folder / "image.log"
        steps = Steps(log, BuildCommands(self._commands, bench, self._link.build_log))
        try:
            bench.restore_code(self._briefing, self._link.depot, context)
            if dockerfile and not (context / dockerfile).is_file():
                raise GridError(f"{dockerfile} is not among the code that was sent")
            for argv in self._launch.image_commands:
                what = f"{'Pushing the image of' if 'push' in argv else 'Building'} {dockerfile}"
                steps.run(what, argv, cwd=context, env=self._machine)
        finally:
            remove_tree(context)
