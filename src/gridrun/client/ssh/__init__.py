"""Ways into a Session over SSH: for OpenSSH and what stands on it, and for commands without it."""

from gridrun.client.ssh.command import run_command
from gridrun.client.ssh.config import refresh_config

__all__ = ["refresh_config", "run_command"]
