"""Which ignore files govern a folder, and what they say about the things in it."""

import os
from collections.abc import Container
from stat import S_ISREG
from typing import NamedTuple

from gridrun.client.code.git import Repository
from gridrun.client.code.patterns import IgnoreFile, Rule
from gridrun.spec.errors import ConfigError
from gridrun.spec.left_out import printable
from gridrun.spec.units import MIB, format_size

MAX_IGNORE_FILE = 4 * MIB


class Scope(NamedTuple):
    """The rules in force in one folder. Paths are from the root; a `prefix` ends in a slash."""

    files: tuple[IgnoreFile, ...] = ()  # the strongest first
    under_gridignore: bool = False
    repository: Repository | None = None
    repository_prefix: bytes = b""
    excluded_by: Rule | None = None  # the folder is ignored, and entered only for exceptions

    def in_repository(
        self, repository: Repository, root: bytes, prefix: bytes, notices: list[str]
    ) -> "Scope":
        """Git's rules start afresh at the top of each working tree."""
        own = tuple(file for file in self.files if not file.is_gits)
        excluded_by = None if self.is_tracked(prefix[:-1]) else self.excluded_by
        scope = Scope(own, False, repository, prefix, excluded_by)
        read = (scope._read(root, path, prefix, notices) for path in repository.exclude_files())
        return scope._replace(files=(*own, *filter(None, read)))

    def with_file_among(
        self, names: Container[bytes], root: bytes, prefix: bytes, notices: list[str]
    ) -> "Scope":
        """This scope, with the ignore file of the folder that holds `names`."""
        if b".gridignore" in names:
            path = os.path.join(root, prefix + b".gridignore")
            scope = self._replace(under_gridignore=True)
            file = scope._read(root, path, prefix, notices)
        elif b".gitignore" in names and not self.under_gridignore:
            path = os.path.join(root, prefix + b".gitignore")
            scope = self
            file = None if os.path.islink(path) else self._read(root, path, prefix, notices)
        else:
            return self
        return scope._replace(files=(file, *self.files)) if file else scope

    def ignoring(self, path: bytes, name: bytes, is_folder: bool) -> Rule | None:
        """The rule that ignores `path`. Git's rules give way for tracked paths: see `spares`."""
        if self.excluded_by and not self.is_tracked(path):
            return self.excluded_by
        for file in self.files:
            if rule := file.last_match(path, name, is_folder):
                if rule.negated:
                    break
                return self.excluded_by if self.excluded_by and rule.file.is_gits else rule
        return self.excluded_by

    def spares(self, rule: Rule, path: bytes) -> bool:
        return rule.file.is_gits and self.is_tracked(path)

    def is_tracked(self, path: bytes) -> bool:
        if self.repository is None:
            return False
        path = path.removeprefix(self.repository_prefix)
        return path in self.repository.tracked or path in self.repository.tracked_folders

    def _read(
        self, root: bytes, path: bytes, prefix: bytes, notices: list[str]
    ) -> IgnoreFile | None:
        is_gits = not self.under_gridignore
        name = path.removeprefix(root.rstrip(b"/") + b"/").decode(errors="backslashreplace")
        try:
            content = _content(path)
        except (OSError, ValueError) as error:
            fault = f"it cannot be read ({error.strerror})" if isinstance(error, OSError) else error
            if not is_gits:
                raise ConfigError(
                    f"{printable(name)} cannot be used: {fault}. "
                    "Make it a UTF-8 text file with one pattern a line."
                ) from None
            if os.path.isfile(path):
                notices.append(f"The rules in {printable(name)} are not applied: {fault}.")
            return None
        if not is_gits and b"\n" not in content:  # elsewhere a lone CR is part of a name: `Icon\r`
            content = content.replace(b"\r", b"\n")
        folds = is_gits and self.repository is not None and self.repository.ignore_case
        return IgnoreFile(content, name=name, base=prefix, is_gits=is_gits, ignore_case=folds)


def _content(path: bytes) -> bytes:
    if not S_ISREG(os.stat(path).st_mode):
        raise ValueError("it is not a file")
    with open(path, "rb") as file:
        content = file.read(MAX_IGNORE_FILE + 1)
    if len(content) > MAX_IGNORE_FILE:
        raise ValueError(f"it is larger than {format_size(MAX_IGNORE_FILE)}")
    if b"\0" in content:
        raise ValueError("it is UTF-16 or binary")
    return content
