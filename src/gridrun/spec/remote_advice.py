"""Advice about files that a snapshot lacks, for a Run that is not on the caller's machine."""

import re


def for_portable_run(advice: str) -> str:
    """`advice` from `left_out` assumes that a mount can show the caller's own files."""
    advice = advice.replace(", or give it the absolute path.", ".")
    advice, mounts = re.subn(r"add --mount ('?)[^:]+:", r"add --mount \1SOURCE:", advice)
    if not mounts:
        return advice
    return (
        f"{advice} SOURCE is an absolute path on the cluster; "
        "`grid datastore create` brings your own files there."
    )
