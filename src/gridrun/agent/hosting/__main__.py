"""`python -m gridrun.agent.hosting FOLDER CACHE` hosts the Launch that its standard input brings.

Without CACHE, it removes what a host that was killed has left.
"""

import sys
from pathlib import Path

from gridrun.agent.hosting.host import Host
from gridrun.spec.protocol import Launch
from gridrun.spec.wire import decode

if __name__ == "__main__":
    folder, *cache = map(Path, sys.argv[1:])
    if not cache:
        Host(folder).clear()
    elif line := sys.stdin.buffer.readline():
        Host(folder).serve(decode(line, Launch), cache[0])
