"""Decide, on the caller's machine, whether a Run can use the caller's Python or needs a build."""

from gridrun.client.environment.plan import plan_environment

__all__ = ["plan_environment"]
