"""`grid stop` and `grid delete`."""

import click

from gridrun.cli.cluster_changes import delete_cluster
from gridrun.cli.completing import any_names, run_names
from gridrun.cli.output import Output, pass_output
from gridrun.client.api import Client, Noun
from gridrun.spec.errors import Conflict, InvalidInput
from gridrun.spec.names import split_experiment_name
from gridrun.spec.states import FINAL

_runs = click.argument("names", metavar="RUN...", nargs=-1, required=True, shell_complete=run_names)
_experiments = click.argument(
    "names", metavar="EXPERIMENT...", nargs=-1, required=True, shell_complete=any_names
)
_yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


class _ByNoun(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not (ctx.resilient_parsing or args[0] in self.commands):
            noun = "experiment" if split_experiment_name(args[0]) else "run"
            ctx.fail(f"Say what kind of thing to {self.name}: `grid {self.name} {noun} NAME`.")
        return super().resolve_command(ctx, args)


@click.group(cls=_ByNoun)
def stop() -> None:
    """Send SIGTERM, wait for the Run's --grace, then kill. Returns once artifacts are stored."""


@stop.command("run")
@_runs
@pass_output
def stop_run(out: Output, names: tuple[str, ...]) -> None:
    """Stop every Experiment of these Runs."""
    _stop(out, "run", names)


@stop.command("experiment")
@_experiments
@pass_output
def stop_experiment(out: Output, names: tuple[str, ...]) -> None:
    """Stop these Experiments. The rest of their Runs goes on."""
    _stop(out, "experiment", names)


@click.group(cls=_ByNoun, commands=[delete_cluster])
def delete() -> None:
    """Delete finished work, with its logs and artifacts; or forget a cluster."""


@delete.command("run")
@_runs
@_yes
@pass_output
def delete_run(out: Output, names: tuple[str, ...], yes: bool) -> None:
    """Delete these Runs."""
    _delete(out, "run", names, yes)


@delete.command("experiment")
@_experiments
@_yes
@pass_output
def delete_experiment(out: Output, names: tuple[str, ...], yes: bool) -> None:
    """Delete these Experiments."""
    _delete(out, "experiment", names, yes)


def _stop(out: Output, noun: Noun, names: tuple[str, ...]) -> None:
    client = Client.from_environment()
    before = _states(client, noun, names)
    for name in before:
        client.stop(noun, name)
    results = []
    for name, was in before.items():
        if was not in FINAL:
            out.tell(f"Stopping {name}...")
        state = client.wait(noun, name)
        out.line(f"{name} had already ended: {state}." if was in FINAL else f"{name} {state}.")
        results.append({"name": name, "state": state})
    out.result(results)


def _delete(out: Output, noun: Noun, names: tuple[str, ...], yes: bool) -> None:
    client = Client.from_environment()
    states = _states(client, noun, names)
    for name, state in states.items():
        if state not in FINAL:
            raise Conflict(f"{name} is {state}. Stop it first with `grid stop {noun} {name}`.")
    out.confirm(f"Delete {', '.join(states)}, with all logs and artifacts?", yes=yes)
    for name in states:
        client.delete(noun, name)
        out.line(f"Deleted {name}.")
    out.result([{"name": name, "deleted": True} for name in states])


def _states(client: Client, noun: Noun, names: tuple[str, ...]) -> dict[str, str]:
    """Looks all names up first, so that a wrong one changes nothing."""
    if noun == "run":
        return {name: client.run(name)["state"] for name in names}
    for name in names:
        if not split_experiment_name(name):
            raise InvalidInput(f"{name!r} is no Experiment's name. Those end in -expN.")
    return {name: client.experiment(name)["state"] for name in names}
