"""Reads metrics from what a script prints."""

from gridrun.agent.metrics.output.reader import OutputReader

__all__ = ["OutputReader"]
