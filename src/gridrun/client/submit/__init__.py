"""From what a user typed to a stored Run."""
