"""Makes the image of a Run's Dockerfile, by the commands that its backend chose."""

import contextlib
import math
import os
import time
from collections.abc import Mapping

from gridrun.agent.bench import Bench
from gridrun.agent.commands import BuildCommands, Commands, Ended
from gridrun.agent.reporting import ServerLink
from gridrun.spec.errors import GridError, Superseded
from gridrun.spec.protocol import Assignment, Briefing, Launch, Orders, Outcome, Report
from gridrun.spec.states import State

_STOPPED = "stopped on request"
_TIDYING_SECONDS = 10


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
        self._is_stopped = False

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
        if self._is_stopped and outcome.state == State.FAILED:
            outcome = Outcome(state=State.CANCELLED, reason=_STOPPED)
        return Report(outcome=outcome)

    def preempt(self, how: str) -> None:
        self._commands.stop(State.FAILED, f"preempted {how}", "preempted")

    def _obey(self, orders: Orders | None) -> None:
        if orders is None or orders.stop:
            self._is_stopped = True
            self._fail_the_step()
            self._commands.stop(State.CANCELLED, _STOPPED, within=math.inf if orders else 0)
        elif orders.preempt:
            self.preempt("by `grid preempt`")

    def _fail_the_step(self) -> None:
        """Podman removes its working container after a failed RUN, and not after a signal."""
        import psutil

        deadline = time.monotonic() + _TIDYING_SECONDS
        if (main := self._bench.supervisor.main) is None:
            return
        with contextlib.suppress(psutil.Error, OSError):
            builder, ours = psutil.Process(main), os.readlink("/proc/self/ns/pid")
            for process in builder.children(recursive=True):
                if os.readlink(f"/proc/{process.pid}/ns/pid") != ours:
                    process.kill()  # the first of its namespace, which takes the others along
                    while builder.is_running() and time.monotonic() < deadline:
                        time.sleep(0.05)
                    return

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
