"""The Python that has the real training libraries, and the scripts that use them."""

import json
import os
from pathlib import Path

from tests.support import needs

CHECKOUT = Path(__file__).parents[2]
SCRIPTS = CHECKOUT / "tests/agent/frameworks/scripts"
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


def python():
    """GRID_TEST_FRAMEWORKS may name an environment with other versions."""
    venv = Path(os.environ.get("GRID_TEST_FRAMEWORKS") or CHECKOUT / ".tools/frameworks")
    if not (venv / "bin/python").exists():
        needs.missing("Lightning and Transformers", "run .ci/frameworks")
    return venv / "bin/python"


def result(log):
    """What a script reported at its end, or None if it did not get there."""
    lines = [line for line in log.splitlines() if line.startswith("RESULT ")]
    return json.loads(lines[-1].removeprefix("RESULT ")) if lines else None
