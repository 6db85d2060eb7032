"""The bundle of this installation, made once and kept in a cache."""

import contextlib
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

import gridrun
from gridrun.snapshots.cache import CacheEntry, Card, Tick, locked
from gridrun.spec.host import remove_tree


@contextlib.contextmanager
def cached_bundle(cache: Path, tick: Tick, *, for_session: bool = False) -> Iterator[Path]:
    """Those of earlier installations go, once no container has them."""
    sources = sorted(Path(gridrun.__file__).parent.rglob("*.py"))
    stamps = [sys.executable, sys.version, [(one, one.stat().st_mtime_ns) for one in sources]]
    if for_session:  # which changes when an extra is installed
        stamps.append(str(importlib.util.find_spec("jupyterlab") is None))
    kind = "session-agents" if for_session else "agents"
    entry = CacheEntry(cache / kind / hashlib.sha256(ascii(stamps).encode()).hexdigest()[:20])
    with entry.in_use(tick):
        with locked(entry.folder.with_name(".packing"), tick):
            if entry.card() is None:
                from gridrun.agent.bundle.packing import pack, pack_for_sessions

                for other in entry.folder.parent.glob("[!.]*"):
                    CacheEntry(other).remove_unless_used()
                remove_tree(entry.folder)
                pack(entry.content)
                if for_session:
                    tick()
                    pack_for_sessions(entry.content, entry.content)
                entry.write_card(Card(ready=True))
        yield entry.content
