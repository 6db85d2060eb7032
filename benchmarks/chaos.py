"""Kills the server, agents, supervisors and scripts all through a sweep, then checks the outcome.

It uses a GRID_HOME of its own, and touches no other's processes. Exits 1 if a check fails, and then
keeps its folder.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from gridrun.spec.host import remove_tree

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.chaos import DRILLS, KILLS, Plan, Result, run_chaos


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="one sweep for each")
    parser.add_argument("--kills", type=int, default=520, help="kills planned for a sweep")
    parser.add_argument("--points", type=int, default=100, help="Experiments in a sweep")
    parser.add_argument("--steps", type=int, default=80, help="steps of 0.1 s in an Experiment")
    parser.add_argument("--slots", type=int, default=8, help="Experiments at a time")
    options = vars(parser.parse_args())
    failed = False
    for seed in options.pop("seeds"):
        folder = Path(tempfile.mkdtemp(prefix="grid-chaos-"))
        result = run_chaos(folder, Plan(seed=seed, **options))
        show(seed, result)
        if result.faults:
            failed = True
            print(*result.faults, f"Its GRID_HOME and ledgers are in {folder}.", sep="\n")
        else:
            remove_tree(folder)
    sys.exit(int(failed))


def show(seed: int, result: Result) -> None:
    rows = {
        "kills": result.kills,
        **{f"kills: {kind}": result.blows[kind] for kind in KILLS},
        **{f"`grid {kind}`": result.blows[kind] for kind in DRILLS},
        **dict(sorted(result.figures.items())),
        "seconds": round(result.seconds),
        "faults": len(result.faults),
    }
    print(f"| Seed {seed} | |\n|---|---|")
    for name, number in rows.items():
        print(f"| {name} | {number:,} |", flush=True)


if __name__ == "__main__":
    main()
