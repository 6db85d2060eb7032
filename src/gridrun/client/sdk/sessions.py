"""Sessions, for programs."""

import dataclasses
import os
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from gridrun.client import session_changes as changes
from gridrun.client.api import Client
from gridrun.client.sdk.settings import Resources, ScratchSpace
from gridrun.client.sdk.starting import Datastores, listed, several, store
from gridrun.client.ssh import refresh_config, run_command
from gridrun.client.submit.session import plan_session
from gridrun.spec.errors import Conflict, InvalidInput, NotFound
from gridrun.spec.options import RunOptions
from gridrun.spec.sessions import MachineChange, SessionView
from gridrun.spec.wire import checked


class Session:
    """The Session of this name, or one to `start`. The other arguments describe a new one.

    They are as the flags of `grid session create`, and as those of `Run`.
    """

    def __init__(
        self,
        name: str | None = None,
        instance_type: str | None = None,
        disk_size_gb: float | None = None,
        datastore: Datastores = None,
        datastore_mount_dir: str | None = None,
        use_spot: bool | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        cluster: str | None = None,
        idle_timeout: str | float | None = None,
        resources: Resources | None = None,
        localdir: bool | None = None,
        repo: str | None = None,
        dependency_file: str | os.PathLike[str] | None = None,
        setup: str | Sequence[str] = (),
        framework: str | None = None,
        image: str | None = None,
        dockerfile: str | os.PathLike[str] | None = None,
        env: Mapping[str, str | None] | None = None,
        secrets: str | Sequence[str] = (),
        credentials: str | Sequence[str] = (),
        mount: str | Sequence[str] = (),
        scratch: ScratchSpace | None = None,
    ) -> None:
        self._name = name
        self._config = None if config is None else Path(config)
        self._datastores = listed(datastore)
        resources = resources or Resources()
        if resources.nodes not in (None, 1) or resources.procs_per_node is not None:
            raise InvalidInput("A Session is one machine. Leave out nodes and procs_per_node.")
        memory_gb = None if resources.memory_gb is None else f"{resources.memory_gb}G"
        options = RunOptions(
            name=name,
            cluster=cluster,
            idle_timeout=None if idle_timeout is None else str(idle_timeout),
            instance_type=instance_type or resources.instance_type,
            use_spot=resources.use_spot if use_spot is None else use_spot,
            cpus=resources.cpus,
            gpus=resources.gpus,
            storage_gb=resources.storage_gb if disk_size_gb is None else disk_size_gb,
            memory=resources.memory or memory_gb,
            exclusive=resources.exclusive,
            localdir=localdir,
            repo=repo,
            dependency_file=None if dependency_file is None else os.fspath(dependency_file),
            setup=several(setup),
            framework=framework,
            image=image,
            dockerfile=None if dockerfile is None else os.fspath(dockerfile),
            env=dict(env or {}),
            secret=several(secrets),
            credential=several(credentials),
            datastore_mount_dir=datastore_mount_dir,
            mount=several(mount),
            scratch_size=None if scratch is None else scratch.size_gb,
            scratch_mount_path=None if scratch is None else scratch.mount_path,
        )
        self._options = checked(dataclasses.asdict(options), RunOptions)
        self._has_unused_settings = bool(
            self._config or self._datastores or options != RunOptions(name=name)
        )

    def __repr__(self) -> str:
        return f"Session({self._name!r})"

    @property
    def name(self) -> str:
        if self._name is None:
            raise NotFound("This Session gets its name when it starts. Call start() first.")
        return self._name

    @property
    def exists(self) -> bool:
        """Whether the server has a Session of this name."""
        try:
            self._view()
        except NotFound:
            return False
        return True

    @property
    def status(self) -> str:
        return self._view()["state"]

    @property
    def reason(self) -> str | None:
        return self._view()["reason"]

    @property
    def instance_type(self) -> str | None:
        return self._view()["instance_type"]

    @property
    def cost(self) -> float | None:
        return self._view()["cost"]

    @property
    def jupyter_url(self) -> str | None:
        """A new one each time. It lets one browser in, once, for a short time."""
        return self._view()["jupyter_url"]

    def create(self) -> Self:
        """Returns once it is stored, and before it runs. Refused if the name is taken."""
        if self._name != self._options.name and self.exists:
            raise Conflict(f"{self._name} has been created already. Call start() to resume it.")
        store(self._options, self._config, self._datastores, plan_session, self._on_stored)
        return self

    def start(self) -> Self:
        """Create it, or resume the one of this name. Returns once it runs."""
        if not self.exists:
            store(self._options, self._config, self._datastores, plan_session, self._on_stored)
        else:
            if self._has_unused_settings:
                warnings.warn(f"{self.name} exists, and keeps the settings it has.", stacklevel=2)
            if self.wait() != "running":
                self.resume()
        with Client.from_environment() as client:
            changes.started(client, self.name)
        return self

    def wait(self, timeout: float | None = None) -> str:
        """Its state, once it is neither starting nor pausing. Raises TimeoutError."""
        with Client.from_environment() as client:
            return changes.settled(client, self.name, timeout=timeout)["state"]

    def pause(self) -> None:
        """Returns once it is saved. If that fails, it stays running, and this raises."""
        with Client.from_environment() as client:
            changes.pause(client, self.name)

    def resume(self) -> None:
        """Returns once it runs. If it cannot, it stays paused, and this raises."""
        with Client.from_environment() as client:
            changes.resume(client, self.name)

    def change_instance_type(self, instance_type: str, use_spot: bool | None = None) -> None:
        """Of a paused Session. A `use_spot` of None leaves that as it is."""
        change = checked({"instance_type": instance_type, "spot": use_spot}, MachineChange)
        with Client.from_environment() as client:
            for caution in changes.change_machine(client, self.name, change):
                warnings.warn(caution, stacklevel=2)

    def delete(self) -> None:
        """Delete it, with its home folder, whether or not it runs."""
        with Client.from_environment() as client:
            changes.delete(client, self.name)

    def exec(
        self, command: str | Sequence[str], *, input: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command in its home folder. A string is given to `sh` there; a list is not."""
        argv = ["sh", "-c", command] if isinstance(command, str) else [*map(os.fsdecode, command)]
        with Client.from_environment() as client:
            return run_command(client, self.name, argv, input=input)

    def logs(self) -> str:
        """The output of its build and its services, from when it last ran."""
        with Client.from_environment() as client:
            return client.sessions.log(self.name).decode(errors="replace")

    def _view(self) -> SessionView:
        name = self.name
        with Client.from_environment() as client:
            return client.sessions.get(name)

    def _on_stored(self, name: str) -> None:
        self._name, self._has_unused_settings = name, False
        with Client.from_environment() as client:
            refresh_config(client)


def list_sessions() -> list[Session]:
    """The caller's Sessions."""
    with Client.from_environment() as client:
        return [Session(one["name"]) for one in client.sessions.all()]
