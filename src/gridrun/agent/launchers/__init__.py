"""Starts a script on several nodes or in several processes, and reads how that went wrong."""
