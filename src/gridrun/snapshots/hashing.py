"""The hash of a file on disk, in memory that does not grow with it."""

from pathlib import Path

from blake3 import blake3

from gridrun.spec.units import MIB


def hash_file(path: Path | bytes) -> bytes:
    digest = blake3()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(MIB):
            digest.update(block)
    return digest.digest()
