"""The Bench in a container, whose backend has mounted all that the Run asks for."""

import os
from collections.abc import Callable
from pathlib import Path

from gridrun.agent.bench import Bench
from gridrun.agent.environment.image import Image
from gridrun.agent.memory import oom_kills
from gridrun.agent.workspace import Workspace
from gridrun.snapshots.depot import Depot
from gridrun.spec import container
from gridrun.spec.errors import GridError
from gridrun.spec.protocol import Briefing
from gridrun.spec.run import RunSpec


class ContainedBench(Bench):
    keeps_files = False
    disk = "the container"

    def __init__(self, image: str) -> None:
        super().__init__(Path(container.WORK), Path(container.WORK), Path(container.BUILDS))
        self._image = Image(image)
        self._oom_kills = oom_kills()

    def move_in(self, spec: RunSpec) -> None:
        self._workdir = Path(os.path.realpath(spec.workdir)) if spec.workdir else None

    def bring_data(
        self, briefing: Briefing, depot: Depot, say: Callable[[str], None], tick: Callable[[], None]
    ) -> None:
        """They were there before the container started."""

    def ran_out_of_memory(self) -> bool:
        before, self._oom_kills = self._oom_kills, oom_kills()
        return self._oom_kills > before

    def close(self) -> None:
        """The folders go with the container."""
        self.supervisor.close()

    def _attach(self, spec: RunSpec, workspace: Workspace) -> None:
        places = container.places_of(spec)
        paths = [*(one.path for one in spec.mounts), *(one.path for one in spec.datastores)]
        sources = dict(zip(paths, (*places.mounts, *places.datastores), strict=True))
        if spec.scratch_path and places.scratch:
            sources[spec.scratch_path] = places.scratch
        links = {workspace.place_of(path): at for path, at in sources.items() if path != at}
        for link, source in sorted(links.items()):
            if any(outer in links for outer in link.parents):
                raise GridError(
                    f"{os.path.relpath(link, workspace.start)} lies inside another mount, which a "
                    "container allows only for absolute paths outside the code"
                )
            if link.is_relative_to(workspace.top):
                workspace.reserve(link, is_folder=False)
                link.unlink()
            try:
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(source)
            except OSError as error:
                raise GridError(
                    f"nothing can be mounted at {link} ({error.strerror}); give an absolute path"
                ) from error
