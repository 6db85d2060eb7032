"""The backend that runs Experiments on this machine."""
