"""Results go to standard output, all else to standard error. Users' text stays mere text."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import click

from gridrun.spec.terminal_text import printable

STATE_COLOURS = {
    "building": "cyan",
    "running": "cyan",
    "succeeded": "green",
    "failed": "red",
    "cancelled": "yellow",
    "pruned": "magenta",
}


@dataclass(frozen=True)
class Output:
    is_json: bool = False

    def result(self, document: object, text: str | None = None) -> None:
        """The document with `-o json`, else the text if there is one."""
        if self.is_json:
            click.echo(json.dumps(document, indent=2, allow_nan=False))
        elif text is not None:
            self.line(text)

    def items(self, documents: Iterable[object]) -> None:
        """A JSON list that may be too long to hold."""
        opening = "["
        for document in documents:
            sys.stdout.write(f"{opening}\n  {json.dumps(document, allow_nan=False)}")
            opening = ","
        click.echo("[]" if opening == "[" else "\n]")

    def line(self, text: str = "") -> None:
        """A line of the result, for people. With `-o json` there is none."""
        if not self.is_json:
            click.echo(printable(text))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Nothing is cut short, and a column that is empty in every row is left out."""
        if self.is_json or not rows:
            return
        columns = [
            [printable(cell) for cell in column]
            for column in zip(header, *rows, strict=True)
            if any(column[1:])
        ]
        for column in columns:
            width = 0 if column is columns[-1] else max(map(len, column))
            colours = STATE_COLOURS if column[0] == "State" else {}
            column[:] = [
                click.style(cell.ljust(width), fg=colours[cell])
                if cell in colours
                else cell.ljust(width)
                for cell in column
            ]
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))

    def tell(self, text: str) -> None:
        click.echo(printable(text), err=True)

    def warn(self, text: str) -> None:
        click.echo(f"{click.style('Warning:', fg='yellow')} {printable(text)}", err=True)

    def error(self, text: str) -> None:
        lines = "\n".join(map(printable, text.split("\n")))
        click.echo(f"{click.style('Error:', fg='red')} {lines}", err=True)

    def confirm(self, question: str, *, yes: bool) -> None:
        """Asks only on a terminal."""
        if not yes and sys.stdin is not None and sys.stdin.isatty():
            click.confirm(printable(question), abort=True, err=True)


pass_output = click.make_pass_decorator(Output)
