"""Stands in for an agent on `local`, and runs the real one in a container of Podman or Docker."""
