"""Who uses a server, how they prove it, what they may do, and what they did."""
