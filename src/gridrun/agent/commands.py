"""Runs the commands of one Attempt, and knows why it stopped any. An exit code cannot tell."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gridrun.agent.bench import Bench
from gridrun.agent.command import needs_terminal
from gridrun.agent.reporting import Spool
from gridrun.agent.supervised import Exit, Job
from gridrun.spec.protocol import PLACEMENT_VARIABLE, Briefing, Outcome
from gridrun.spec.states import State
from gridrun.spec.units import format_duration, format_size


class Ended(Exception):
    """The Attempt ends here, with this outcome."""

    def __init__(self, state: State, reason: str, exit_code: int | None = None) -> None:
        self.outcome = Outcome(state=state, reason=reason, exit_code=exit_code)


class Commands:
    def __init__(self, bench: Bench, briefing: Briefing, placement: str) -> None:
        self._bench = bench
        self._spec = briefing.spec
        self._placement = placement
        self._secrets = [
            briefing.variables.get(key, "")
            for key, value in self._spec.env.items()
            if value is None
        ]
        self._stop: tuple[State, str, float] | None = None

    def stop(self, state: State, reason: str, *, at_once: bool = False) -> None:
        """Safe from any thread, and from a signal handler. The first reason stands."""
        if self._stop is None:
            self._stop = (state, reason, 0 if at_once else self._spec.grace)

    def check_not_stopped(self) -> None:
        if self._stop is not None:
            raise Ended(*self._stop[:2])

    def run(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        log: Spool,
        *,
        build_copy: Path | None = None,
        is_farewell: bool = False,
    ) -> Exit:
        """Raises Ended if it was stopped, and OSError if it cannot start.

        `build_copy` makes it a step of a build, whose output goes to that file too.
        A farewell command starts even after a stop, and is then killed when the grace period ends.
        """
        if not is_farewell:
            self.check_not_stopped()
        is_build = build_copy is not None
        job = Job(
            argv=argv,
            cwd=str(cwd),
            env={**env, "PWD": str(cwd), PLACEMENT_VARIABLE: self._placement},
            logs=[str(path) for path in (log.path, build_copy) if path],
            placement=self._placement,
            umask=self._spec.umask,
            limits=self._spec.limits,
            secrets=self._secrets,
            terminal=not is_build and needs_terminal(argv),
        )
        look_at_memory = self._memory_guard(None if is_build else self._spec.needs.memory)
        is_after_stop = is_farewell and self._stop is not None
        spared_until = time.monotonic() + (self._spec.grace if is_after_stop else 0)
        obeyed: tuple[State, str, float] | None = None

        def watch() -> float | None:
            nonlocal obeyed
            look_at_memory()
            if self._stop is not None and time.monotonic() >= spared_until:
                obeyed = self._stop
            return None if obeyed is None else 0 if is_after_stop else obeyed[2]

        ended = self._bench.supervisor.run(job, watch)
        if obeyed is None:
            return ended
        state, reason, grace = obeyed
        if is_after_stop:
            log.say(f"Killed the action after {format_duration(self._spec.grace)} of grace.")
        elif ended.outlived_grace and grace:
            reason += f", and killed after {format_duration(grace)} of grace"
        raise Ended(state, reason, ended.code)

    def _memory_guard(self, limit: int | None) -> Callable[[], None]:
        if not limit:
            return lambda: None
        from gridrun.agent.memory import MemoryWatch

        memory = MemoryWatch(self._bench.supervisor.pid, limit)

        def look() -> None:
            if self._stop is None and (used := memory.excess()):
                sizes = f"it used {format_size(used)}, and --memory allows {format_size(limit)}"
                self.stop(State.FAILED, f"out of memory: {sizes}", at_once=True)

        return look


class BuildCommands:
    """The shell that an environment's build runs its commands in."""

    def __init__(self, commands: Commands, bench: Bench, log: Spool) -> None:
        self._commands = commands
        self._bench = bench
        self._log = log

    def run(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], copy: Path) -> int:
        ended = self._commands.run(argv, cwd, env, self._log, build_copy=copy)
        self._bench.supervisor.sweep(0)
        return ended.code

    def say(self, line: str) -> None:
        self._log.say(line)

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)
        self._commands.check_not_stopped()
