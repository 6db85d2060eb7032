"""What the training scripts here share. DRILL, as JSON, says how to train and when to be hit."""

import json
import os
import signal

OPTIONS = json.loads(os.environ.get("DRILL", "{}"))
taken = []


def step():
    """Count a training step of this process, and be hit at the one that was asked for."""
    taken.append(1)
    if len(taken) == OPTIONS.get("at"):
        hit()


def hit():
    how = OPTIONS["hit"]
    if int(os.environ["GRID_ATTEMPT"]) > OPTIONS.get("times", 1):
        return
    if os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) != "0":
        return
    if how == "wait":
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        print("waiting to be hit", flush=True)
        os.read(reader, 1)
    elif how == "GROUP":
        os.killpg(0, signal.SIGTERM)
    else:
        os.kill(os.getpid(), getattr(signal, how))


def report(**facts):
    if OPTIONS.get("at") == "end":
        hit()
    print("\nRESULT", json.dumps({"taken": len(taken), **facts}), flush=True)
