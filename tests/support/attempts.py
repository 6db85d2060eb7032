"""What the Attempts of an Experiment said, stored and came to."""

import json

from tests.support.grid import eventually

# The start of a script. Its later Attempts say what they found, overwrite `ckpt`, and end.
REPORTING = """
import json, os, signal, subprocess, sys, time
from pathlib import Path
if os.environ["GRID_ATTEMPT"] != "1":
    files = {path.name: path.read_text() for path in Path().iterdir() if path.is_file()}
    print("found", json.dumps({k: v for k, v in files.items() if k not in ("train.py", "launch")}))
    Path("ckpt").write_text("overwritten")
    sys.exit()
def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.05)
"""


def says(grid, experiment, words="ready\n"):
    eventually(lambda: words in grid.logs(experiment), f"{words!r} from {experiment}")


def has_stored(grid, name, path, experiments=1):
    def is_stored():
        listed = grid.json("artifacts", name, "--list")
        return sum(one["path"] == path for one in listed) == experiments

    eventually(is_stored, f"a sync with {path}")


def found(grid, experiment):
    return json.loads(grid.logs(experiment).rpartition("\nfound ")[2].partition("\n")[0])


def outcomes(grid, experiment):
    return [one["outcome"] for one in grid.json("status", experiment)["timeline"]]
