"""A Session's SSH server. It needs no root and no sshd."""

from gridrun.agent.sessions.ssh.server import serving_ssh

__all__ = ["serving_ssh"]
