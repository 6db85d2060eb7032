"""Private. The HTTP API, the database and the reconciler."""
