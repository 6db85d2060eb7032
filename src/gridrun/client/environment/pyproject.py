"""Read the dependencies of a pyproject.toml: the standard table, setuptools' files, or Poetry's."""

import os
import re
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gridrun.client.environment.discovery import is_dynamic, table
from gridrun.client.environment.needs import Need
from gridrun.client.environment.requirements_file import RequirementsReader
from gridrun.client.environment.text import place_of, read_toml
from gridrun.spec.errors import ConfigError


def read_pyproject(path: Path, reader: RequirementsReader) -> None:
    document, text = read_toml(path)
    project, uv = table(document, "project"), table(document, "tool", "uv")
    poetry = table(document, "tool", "poetry")
    found, folder = reader.found, path.parent
    itself = Need(text=".", place=place_of("dynamic", text, path), path=folder, editable=True)

    listed = table(document, "tool", "setuptools", "dynamic", "dependencies").get("file")
    if "dependencies" in project:
        for line in _strings(project["dependencies"], place_of("dependencies", text, path)):
            reader.read_line(line, place_of(line, text, path), folder)
        if uv:  # Only uv knows what its sources, indexes and overrides mean.
            found.files["pyproject.toml"] = text
            found.uses_code = bool(re.search(r"'(path|workspace)':", repr(table(uv, "sources"))))
    elif listed:
        place = place_of("file", text, path)
        for name in _strings([listed] if isinstance(listed, str) else listed, place):
            reader.read_file(folder / name, place=place)
    elif table(poetry, "dependencies"):
        for name, wanted in poetry["dependencies"].items():
            place = place_of(name, text, path)
            for choice in wanted if isinstance(wanted, list) else [wanted]:
                if name != "python" and (standard := _from_poetry(name, choice)):
                    reader.read_line(standard, place, folder)
    elif is_dynamic(document):
        found.needs.append(itself)

    is_package = uv.get("package", "build-system" in document) and poetry.get("package-mode", True)
    if is_package and itself not in found.needs:
        found.also_install.append(itself)

    python = project.get("requires-python")
    if python is None and "python" in table(poetry, "dependencies"):
        python = _poetry_versions(str(poetry["dependencies"]["python"]))
    if python:
        try:
            found.requires_python = SpecifierSet(str(python))
        except InvalidSpecifier:
            raise ConfigError(
                f"{place_of(python, text, path)}: {python!r} is not a range of Python versions. "
                'Write it like ">=3.10".'
            ) from None


def _strings(value: object, place: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ConfigError(f'{place}: this must be a list of strings. Write it like ["a", "b"].')
    return value


def _from_poetry(name: str, wanted: Any) -> str | None:
    """The same requirement in pip's format, or None for an optional one."""
    if not isinstance(wanted, dict):
        return name + _poetry_versions(str(wanted))
    if wanted.get("optional"):
        return None
    extras = f"[{','.join(map(str, wanted['extras']))}]" if wanted.get("extras") else ""
    if "path" in wanted:
        editable = "-e " if wanted.get("develop") else ""
        line = editable + os.path.join(".", str(wanted["path"])) + extras
    elif "git" in wanted:
        revision = wanted.get("rev") or wanted.get("tag") or wanted.get("branch")
        line = f"{name}{extras} @ git+{wanted['git']}" + (f"@{revision}" if revision else "")
        line += f"#subdirectory={wanted['subdirectory']}" if "subdirectory" in wanted else ""
    elif "url" in wanted:
        line = f"{name}{extras} @ {wanted['url']}"
    else:
        line = name + extras + _poetry_versions(str(wanted.get("version", "*")))

    markers = [f"({wanted['markers']})"] if "markers" in wanted else []
    if "platform" in wanted:
        markers.append(f"sys_platform == '{wanted['platform']}'")
    pythons = _poetry_versions(str(wanted.get("python", "*")))
    for sign, version in re.findall(r"([<>=!~]+)([^,]+)", pythons):
        subject = "python_full_version" if version.count(".") > 1 else "python_version"
        markers.append(f"{subject} {sign} '{version}'")
    return f"{line} ; {' and '.join(markers)}" if markers else line


def _poetry_versions(text: str) -> str:
    """Standard specifiers have no "or", so of several ranges the last, usually newest, is kept."""
    clauses = []
    for sign, version in re.findall(r"([<>=!~^]*)\s*([^\s,<>=!~^]+)", text.rpartition("|")[2]):
        release = re.match(r"\d{1,20}(\.\d{1,20})*", version)
        if sign in ("^", "~") and release:
            numbers = [int(number) for number in release[0].split(".")]
            last = len(numbers) - 1
            first_nonzero = next((index for index, number in enumerate(numbers) if number), last)
            fixed = first_nonzero if sign == "^" else min(1, last)
            limit = ".".join(map(str, [*numbers[:fixed], numbers[fixed] + 1]))
            clauses += [f">={version}", f"<{limit}"]
        elif version != "*":
            clauses.append(("==" if sign in ("", "=") else sign) + version)
    return ",".join(clauses)
