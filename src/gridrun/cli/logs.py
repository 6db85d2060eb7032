"""`grid logs`."""

import codecs
import json
import re
import sys
from collections.abc import Iterable, Iterator

import click

from gridrun.cli.completing import any_names
from gridrun.cli.output import Output, pass_output
from gridrun.client.api import Client
from gridrun.client.logs import read_logs
from gridrun.spec.states import State

# Colours, and the moves that progress bars make. Any other control could retitle, clear or
# garble the terminal, or make it type an answer.
_HARMLESS_OR_CONTROL = re.compile(
    r"(\x1b\[[0-9;:]{0,60}m|\x1b\[[0-9]{0,3}[ABCDGK])"
    r"|\x1b\[[0-?]{0,60}[ -/]{0,4}[@-~]|\x1b\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)"
    r"|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]"
)
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,60})?\Z")


@click.command()
@click.argument("experiment", shell_complete=any_names)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the Experiment ends.")
@click.option(
    "-l",
    "--tail-lines",
    type=click.IntRange(0),
    metavar="N",
    help="Only the last N lines of each node.",
)
@click.option(
    "--show-build-logs", "build", is_flag=True, help="Print the environment's build first."
)
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Only this Attempt, from 1.")
@click.option("--node", type=click.IntRange(0), metavar="N", help="Only this node, from 0.")
@pass_output
def logs(
    out: Output,
    experiment: str,
    follow: bool,
    tail_lines: int | None,
    build: bool,
    attempt: int | None,
    node: int | None,
) -> None:
    """Print what EXPERIMENT wrote. A pipe or a file gets the very bytes.

    Of several nodes, each line is labelled with its node, unless --node names one.
    """
    client = Client.from_environment()
    index = client.log_index(experiment, build=True, attempt=attempt, node=node)
    about = index["experiment"]
    has = {part["stream"] for part in index["parts"] if part["size"]}
    # When the build is what failed, its log is all there is to see.
    build = build or (
        about["state"] == State.FAILED and has == {"build"} and about["exit_code"] is None
    )
    if "run" not in has and not build:
        why = f": {about['reason']}" if about["reason"] else ""
        hint = " --show-build-logs shows the build." if about["state"] == State.BUILDING else ""
        yet = "" if index["finished"] else " yet"
        out.tell(f"{about['name']} has no output{yet} ({about['state']}{why}).{hint}")
    blocks = read_logs(
        client,
        experiment,
        follow=follow,
        tail_lines=tail_lines,
        build=build,
        attempt=attempt,
        node=node,
    )
    if out.is_json:
        sys.stdout.write(f'{{"experiment": {json.dumps(about["name"])}, "log": "')
        sys.stdout.writelines(json.dumps(text)[1:-1] for text in _decoded(blocks))
        sys.stdout.write('"}\n')
    elif sys.stdout.isatty():
        to_terminal(blocks)
    else:
        for block in blocks:
            sys.stdout.buffer.write(block)
            sys.stdout.buffer.flush()


def for_terminal(blocks: Iterable[bytes]) -> Iterator[str]:
    held = ""
    for text in _decoded(blocks):
        text = held + text
        unfinished = _UNFINISHED_ESCAPE.search(text, max(0, len(text) - 64))
        cut = unfinished.start() if unfinished else len(text)
        held = text[cut:]
        yield _HARMLESS_OR_CONTROL.sub(r"\1", text[:cut])


def to_terminal(blocks: Iterable[bytes]) -> None:
    last = "\n"
    try:
        for text in for_terminal(blocks):
            sys.stdout.write(text)
            sys.stdout.flush()
            last = text[-1:] or last
    finally:
        sys.stdout.write("\x1b[0m" if last == "\n" else "\x1b[0m\n")


def _decoded(blocks: Iterable[bytes]) -> Iterator[str]:
    return codecs.iterdecode(blocks, "utf-8", errors="replace")
