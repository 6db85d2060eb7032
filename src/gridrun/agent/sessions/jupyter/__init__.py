"""A Session's JupyterLab. It runs in gridrun's Python, and its kernels in the user's."""
