"""`grid version` and `grid completion`."""

import platform

import click
from click.shell_completion import get_completion_class

from gridrun.cli.output import Output, pass_output
from gridrun.spec.version import VERSION


@click.command()
@pass_output
def version(out: Output) -> None:
    """Print the version."""
    out.result({"version": VERSION, "python": platform.python_version()}, f"gridrun {VERSION}")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@pass_output
def completion(out: Output, shell: str) -> None:
    """Print the script that completes commands, flags and names. Add one line to your shell:

    \b
    eval "$(grid completion bash)"     # ~/.bashrc
    eval "$(grid completion zsh)"      # ~/.zshrc, after compinit
    grid completion fish | source      # ~/.config/fish/config.fish
    """
    completer = get_completion_class(shell)
    assert completer is not None
    root = click.get_current_context().find_root().command
    script = completer(root, {}, "grid", "_GRID_COMPLETE").source()
    out.result({"shell": shell, "script": script})
    if not out.is_json:
        click.echo(script)
