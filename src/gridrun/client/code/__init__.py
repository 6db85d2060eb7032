"""Decides which files make a Run's code snapshot."""

from gridrun.client.code.selection import CodeTree, select_code

__all__ = ["CodeTree", "select_code"]
