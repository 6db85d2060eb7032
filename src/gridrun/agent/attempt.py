"""One Attempt on one node, from a claimed Placement to its report."""

import contextlib
import dataclasses
import math
import os
import shutil
from collections.abc import Iterator, Sequence

from gridrun.agent.artifacts import Artifacts
from gridrun.agent.background import beside
from gridrun.agent.bench import Bench
from gridrun.agent.command import command_line, why_it_cannot_start
from gridrun.agent.commands import BuildCommands, Commands, Ended
from gridrun.agent.invocation import script_args, script_variables
from gridrun.agent.keeping import Keeper
from gridrun.agent.reporting import ServerLink
from gridrun.agent.supervised import Exit, SupervisorLost
from gridrun.agent.syncing import Syncer, sync_interval
from gridrun.agent.workspace import Workspace
from gridrun.spec.errors import Damaged, GridError, Superseded
from gridrun.spec.protocol import (
    Assignment,
    Briefing,
    Built,
    Cause,
    Launch,
    Orders,
    Outcome,
    Peer,
    Report,
)
from gridrun.spec.states import State
from gridrun.spec.units import MIB

_ABORTED = "stopped, as another node did not succeed"
_GRACE_SHARE = 0.5
_NEARLY_FULL = 4 * MIB


class Attempt:
    def __init__(
        self,
        launch: Launch,
        assignment: Assignment,
        briefing: Briefing,
        bench: Bench,
        link: ServerLink,
    ) -> None:
        self.commands = Commands(bench, briefing, launch.marker, assignment.seconds_used)
        self._launch = launch
        self._assignment = assignment
        self._briefing = briefing
        self._spec = briefing.spec
        self._bench = bench
        self._link = link
        self._log = link.run_log
        self._outcome = Outcome(state=State.SUCCEEDED)
        self._exit_code: int | None = None
        self._notes: list[str] = []

    def run(self) -> Report:
        artifacts, resumable, damaged_sync = None, True, None
        reporting = self._link.reporting(self._assignment.heartbeat_seconds, self._obey)
        with reporting, self._listening(), self._recorded():
            workspace, python, env = self._set_up()
            stored = Artifacts(
                workspace, self._link.depot, self._spec.code.snapshot, self._bench.folder
            )
            keeper = Keeper(workspace, stored, self._bench, self._assignment, self._launch.marker)
            try:
                keeper.bring_back(self._say, self.commands.check_not_stopped)
            except Damaged as error:
                damaged_sync = keeper.restoring
                raise Ended(State.FAILED, str(error), cause="lost") from error
            argv, env = self._invocation(workspace, python, env)
            interval = sync_interval(self._briefing.variables)
            syncer = self.commands.syncer = Syncer(workspace, stored, interval, self._link.add_sync)
            syncer.is_in_doubt = self.commands.is_in_doubt
            with beside(syncer.run):
                self._work(workspace, argv, env)
            resumable = syncer.finish()
            artifacts = keeper.store(self._notes.append)
        for note in self._notes:
            self._say(note)
        if self._outcome.cause in ("preempted", "lost"):
            self._say(f"Attempt {self._assignment.attempt} ended: {self._outcome.reason}.")
        exit_code = self._outcome.exit_code if self._exit_code is None else self._exit_code
        reason = self._outcome.reason and self.commands.hide(self._outcome.reason)
        return Report(
            outcome=dataclasses.replace(self._outcome, reason=reason, exit_code=exit_code),
            artifacts=artifacts,
            resumable=resumable,
            damaged_sync=damaged_sync,
            seconds=self.commands.seconds,
            notes=list(map(self.commands.hide, self._notes)),
        )

    def preempt(self, how: str, seconds_left: float = math.inf) -> None:
        # The rest of the notice is for storing the working folder.
        self.commands.stop(
            State.FAILED, f"preempted {how}", "preempted", within=seconds_left * _GRACE_SHARE
        )
        self._announce(is_echo=False)

    def _announce(self, *, is_echo: bool) -> None:
        if self._assignment.nodes > 1:
            self._link.announce_trouble(is_echo=is_echo)

    def _say(self, line: str) -> None:
        self._log.say(self.commands.hide(line))

    def _obey(self, orders: Orders | None) -> None:
        """None says that the Placement is over, so that nothing more of it will be taken."""
        if orders is None or orders.stop:
            self.commands.stop(
                State.CANCELLED, "stopped on request", within=math.inf if orders else 0
            )
        elif orders.preempt:
            self.preempt("by `grid preempt`")
        elif orders.abort and self._outcome.state == State.SUCCEEDED:
            self.commands.stop(State.FAILED, _ABORTED)

    def _listening(self) -> contextlib.AbstractContextManager[None]:
        if not (cloud := self._launch.cloud):
            return contextlib.nullcontext()
        from gridrun.agent.spot import watch_for_reclaim

        def on_notice(words: str, seconds_left: float) -> None:
            self.preempt(f"({words})", seconds_left)

        address = self._launch.metadata_address
        return beside(lambda over: watch_for_reclaim(cloud, address, over, on_notice))

    def _set_up(self) -> tuple[Workspace, str | None, dict[str, str]]:
        bench, link, briefing = self._bench, self._link, self._briefing
        is_new = bench.prepared is None
        shell = BuildCommands(self.commands, bench, link.build_log)
        prepared = bench.prepare(
            f"{self._launch.run}.{self._assignment.round}", briefing, link.depot, shell
        )
        if self._spec.builds and is_new:
            bench.build_output = link.build_log.tail()
            link.built(Built(packages=prepared.packages))
        elif self._spec.builds:
            link.build_log.write(bench.build_output)
        bench.bring_data(briefing, link.depot, self._say, self.commands.check_not_stopped)
        workspace = bench.clean_workspace(briefing, link.depot, prepared)
        self._notes += bench.notices
        base = prepared.variables_for(workspace.root, briefing.variables)
        assignment, placement = self._assignment, self._launch.marker
        env = script_variables(base, briefing, assignment, placement, bench, workspace)
        return workspace, prepared.python, env

    def _invocation(
        self, workspace: Workspace, python: str | None, env: dict[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """In a group, it waits until all nodes are ready."""
        assignment = self._assignment
        args = script_args(self._spec, assignment, self._bench, workspace)
        argv = command_line(self._spec.script, args, python)
        if assignment.nodes > 1:
            me = Peer(address=self._launch.address, port=0, gpus=len(assignment.allocation.gpus))
            self._link.gather(me, self.commands.check_not_stopped)
        return argv, env

    def _work(self, workspace: Workspace, argv: list[str], env: dict[str, str]) -> None:
        actions = self._spec.actions
        with self._recorded():
            for action in actions.experiment_start:
                self._act("on_experiment_start", action, workspace, env)
            since = self._log.size
            try:
                ended = self._command(argv, workspace, env)
            except Ended as stopped:
                self._exit_code = stopped.outcome.exit_code
                raise
            self._exit_code = ended.code
            if ended.status:
                raise Ended(State.FAILED, self._explain(ended, since, workspace), cause="script")
        for action in actions.experiment_end:
            with self._recorded():
                self._act("on_experiment_end", action, workspace, env)
        with self._recorded():
            if self._bench.supervisor.sweep(self._spec.grace):
                self._say("Ended the processes that the Experiment left running.")

    def _act(self, hook: str, action: str, workspace: Workspace, env: dict[str, str]) -> None:
        self._say(f"{hook}: {action}")
        since = self._log.size
        is_farewell = hook == "on_experiment_end"
        ended = self._command(["bash", "-e", "-c", action], workspace, env, is_farewell=is_farewell)
        if ended.status:
            why = self._explain(ended, since, workspace)
            shown = self.commands.hide(action)[:200]
            raise Ended(State.FAILED, f"the {hook} action `{shown}` failed: {why}", cause="script")

    def _command(
        self,
        argv: Sequence[str],
        workspace: Workspace,
        env: dict[str, str],
        *,
        is_farewell: bool = False,
    ) -> Exit:
        try:
            return self.commands.run(argv, workspace.start, env, self._log, is_farewell=is_farewell)
        except OSError as error:
            raise Ended(State.FAILED, why_it_cannot_start(error, argv, workspace.start)) from error

    def _explain(self, ended: Exit, since: int, workspace: Workspace) -> str:
        from gridrun.agent.diagnosis import explain_exit
        from gridrun.spec.left_out import advice_for_failure
        from gridrun.spec.remote_advice import for_portable_run

        tail, code, status = self._log.tail(since), self._spec.code, ended.status
        reason = explain_exit(
            exit_code=status if status > 0 else None,
            signal=-status if status < 0 else None,
            log_tail=tail.replace(os.fsencode(workspace.start) + b"/", b""),
        )
        advice = advice_for_failure(
            tail.decode(errors="replace"),
            code.left_out,
            root=code.root,
            start_folder=code.start_folder,
            working_root=str(workspace.root),
        )
        if advice and self._spec.environment.portable:
            advice = for_portable_run(advice)
        if shutil.disk_usage(self._bench.folder).free < _NEARLY_FULL:
            advice = "The disk of GRID_HOME is full, so the log may lack its end."
        return f"{reason.rstrip('.')}. {advice}" if advice else reason

    @contextlib.contextmanager
    def _recorded(self) -> Iterator[None]:
        """The first thing that goes wrong in such a block is the outcome; later ones are notes."""
        try:
            yield
        except Superseded:
            raise
        except (Ended, GridError, OSError) as error:
            cause: Cause | None = "lost" if isinstance(error, SupervisorLost) else None
            failed = Outcome(state=State.FAILED, reason=str(error), cause=cause)
            outcome = error.outcome if isinstance(error, Ended) else failed
            if self._outcome.state == State.SUCCEEDED:
                if outcome.reason is not None and outcome.reason.startswith(_ABORTED):
                    outcome = dataclasses.replace(outcome, state=State.CANCELLED, is_echo=True)
                self._outcome = outcome
                self._announce(is_echo=outcome.is_echo)
            elif outcome.reason != self._outcome.reason:
                self._notes.append(f"Also, {outcome.reason}")
