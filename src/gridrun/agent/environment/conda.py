"""Make an environment from environment.yml, with micromamba, mamba or conda."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gridrun.agent.environment.log import bash
from gridrun.agent.environment.shell import BuildFailed
from gridrun.agent.environment.workshop import Workshop

_ACTIVATE = """
command -p env -0 > "$0.before"
for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; done
command -p env -0 > "$0.after"
"""


def find_conda(variables: Mapping[str, str], dependency_file: str | None) -> str:
    # Their shell set-up defines a function and a variable, and may put nothing on PATH.
    choices = (
        "micromamba",
        variables.get("MAMBA_EXE"),
        "mamba",
        "conda",
        variables.get("CONDA_EXE"),
    )
    for choice in filter(None, choices):
        if found := shutil.which(choice, path=variables.get("PATH", os.defpath)):
            return found
    raise BuildFailed(
        f"{dependency_file} needs micromamba, mamba or conda, and none is on PATH. "
        "Install one, or pass --dependency_file none."
    )


def create_conda_environment(shop: Workshop, conda: str) -> None:
    plan, prefix = shop.recipe.plan, shop.folder / "conda"
    file = shop.folder / "environment.yml"
    file.write_text(plan.files["environment.yml"], encoding="utf-8")
    create = ["create", "--yes"] if Path(conda).name == "micromamba" else ["env", "create"]
    shop.run(
        f"Installing {plan.dependency_file}",
        [conda, *create, "--prefix", prefix, "--file", file],
        {**shop.recipe.variables, "CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true"},
    )
    if (prefix / "bin" / "python").exists():
        shop.prepared = replace(shop.prepared, prefixes={})
        shop.use_python(prefix)
        shop.set(VIRTUAL_ENV=None, PYTHONNOUSERSITE="1")
    shop.set(CONDA_PREFIX=str(prefix), CONDA_DEFAULT_ENV=str(prefix))
    shop.put_first("PATH", prefix / "bin")
    if any(prefix.glob("etc/conda/activate.d/*.sh")):
        _activate(shop, prefix)


def _activate(shop: Workshop, prefix: Path) -> None:
    """Keep what packages' activation scripts set, so that no Experiment has to run them.

    They get few variables, so that none of the caller's secrets is stored with the result.
    """
    record = shop.folder / "activation"
    variables = {
        "PATH": f"{prefix}/bin{os.pathsep}{os.defpath}",
        "HOME": shop.recipe.variables.get("HOME", str(shop.folder)),
        "CONDA_PREFIX": str(prefix),
    }
    shop.run("Activating the environment", [bash(), "-c", _ACTIVATE, record], variables)
    before, after = (_read_variables(record.with_suffix(end)) for end in (".before", ".after"))
    for name, value in after.items():
        if value == before.get(name):
            continue
        if name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"):
            old = ("", *before.get(name, "").split(os.pathsep))
            for folder in reversed([each for each in value.split(os.pathsep) if each not in old]):
                shop.put_first(name, folder)
        else:
            shop.set(**{name: value})


def _read_variables(path: Path) -> dict[str, str]:
    pairs = (item.partition("=") for item in os.fsdecode(path.read_bytes()).split("\0"))
    return {name: value for name, _, value in pairs if name}
