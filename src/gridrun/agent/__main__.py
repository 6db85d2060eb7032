"""`python -m gridrun.agent FOLDER KEPT CACHE` works on each Launch that its standard input brings.

With `--probe`, it says why this machine cannot give an Experiment its own mounts, or nothing.
"""

import sys
from pathlib import Path

from gridrun.agent.bench import Bench
from gridrun.agent.worker import Worker

if __name__ == "__main__":
    if sys.argv[1:] == ["--probe"]:
        from gridrun.agent.namespace import why_unavailable

        print(why_unavailable() or "")
    else:
        Worker(Bench(*map(Path, sys.argv[1:]))).serve(sys.stdin.buffer)
