"""Private. Backends place agents on machines."""
