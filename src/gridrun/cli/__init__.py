"""Private. The `grid` command: one module per noun."""
