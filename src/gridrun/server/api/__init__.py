"""The HTTP routes. Those under /api/v1 are public; those under /internal are not."""
