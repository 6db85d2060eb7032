"""Sessions: their life, the tunnels to them, and the gateway through which browsers enter."""
