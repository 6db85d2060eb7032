"""What the client decided about a Run's environment, for the agent to carry out."""

import re
from dataclasses import dataclass, field

# Starts a URL-quoted path inside the code tree, in a line of a plan. The agent swaps it for the
# address of its own copy, so that the plan does not depend on where the tree lies.
TREE = "grid-tree:"

# As pip finds one in a line of requirements.
VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")


@dataclass(frozen=True, kw_only=True)
class EnvironmentPlan:
    """Travels as JSON and is stored, so every field has a default. None of the caller's
    variables is in it.
    """

    # The Run is not on the caller's machine. Then the plan says nothing of the caller's Python or
    # tree, and the agent fills in the Python that it finds.
    portable: bool = False

    python: str | None = None  # the caller's interpreter, past any shim
    python_version: str | None = None
    packages: dict[str, str] = field(default_factory=dict)  # installed in the caller's Python
    site_folders: tuple[str, ...] = ()  # where those are
    behind_shim: bool = False  # so `python` on PATH may be another one in another folder
    language: str = "python"  # or julia, r

    roots: tuple[str, ...] = ()  # the caller's code tree: its real path, then other spellings
    start_folder: str = ""
    editable: bool = False  # the caller's Python imports from that tree

    dependency_file: str | None = None  # relative to the tree, or absolute when outside it
    needs_build: bool = False  # there is something to install, or there are build actions

    # What to install. It is carried here because the files may be outside the snapshot.
    installer: str | None = None  # pip, conda or julia; None keeps the caller's packages
    python_request: str | None = None  # versions to choose from, if the caller's will not do
    requirements: tuple[str, ...] = ()  # lines in pip's format, options too, includes flattened
    constraints: tuple[str, ...] = ()
    files: dict[str, str] = field(default_factory=dict)  # by name, beside the dependency file
    variables: dict[str, str] = field(default_factory=dict)  # those that environment.yml sets
    uses_code: bool = False  # the result depends on the rest of the tree
    stamps: tuple[str, ...] = ()  # sizes and times of other local files that it depends on
