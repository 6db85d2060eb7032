"""Searches that learn: which point is next, and which Experiment is not worth going on with."""
