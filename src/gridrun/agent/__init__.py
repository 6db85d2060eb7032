"""Private. Runs one Attempt on one node and reports to the server."""
