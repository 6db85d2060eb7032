"""`grid run` and `grid wait`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gridrun.cli import describe
from gridrun.cli.completing import datastore_names, file_names, run_names
from gridrun.cli.follow import follow_to_the_end
from gridrun.cli.output import Output, pass_output
from gridrun.client.api import Client
from gridrun.client.submit.options import with_config
from gridrun.client.submit.submitting import Voice, admit, plan_run, preview, submit
from gridrun.spec.options import RunOptions
from gridrun.spec.views import LISTED_EXPERIMENTS


def _switch(*names: str, help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A flag that is None unless given, so that a config file can decide."""
    return click.option(*names, is_flag=True, default=None, help=help)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", metavar="NAME", help="The Run's name. [default: the script's, numbered]")
@click.option(
    "--config", type=click.Path(path_type=Path), help="A YAML file of options. Flags win."
)
@click.option("--cluster", metavar="NAME", help="Where to run. [default: your cluster context]")
@_switch("--wait", help="Follow the Run, and exit 1 unless it succeeds.")
@_switch("--dry_run", help="Show the Experiments, and start nothing.")
@_switch("--ignore_warnings", help="Print no warnings.")
@click.option(
    "--strategy", metavar="NAME", help="grid_search (the default), random_search, bayes or none."
)
@click.option("--num_trials", type=int, help="How many points random_search or bayes tries.")
@click.option("--seed", type=int, help="Fixes all random draws.")
@click.option("--max_parallel", type=int, help="The most Experiments to run at once.")
@click.option("--minimize", metavar="METRIC", help="Rank Experiments by this; lower is better.")
@click.option("--maximize", metavar="METRIC", help="The same, where higher is better.")
@click.option("--rank_by", metavar="best|last", help="Which of its values. [default: best]")
@click.option("--early_stop", metavar="asha|median", help="Stop Experiments that fall behind.")
@click.option("--early_stop_after", type=int, metavar="N", help="Reports before that. [default: 1]")
@click.option("--early_stop_factor", type=int, metavar="N", help="asha keeps 1 in N. [default: 3]")
@click.option(
    "--metric", metavar="NAME=REGEX", multiple=True, help="Read a metric from lines like this."
)
@click.option("--instance_type", metavar="TYPE", help="Such as 1_T4_16GB or g4dn.xlarge.")
@click.option("--cpus", type=float, help="CPUs for each Experiment; 0 is all. [default: 1]")
@click.option("--gpus", type=float, help="GPUs for each Experiment. [default: 1 if there is one]")
@click.option("--memory", metavar="SIZE", help="A memory limit, such as 512M or 16G.")
@_switch("--use_spot", help="Use machines that are cheaper, and can be taken back.")
@click.option("--nodes", type=int, help="Machines for each Experiment. [default: 1]")
@_switch("--exclusive", help="Share no machine with other Experiments.")
@click.option("--procs_per_node", type=int, help="Processes on each. [default: its GPUs, or 1]")
@click.option("--launcher", metavar="NAME", help="torchrun, accelerate, deepspeed or none.")
@_switch("-l", "--localdir", help="Run the code that is here. This is the default.")
@click.option("--repo", metavar="URL[@REF]", help="Run the code of a git repository instead.")
@click.option(
    "--dependency_file",
    type=click.Path(),
    metavar="FILE|none",
    help="What to install. [default: the nearest one above the script]",
)
@click.option("--image", metavar="IMAGE", help="Run in this container image.")
@click.option("-d", "--dockerfile", type=click.Path(), help="Build this once, and run in it.")
@click.option("--workdir", metavar="PATH", help="Where the code is to lie.")
@click.option("--setup", metavar="COMMAND", multiple=True, help="Run once, after the install.")
@click.option(
    "--framework", metavar="NAME", help="lightning, torch, tensorflow or julia[:VERSION]."
)
@click.option(
    "--env",
    metavar="KEY[=VALUE]",
    multiple=True,
    help="Set a variable, or without a value, forward yours, masked in logs.",
)
@click.option("--secret", metavar="NAME", multiple=True, help="Set this variable to your secret.")
@click.option(
    "--credential", metavar="NAME", multiple=True, help="Give it this cloud or git credential."
)
@click.option(
    "--datastore",
    metavar="NAME[:VERSION]",
    multiple=True,
    shell_complete=datastore_names,
    help="Attach it, read-only, at /datastores/NAME.",
)
@click.option("--datastore_name", metavar="NAME", help="The same as --datastore.")
@click.option("--datastore_version", type=int, help="Its version. [default: the newest]")
@click.option("--datastore_mount_dir", metavar="PATH", help="Where; with several, their folder.")
@click.option(
    "--mount",
    metavar="SOURCE:PATH[:ro]",
    multiple=True,
    help="Show a folder or file of the machine that runs it at PATH.",
)
@click.option("--scratch_size", type=float, metavar="GB", help="Give an empty scratch folder.")
@click.option("--scratch_mount_path", metavar="PATH", help="Where. [default: /tmp/scratch]")
@_switch("--auto_resume", help="After an interruption, go on with the files that it had written.")
@click.option(
    "--resume_args", metavar="ARGS", help="Added to the script's from the second Attempt on."
)
@click.option("--retries", type=int, metavar="N", help="Try a failed script again, up to N times.")
@click.option(
    "--max_time", metavar="TIME", help="Stop each Experiment after this long, such as 12h."
)
@click.option("--grace", metavar="TIME", help="From SIGTERM to SIGKILL. [default: 30s]")
@click.argument("script", type=click.Path(readable=False))
@click.argument("script_args", nargs=-1, type=click.UNPROCESSED, shell_complete=file_names)
@pass_output
def run(
    out: Output, /, script: str, script_args: tuple[str, ...], config: Path | None, **flags: Any
) -> None:
    """Run SCRIPT once for each point of a sweep. All that follows SCRIPT is the script's.

    \b
    grid run --wait train.py --lr "[0.1, 0.01]" --layers "range(2, 5)" "optional(--amp)"
    grid run --strategy random_search --num_trials 20 train.py --lr "log_uniform(1e-5, 1e-1)"
    """
    settings = (text.partition("=") for text in flags.pop("env"))
    options = RunOptions(
        env={key: value if equals else None for key, equals, value in settings}, **flags
    )
    options, warnings = with_config(options, config)
    voice = Voice(tell=out.tell, warn=(lambda _: None) if options.ignore_warnings else out.warn)
    for warning in warnings:
        voice.warn(warning)
    with plan_run(script, script_args, options, voice) as plan:
        if options.dry_run:
            planned = preview(plan)
            out.result(planned)
            shown = planned["experiments"][:LISTED_EXPERIMENTS]
            rows = [(one["name"], shlex.join([script, *one["args"]])) for one in shown]
            out.table(("Experiment", "Command"), rows)
            if more := len(planned["experiments"]) - len(shown):
                out.line(f"... and {more:,} more, which `grid -o json run --dry_run` lists.")
            out.tell("This was a dry run: nothing was started.")
            return
        client = Client.from_environment()
        name = submit(client, plan, admit(client, plan, voice), voice)
    if options.wait:
        out.tell(f"Started {name}.")
        follow_to_the_end(out, client, name)
    elif out.is_json:
        out.result(started := client.run(name))
        describe.warn_if_truncated(out, started, started["name"])
    else:
        out.line(f"Started {name}. `grid wait {name}` follows it.")


@click.command()
@click.argument("run_name", metavar="RUN", shell_complete=run_names)
@pass_output
def wait(out: Output, run_name: str) -> None:
    """Follow RUN until it ends, and exit 1 unless it succeeded. Ctrl-C leaves it running."""
    follow_to_the_end(out, Client.from_environment(), run_name)
