"""Reads metrics from what a script prints and writes, with none of its libraries."""
