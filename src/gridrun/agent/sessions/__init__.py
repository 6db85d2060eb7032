"""A Session on its machine: its home folder, its services, and the tunnel to them."""
