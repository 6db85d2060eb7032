"""`epoch.py ROUNDS FOLDER...` reads the folders in turns, shuffled, and prints JSON.

It knows nothing of gridrun but how to find the agent above it, whose peak memory it reports.
"""

import json
import os
import random
import sys
import time
from pathlib import Path

READERS = 8
FIRST_FILES = ("0000/0000000.bin", "0000000.bin", "large.bin")


def main() -> None:
    rounds, folders = int(sys.argv[1]), sys.argv[2:]
    first_byte_at = read_first_byte(folders[0])
    # Listed once, as a Dataset does. The folders hold the same names.
    names = [] if rounds == 0 else list_files(folders[0])
    epochs: list[list[dict[str, float]]] = [[] for _ in folders]
    for seed in range(rounds):
        random.Random(seed).shuffle(names)
        for folder, results in zip(folders, epochs, strict=True):
            results.append(read_all(folder, names))
    report = {"first_byte_at": first_byte_at, "files": len(names), "epochs": epochs}
    print(json.dumps(report | {"agent_memory": agents_peak_memory()}))


def read_first_byte(folder: str) -> float:
    path = next(path for name in FIRST_FILES if (path := Path(folder, name)).exists())
    with open(path, "rb") as file:
        file.read(1)
    return time.time()


def list_files(folder: str) -> list[str]:
    os.chdir(folder)
    return sorted(f"{parent}/{name}" for parent, _, names in os.walk(".") for name in names)


def read_all(folder: str, names: list[str]) -> dict[str, float]:
    os.chdir(folder)  # so that a longer path to the folder costs nothing
    outlet, inlet = os.pipe()
    started_at = time.time()
    for reader in range(READERS):
        if os.fork() == 0:
            try:
                os.write(inlet, b"%d\n" % sum(map(read_file, names[reader::READERS])))
            finally:
                os._exit(0)
    os.close(inlet)
    with open(outlet) as answers:
        sizes = [int(line) for line in answers]
    ended_at = time.time()
    for _ in range(READERS):
        os.wait()
    if len(sizes) < READERS:
        sys.exit(f"A file in {folder} could not be read.")
    return {"seconds": ended_at - started_at, "ended_at": ended_at, "bytes": sum(sizes)}


def read_file(name: str) -> int:
    size = 0
    with open(name, "rb") as file:
        while block := file.read(2**16):
            size += len(block)
    return size


def agents_peak_memory() -> int | None:
    process = os.getppid()
    while process > 1:
        lines = Path(f"/proc/{process}/status").read_text().splitlines()
        status = dict(line.split(":", 1) for line in lines)
        if b"\0gridrun.agent\0" in Path(f"/proc/{process}/cmdline").read_bytes():
            return int(status["VmHWM"].split()[0]) * 1024
        process = int(status["PPid"])
    return None


if __name__ == "__main__":
    main()
