"""Artifacts, for programs."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gridrun.client import artifacts
from gridrun.client.api import Client
from gridrun.spec.node_folders import shown_path


@dataclass(frozen=True, kw_only=True)
class Artifact:
    experiment: str
    path: str  # under its Experiment's folder in a download
    size: int  # in bytes
    node: int = 0

    @property
    def filename(self) -> str:
        return self.path.rpartition("/")[2]


def list_artifacts(
    names: str | Iterable[str], *, match_regex: str | None = None, attempt: int | None = None
) -> list[Artifact]:
    """The files of these Runs or Experiments, as last stored."""
    pattern = artifacts.compile_pattern(match_regex)
    with Client.from_environment() as client:
        return [
            Artifact(
                experiment=one["experiment"],
                path=shown_path(one, entry.name),
                size=entry.size,
                node=one["node"],
            )
            for one in artifacts.find_sets(client, _listed(names), attempt)
            for entry in artifacts.list_files(client, one, pattern)
        ]


def download_artifacts(
    names: str | Iterable[str],
    download_dir: str | os.PathLike[str] = artifacts.DEFAULT_FOLDER,
    *,
    match_regex: str | None = None,
    attempt: int | None = None,
) -> dict[str, Path]:
    """Download to `download_dir/RUN/EXPERIMENT`. Returns those folders, by Experiment."""
    pattern, root = artifacts.compile_pattern(match_regex), Path(download_dir)
    with Client.from_environment() as client:
        sets = artifacts.find_sets(client, _listed(names), attempt)
        artifacts.download(client, sets, root, pattern)
    folders = {one["experiment"]: artifacts.folder_of(one, root) for one in sets}
    return {name: folder for name, folder in folders.items() if folder.exists()}


def _listed(names: str | Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names
