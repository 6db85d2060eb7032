"""`python -m gridrun.agent.bundle FOLDER` makes the bundle of this installation."""

import sys
from pathlib import Path

from gridrun.agent.bundle.packing import pack

if __name__ == "__main__":
    pack(Path(sys.argv[1]))
