"""`python -m gridrun.agent.bundle FOLDER ADDITION` makes the bundle of this installation, and
what Sessions need besides.
"""

import sys
from pathlib import Path

from gridrun.agent.bundle.packing import pack, pack_for_sessions

if __name__ == "__main__":
    bundle, addition = map(Path, sys.argv[1:])
    pack(bundle)
    pack_for_sessions(addition, bundle)
