"""Bounds on a sweep. The server plans what any client sends, so each is checked before the work."""

from gridrun.spec.units import KIB, MIB

MAX_EXPERIMENTS = 100_000
MAX_ARGUMENTS = 10_000
MAX_SWEEPS = 100
MAX_DEPTH = 32
MAX_NUMBER_LENGTH = 40
MAX_RANDOM_VALUES = 1_000_000
MAX_SEED = 2**63 - 1

# Linux starts no program with a longer argument, and macOS none with a longer command line.
MAX_ARGUMENT_BYTES = 128 * KIB
MAX_COMMAND_BYTES = MIB
MAX_EXPANDED_BYTES = 128 * MIB

# Beside its text, the kernel counts an argument's pointer and its final NUL.
ARGUMENT_OVERHEAD = 9


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
