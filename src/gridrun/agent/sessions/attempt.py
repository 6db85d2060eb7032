"""One stretch of a Session's running, from its claim to its pause."""

import contextlib
import dataclasses
import functools
import math
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gridrun.agent.attempt import Attempt
from gridrun.agent.background import beside
from gridrun.agent.commands import Commands, Ended
from gridrun.agent.sessions import services
from gridrun.agent.sessions.furnishing import furnish
from gridrun.agent.sessions.home import HomeFolder
from gridrun.agent.sessions.stage import Stage
from gridrun.agent.sessions.tunnel import hold_tunnel
from gridrun.agent.syncing import sync_interval
from gridrun.agent.workspace import Workspace
from gridrun.spec.errors import GridError, Superseded
from gridrun.spec.host import remove_tree, write_private
from gridrun.spec.names import SESSION_MARK
from gridrun.spec.protocol import Orders, Report, SessionNews
from gridrun.spec.states import State
from gridrun.spec.units import format_duration
from gridrun.spec.wire import encode

_SAVE_SECONDS = 300.0
_STORE_PATIENCE = 15.0  # somebody waits for a pause, and nothing is lost by refusing it
_LONGEST_FOLDER = 80  # a socket's path has about 100 bytes
_MOST_DEATHS, _DEATH_SECONDS = 3, 60
_STALE_ORDER_SECONDS = 2  # an order that was on its way when the pause was refused
_RETELL_SECONDS = 1
_PAUSED = "paused"
_OF_AN_EXPERIMENT = ("GRID_RUN_", "GRID_EXPERIMENT_", "GRID_ATTEMPT", "PAGER", "GIT_PAGER")


class SessionAttempt(Attempt):
    """A pause saves while all still runs, so that one which cannot save has stopped nothing. Then
    it stops all, and saves what has changed since.
    """

    _stage: Stage | None = None
    _is_serving = False  # so there may be work in the home folder that is not saved
    _is_abandoned = False
    _wish: str | None = None  # why it should pause
    _trouble: str | None = None  # with the last save
    _refused_at = -math.inf
    _tell_at = math.inf  # when to repeat news that the server did not take

    def run(self) -> Report:
        self._link.store_patience = _STORE_PATIENCE
        reporting = self._link.reporting(self._assignment.heartbeat_seconds, self._obey)
        with reporting, self._listening(), self._recorded(), self._staged() as stage:
            workspace, python, env = self._set_up()
            home = self._home(workspace)
            with beside(functools.partial(hold_tunnel, self._link.http, stage)):
                self._serve(home, stage, self._furnished(stage, python, env))
        for note in self._notes:
            self._say(note)
        reason = self._outcome.reason
        shown = None if reason is None or reason.startswith(_PAUSED) else self.commands.hide(reason)
        return Report(outcome=dataclasses.replace(self._outcome, reason=shown, exit_code=None))

    def _obey(self, orders: Orders | None) -> None:
        if orders is None:
            self._is_abandoned = True
            self.commands.stop(State.CANCELLED, _PAUSED, within=0)
        elif orders.stop and not self._is_serving:
            self.commands.stop(State.CANCELLED, _PAUSED)
        elif orders.stop and time.monotonic() - self._refused_at > _STALE_ORDER_SECONDS:
            self._wish = _PAUSED

    @contextlib.contextmanager
    def _staged(self) -> Iterator[Stage]:
        visit, folder = self._assignment.visit, self._bench.folder / "stage"
        assert visit is not None
        if len(bytes(folder)) > _LONGEST_FOLDER:
            folder = Path(tempfile.mkdtemp(prefix="grid-session-", dir="/tmp"))
        remove_tree(folder)
        folder.mkdir(mode=0o700)
        self._stage = Stage(
            name=self._briefing.run_name.removeprefix(SESSION_MARK),
            owner_name=visit.owner_name,
            home=str(self._bench.session_home),
            folder=str(folder),
            jupyter_path=visit.jupyter_path,
        )
        try:
            write_private(self._stage.host_key, visit.host_key.encode())
            yield self._stage
        finally:
            remove_tree(folder)

    def _code_root(self, workspace: Workspace) -> Path:
        """The copy that its owner edits."""
        folder = self._spec.session and self._spec.session.code_folder
        return self._bench.session_home / os.path.basename(folder) if folder else workspace.root

    def _home(self, workspace: Workspace) -> HomeFolder:
        session, link = self._spec.session, self._link
        assert session is not None

        def furnish_first(folder: Path) -> None:
            place = folder / os.path.basename(session.code_folder or "")
            self._bench.copy_code(self._briefing, link.depot, place)
            folder.chmod(0o700)

        home = HomeFolder(self._bench.session_home, link.depot, lambda id: link.add_sync(id, True))
        saved = next((point.snapshot for point in self._assignment.resume_from), None)
        try:
            home.bring_back(saved, furnish_first, self.commands.check_not_stopped)
        except Superseded:
            raise
        except (GridError, OSError) as error:
            raise GridError(f"its home folder was not brought back: {error}") from error
        spec = self._spec
        points = [*(one.path for one in spec.mounts), *(one.path for one in spec.datastores)]
        for path in (*points, spec.scratch_path):
            if path and not os.path.isabs(path):
                self._link_mount(home.path / path, workspace.start / path)
        return home

    def _link_mount(self, link: Path, target: Path) -> None:
        """What the user has put in its place stays."""
        with contextlib.suppress(OSError):
            link.unlink() if link.is_symlink() else link.rmdir()
        try:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
        except OSError as error:
            self._say(f"The mount at {target} cannot be shown at {link}: {error.strerror}.")

    def _furnished(self, stage: Stage, python: str | None, env: dict[str, str]) -> dict[str, str]:
        visit, launch = self._assignment.visit, self._launch
        assert visit is not None
        env = {key: value for key, value in env.items() if not key.startswith(_OF_AN_EXPERIMENT)}
        env |= {
            "HOME": stage.home,
            "GRID_SESSION_NAME": stage.name,
            "GRID_SESSION_ID": launch.run,
            "GRID_URL": visit.url or launch.server,
            "GRID_API_KEY": visit.api_key,
        }
        if launch.authority:
            write_private(path := Path(stage.folder, "authority.pem"), launch.authority.encode())
            env["GRID_CA_FILE"] = str(path)

        def run(argv: Sequence[str], variables: Mapping[str, str]) -> int:
            return self.commands.run(argv, Path(stage.home), variables, self._log).code

        datastores = self._bench.datastores_folder
        return furnish(stage, python=python, env=env, datastores=datastores, run=run, say=self._say)

    def _serve(self, home: HomeFolder, stage: Stage, env: dict[str, str]) -> None:
        """Until it has ended for a reason, with its home folder saved if that can be done."""
        write_private(plan := Path(stage.folder, "stage.json"), encode(stage))
        while True:
            try:
                with beside(functools.partial(self._look_after, home, stage)):
                    self._run_services(services.command(plan), home.path, env)
            except Ended as ended:
                outcome = ended.outcome
            self._bench.supervisor.sweep(0)
            if self._is_abandoned or self._save(home, at_rest=True):
                raise Ended(outcome.state, outcome.reason or _PAUSED, cause=outcome.cause)
            if outcome.state != State.CANCELLED:
                reason = f"{outcome.reason}. Its last changes were {self._trouble}"
                raise Ended(outcome.state, reason, cause=outcome.cause)
            self.commands = Commands(self._bench, self._briefing, self._launch.marker, 0)
            stage.ready.unlink(missing_ok=True)
            self._refuse_to_pause()

    def _run_services(self, argv: Sequence[str], home: Path, env: Mapping[str, str]) -> None:
        """Raises Ended."""
        deaths: list[float] = []
        while len(deaths) < _MOST_DEATHS:
            try:
                status = self.commands.run(argv, home, env, self._log).code
            except OSError as error:
                raise Ended(State.FAILED, f"its services cannot start: {error}") from error
            self._say(f"The Session's services exited with {status}.")
            now = time.monotonic()
            deaths = [*(at for at in deaths if now - at < _DEATH_SECONDS), now]
        raise Ended(State.FAILED, "its services keep exiting; `grid session logs` shows why")

    def _look_after(self, home: HomeFolder, stage: Stage, over: threading.Event) -> None:
        while not stage.ready.exists():
            if over.wait(0.01):
                return
        self._is_serving = True
        interval = sync_interval(self._briefing.variables, _SAVE_SECONDS)
        limit = (self._spec.session and self._spec.session.idle_timeout) or math.inf
        # A new home folder is saved at once, so that no resume has to start without one.
        due_at = time.monotonic() + interval * bool(self._assignment.resume_from)
        stamp, used_at = _changed_at(stage.used), time.monotonic()
        with contextlib.suppress(Superseded):
            self._tell()
            while not over.wait(0.05):
                now = time.monotonic()
                if stamp != (stamp := _changed_at(stage.used)):
                    used_at = now
                if self._wish is None and now - used_at > limit:
                    self._wish, used_at = f"it was idle for {format_duration(limit)}", now
                if self.commands.stopping_seconds is not None:
                    continue
                if now >= self._tell_at:
                    self._tell()
                if wish := self._wish:
                    if not self._save(home, at_rest=False):
                        self._refuse_to_pause()
                    elif self._wish == _PAUSED or stamp == _changed_at(stage.used):
                        self.commands.stop(State.CANCELLED, self._wish or wish)
                    self._wish = None
                elif now >= due_at:
                    had_trouble = self._trouble
                    if not self._save(home, at_rest=False) or had_trouble:
                        self._tell()
                    due_at = time.monotonic() + interval

    def _save(self, home: HomeFolder, *, at_rest: bool) -> bool:
        try:
            home.save(at_rest=at_rest)
            self._trouble = None
        except Superseded:
            raise
        except (GridError, OSError) as error:
            self._trouble = self.commands.hide(f"not saved: {error}")
            self._say(f"The home folder was {self._trouble}")
        return self._trouble is None

    def _refuse_to_pause(self) -> None:
        self._tell(stays=True)
        self._wish, self._refused_at = None, time.monotonic()

    def _tell(self, *, stays: bool = False) -> None:
        """A server that does not hear that it `stays` goes on asking for the pause."""
        stage, troubles = self._stage, []
        assert stage is not None
        if self._trouble:
            troubles.append(f"{'it goes on, as ' * stays}its home folder was {self._trouble}")
        with contextlib.suppress(OSError):
            troubles += stage.ready.read_text(errors="replace").splitlines()
        has_jupyter = stage.socket("jupyter").exists()
        news = SessionNews(trouble=" ".join(troubles) or None, has_jupyter=has_jupyter, stays=stays)
        try:
            self._link.tell_of_session(news)
            self._tell_at = math.inf
        except Superseded:
            raise
        except GridError:  # a server that has no room for a save may have none for this either
            self._tell_at = time.monotonic() + _RETELL_SECONDS


def _changed_at(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None
