"""The classes and functions that `gridrun` exports."""
