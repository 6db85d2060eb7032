"""Where local state lives."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gridrun.spec.errors import Refused


@dataclass(frozen=True, kw_only=True)
class ServerCard:
    """Clients of every version read this, so its fields stay."""

    format: int = 1
    pid: int
    url: str
    key: str
    version: str
    store: str | None = None  # the URL, if it is a bucket


@dataclass(frozen=True)
class Home:
    """GRID_HOME. It may be a folder that the user shares, so privacy starts at its subfolders."""

    root: Path

    @classmethod
    def from_environment(cls) -> Self:
        if not (root := os.environ.get("GRID_HOME")):
            import platformdirs

            root = platformdirs.user_data_dir("gridrun")
        return cls(Path(os.path.realpath(os.path.expanduser(root))))

    def folder(self, name: str) -> Path:
        """The subfolder `name`, made if need be, and closed to other users."""
        path = self.root / name
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.mkdir(mode=0o700, exist_ok=True)
            status = path.stat()
            if status.st_uid != os.geteuid():
                raise Refused(f"{path} belongs to another user. Set GRID_HOME to your own folder.")
            if status.st_mode & 0o077:
                path.chmod(0o700)
        except OSError as error:
            raise Refused(
                f"Cannot use {path}: {error.strerror}. Set GRID_HOME to a writable folder."
            ) from error
        return path

    @property
    def login(self) -> Path:
        """The shared server that `grid login` chose, and the key for it."""
        return self.root / "login" / "login.json"

    @property
    def cluster_contexts(self) -> Path:
        return self.root / "login" / "clusters.json"

    @property
    def secret_key(self) -> Path:
        return self.root / "server" / "secret.key"

    @property
    def database(self) -> Path:
        return self.root / "server" / "grid.db"

    @property
    def server_card(self) -> Path:
        """Says where the personal server listens, and holds its token."""
        return self.root / "server" / "server.json"

    @property
    def server_socket(self) -> Path:
        return self.root / "server" / "socket"

    @property
    def server_lock(self) -> Path:
        """Held by the server for all its life."""
        return self.root / "server" / "server.lock"

    @property
    def start_lock(self) -> Path:
        """Held by the one client that is starting or replacing the server."""
        return self.root / "server" / "start.lock"

    @property
    def server_log(self) -> Path:
        return self.root / "server" / "server.log"
