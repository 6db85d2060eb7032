"""Decide, on the caller's machine, whether a Run can use the caller's Python or needs a build."""

from gridrun.client.environment.plan import plan_environment, plan_portable_environment
from gridrun.client.environment.sync import Pin, SyncResult, sync_env

__all__ = ["Pin", "SyncResult", "plan_environment", "plan_portable_environment", "sync_env"]
