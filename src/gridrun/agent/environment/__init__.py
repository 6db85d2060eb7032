"""Give a script its environment: the caller's own, or one that is built once and cached."""

from gridrun.agent.environment.prepare import prepare_environment
from gridrun.agent.environment.prepared import Prepared
from gridrun.agent.environment.shell import BuildFailed, BuildShell

__all__ = ["BuildFailed", "BuildShell", "Prepared", "prepare_environment"]
