"""One Attempt on one node, from a claimed Placement to its report."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence

from gridrun.agent.artifacts import Artifacts
from gridrun.agent.bench import Bench
from gridrun.agent.command import command_line, experiment_variables, why_it_cannot_start
from gridrun.agent.commands import BuildCommands, Commands, Ended
from gridrun.agent.reporting import ServerLink
from gridrun.agent.supervised import Exit
from gridrun.agent.workspace import Changes, Workspace
from gridrun.spec.datastores import with_paths
from gridrun.spec.errors import GridError, Superseded
from gridrun.spec.protocol import Assignment, Briefing, Built, Launch, Outcome, Report
from gridrun.spec.states import State
from gridrun.spec.units import MIB, count

_NAMED_FILES = 5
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
        self.commands = Commands(bench, briefing, launch.placement)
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
        def on_stop(is_unheard: bool) -> None:
            self.commands.stop(State.CANCELLED, "stopped on request", at_once=is_unheard)

        artifacts = None
        with self._link.reporting(self._assignment.heartbeat_seconds, on_stop), self._recorded():
            workspace, argv, env = self._set_up()
            stored = Artifacts(
                workspace, self._link.depot, self._spec.code.snapshot, self._bench.folder
            )
            with stored.syncing(self._link.add_sync):
                self._work(workspace, argv, env)
            artifacts = self._store(workspace, stored)
        for note in self._notes:
            self._log.say(note)
        state, reason = self._outcome.state, self._outcome.reason
        exit_code = self._outcome.exit_code if self._exit_code is None else self._exit_code
        outcome = Outcome(state=state, reason=reason, exit_code=exit_code)
        return Report(outcome=outcome, artifacts=artifacts, notes=self._notes)

    def _set_up(self) -> tuple[Workspace, list[str], dict[str, str]]:
        bench, link, briefing = self._bench, self._link, self._briefing
        is_new = bench.prepared is None
        shell = BuildCommands(self.commands, bench, link.build_log)
        prepared = bench.prepare(self._launch.run, briefing, link.depot, shell)
        if self._spec.builds and is_new:
            bench.build_output = link.build_log.tail()
            link.built(Built(packages=prepared.packages))
        elif self._spec.builds:
            link.build_log.write(bench.build_output)
        bench.bring_data(briefing, link.depot, self._log.say, self.commands.check_not_stopped)
        workspace = bench.clean_workspace(briefing, link.depot, prepared)
        self._notes += bench.notices
        env = prepared.variables_for(workspace.root, briefing.variables)
        env |= {
            key: value
            for key, value in self._spec.env.items()
            if key in self._spec.environment.variables and value is not None
        }
        env = experiment_variables(env, briefing, self._assignment, self._launch.placement)
        if scratch := self._spec.scratch_path:
            env["GRID_SCRATCH"] = os.path.normpath(workspace.start / bench.relocated(scratch))
        if bench.datastores_folder:
            env["GRID_DATASTORES"] = bench.datastores_folder
        paths = {
            spelling: os.path.normpath(workspace.start / one.path)
            for one in self._spec.datastores
            for spelling in one.spellings
        }
        args = [bench.relocated(with_paths(arg, paths)) for arg in self._assignment.args]
        return workspace, command_line(self._spec.script, args, prepared.python), env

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
                raise Ended(State.FAILED, self._explain(ended, since, workspace))
        for action in actions.experiment_end:
            with self._recorded():
                self._act("on_experiment_end", action, workspace, env)
        with self._recorded():
            if self._bench.supervisor.sweep(self._spec.grace):
                self._log.say("Ended the processes that the Experiment left running.")

    def _act(self, hook: str, action: str, workspace: Workspace, env: dict[str, str]) -> None:
        self._log.say(f"{hook}: {action}")
        since = self._log.size
        is_farewell = hook == "on_experiment_end"
        ended = self._command(["bash", "-e", "-c", action], workspace, env, is_farewell=is_farewell)
        if ended.status:
            why = self._explain(ended, since, workspace)
            raise Ended(State.FAILED, f"the {hook} action `{action[:200]}` failed: {why}")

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
        if shutil.disk_usage(self._bench.folder).free < _NEARLY_FULL:
            advice = "The disk of GRID_HOME is full, so the log may lack its end."
        return f"{reason.rstrip('.')}. {advice}" if advice else reason

    def _store(self, workspace: Workspace, stored: Artifacts) -> str | None:
        try:
            changes = workspace.changes(at_rest=True)
            self._keep_files_above(workspace, changes)
            snapshot = stored.store(changes, at_rest=True)
        except (GridError, OSError) as error:
            kept = self._keep_whole(workspace)
            raise Ended(State.FAILED, f"its artifacts were not stored: {error} {kept}") from error
        if stored.problems:
            self._notes.append(
                f"Not stored: {_some(stored.problems)}. {self._keep_whole(workspace)}"
            )
        else:
            self._bench.last_changes = changes
        return snapshot

    def _keep_files_above(self, workspace: Workspace, changes: Changes) -> None:
        if not changes.above:
            return
        kept = self._bench.kept / self._assignment.experiment_name
        for path in changes.above:
            source = os.path.normpath(workspace.root / path)
            parts = path.split("/")
            up = parts.count("..")
            target = kept.joinpath(f"{up}-up" if up > 1 else "", *parts[up:])
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(source, target)
        seen = [os.path.relpath(workspace.root / path, workspace.start) for path in changes.above]
        self._notes.append(
            f"{count(len(seen), 'file')} written outside the working folder, and so not stored as "
            f"artifacts: {_some(seen)}. Kept in {kept} until the Run is deleted; to share such a "
            "folder, use --mount."
        )

    def _keep_whole(self, workspace: Workspace) -> str:
        kept = self._bench.kept / f"unstored-{self._launch.placement}"
        workspace.top.rename(kept)
        return f"The working folder is kept in {kept / workspace.root.relative_to(workspace.top)}."

    @contextlib.contextmanager
    def _recorded(self) -> Iterator[None]:
        """The first thing that goes wrong in such a block is the outcome; later ones are notes."""
        try:
            yield
        except Superseded:
            raise
        except (Ended, GridError, OSError) as error:
            failed = Outcome(state=State.FAILED, reason=str(error))
            outcome = error.outcome if isinstance(error, Ended) else failed
            if self._outcome.state == State.SUCCEEDED:
                self._outcome = outcome
            elif outcome.reason != self._outcome.reason:
                self._notes.append(f"Also, {outcome.reason}")


def _some(paths: Sequence[str]) -> str:
    rest = f" and {len(paths) - _NAMED_FILES:,} more" if len(paths) > _NAMED_FILES else ""
    return ", ".join(sorted(paths)[:_NAMED_FILES]) + rest
