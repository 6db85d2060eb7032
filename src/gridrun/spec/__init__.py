"""Private. Pure values and rules, shared by every other package."""
