"""What a Session's agent and its services agree on. They meet only in these files."""

from dataclasses import dataclass
from pathlib import Path

from gridrun.spec.sessions import Service


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The services' process gets this as a JSON file, and the user's variables as its own."""

    name: str
    owner_name: str
    home: str  # kept, and at the same path whenever it runs
    folder: str  # private, empty at each start, and not kept; its path is short enough for sockets
    jupyter_path: str

    def socket(self, service: Service) -> Path:
        """The services listen here, and on no port."""
        return Path(self.folder, f"{service}.sock")

    @property
    def host_key(self) -> Path:
        return Path(self.folder, "host_key")

    @property
    def authorized_keys(self) -> Path:
        """The agent writes it anew just before each connection to `ssh`."""
        return Path(self.folder, "authorized_keys")

    @property
    def ready(self) -> Path:
        """The services make it once all listen. Its lines, if any, say what does not work."""
        return Path(self.folder, "ready")

    @property
    def used(self) -> Path:
        """The services touch it, at most once a second, while anybody or anything is at work."""
        return Path(self.folder, "used")
