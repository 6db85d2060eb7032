"""The agent with all that it needs, as a folder that works at `container.AGENT` in any image.

bin/              starters for python and uv, which are all that is run by name
libexec/          the real ones
lib/              the loader, the C library and the other shared libraries
lib/python3N.zip  the standard library, as byte code
lib/python3.N/    its native modules, gridrun, and the agent's dependencies

A Session's also has JupyterLab, an SSH server and the `grid` command, and share/ with their pages.
"""
