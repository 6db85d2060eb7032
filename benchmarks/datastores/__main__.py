"""Times Datastores beside DVC, cp, the local disk and rclone, and at scale.

Run it as `python benchmarks/datastores`. It needs Linux, and installs its peers into .tools/.
Exits 1 if a figure misses its target. docs/benchmarks.md has the method.
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

import parts
import peers
import rig
from sources import Sources

PARTS = {
    "local": parts.local,
    "changed": parts.changed,
    "dvc": parts.dvc,
    "warm": parts.warm_epoch,
    "cold": parts.cold_epoch,
    "million": parts.million,
    "flat": parts.flat,
    "large": parts.large_file,
}


def main() -> None:
    options = parse_options()
    if not rig.is_isolated():
        peers.install()
    rig.isolate()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    met = True
    # An agent may still be flushing its cache when the last part ends.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        os.environ["HOME"] = folder
        sources = Sources((options.sources or scratch / "sources").resolve())
        bench = parts.Bench(sources, scratch, options.rounds, options.shrink)
        with rig.minio(bench.new_folder()):
            print(rig.describe_proxy(sources.one_file(200_000_000) / "large.bin"))
            print("\n| | gridrun | Beside | Result | Target |\n|---|---|---|---|---|", flush=True)
            for name in options.only:
                for row in PARTS[name](bench):
                    met &= row.is_met
                    print(format_row(row), flush=True)
    sys.exit(0 if met else 1)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python benchmarks/datastores", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3, help="for each median")
    parser.add_argument("--sources", type=Path, help="keep the generated data here, to use again")
    parser.add_argument("--shrink", type=int, default=1, help="divide all sizes, for a quick try")
    options = parser.parse_args()
    if options.rounds < 1 or not 1 <= options.shrink <= 1000:
        parser.error("--rounds must be at least 1, and --shrink from 1 to 1000")
    return options


def format_row(row: parts.Row) -> str:
    target = ""
    if row.at_least or row.at_most:
        target = f"{'≥' if row.at_least else '≤'} {row.at_least or row.at_most:g}{row.unit}"
    result = f"{row.value:.3g}{row.unit}" if row.unit == "x" else ""
    cells = (row.what, row.ours, row.peer, result, target + ", **missed**" * (not row.is_met))
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
