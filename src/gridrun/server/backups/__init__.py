"""Writes an installation into one archive, and adds an archive to an installation."""
