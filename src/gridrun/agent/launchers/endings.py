"""What a log says about the end of a launcher's workers. An exit code cannot tell. Pure."""

import re

_PEER_IS_GONE = re.compile(
    r"Connection (?:closed|reset) by (?:remote )?peer"
    r"|gloo.*(?:Timed out|Read error|Broken pipe|Socket (?:unexpectedly )?closed)"
    r"|Gloo connectFullMesh failed|monitoredBarrier"
    r"|ncclRemoteError|remote process exited|NCCL communicator was aborted"
    r"|Watchdog caught collective operation timeout"
    r"|Dist(?:Network|Store)Error|TCPStore|Socket Timeout|Rendezvous(?:Connection|Closed|Timeout)"
    r"|UnavailableError|Collective ops is aborted|[Cc]oordination service"
)
# Of a rank that learned from another that SIGTERM came there, and saved.
_AGREED_TO_STOP = re.compile(r"(?:rank \d+ )?exited with code 143\b")
_DEEPSPEED_LOG = rb"\[[\d :,-]{23}\] \[(?:INFO|ERROR)\] \[launch\.py:[^\]\n]{1,40}\] "
_ENDS_SIBLINGS = re.compile(rb"Sending process \d+ closing signal|\] Killing subprocess \d+")
_WORKER_FAILED = re.compile(rb"\] failed \(exitcode: -?\d+\) local_rank: ")
_KILLS = re.compile(rb"forcefully exiting via|(?:exitcode *:|exits with return code =) -(?!15\b)\d")
_DEEPSPEED_LINE = re.compile(_DEEPSPEED_LOG + rb".*\n?")
_DEEPSPEED_SIGNAL = re.compile(rb"exits with return code = (-\d{1,2})\s*\Z")
_DEEPSPEED_PATIENCE = 30


def misses_a_peer(error: str) -> bool:
    return bool(_PEER_IS_GONE.search(error))


def is_echo(reason: str, tail: bytes) -> bool:
    """Whether a command failed only because a peer went away."""
    # Native code that aborts has said why many lines before.
    told = tail.decode(errors="replace") if "SIGABRT" in reason else reason
    return misses_a_peer(told) or bool(_AGREED_TO_STOP.match(reason))


def is_ending_workers(log: bytes) -> bool:
    """Unless the launcher was told to stop, one has failed. The others get up to 30 s."""
    return bool(_ENDS_SIBLINGS.search(log) or _WORKER_FAILED.search(log))


def may_have_cut_files(tail: bytes, *, reason: str | None, stopping_seconds: float) -> bool:
    """`reason` is why the command failed, or None if it was stopped, which took that long."""
    if _KILLS.search(tail):
        return True
    if reason is None:
        # DeepSpeed kills without a word.
        return stopping_seconds >= _DEEPSPEED_PATIENCE and b"] Killing subprocess" in tail
    return bool(_ENDS_SIBLINGS.search(tail)) and not _AGREED_TO_STOP.match(reason)


def as_of_the_worker(status: int, tail: bytes) -> tuple[int, bytes]:
    """Without DeepSpeed's launcher in between. The diagnosis itself sees through torchrun."""
    by_signal = _DEEPSPEED_SIGNAL.search(tail)
    return int(by_signal[1]) if by_signal else status, _DEEPSPEED_LINE.sub(b"", tail)
