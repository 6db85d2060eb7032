"""Seeded random ignore files, judged by real git and by us."""

import os
import random
import re

import pytest

NAMES = [
    "a",
    "b",
    "ab",
    "A",
    "a.b",
    "a b",
    "a ",
    "日",
    "[a]",
    "!a",
    "#a",
    "-",
    "]",
    "a\\",
    "*",
    "1",
]
PIECES = [
    *["a", "b", "*", "/"] * 5, "ab", "A", ".", "**", "**/", "/**", "/**/", "?", "???", "日", " ",
    "\\ ", "\\", "\\*", "\\!", "\\#", "#", "!", "[", "]", "-", "[ab]", "[!a]", "[^b]", "[a-b]",
    "[b-a]", "[]a]", "[a-]", "[\\]]", "[+-\\a]", "[a/]", "[[:alpha:]]", "[![:punct:]1]",
    "[[:digit:]-b]", "[[:bogus:]]", "[[:a]", "[[::]]", "\t",
]  # fmt: skip
# Git's versions disagree on `a**/b`, and it reads `**\/` in a way that its manual does not.
UNSPECIFIED = re.compile(r"^[^*?\[\\]*[^*?\[\\/]\*\*+(/|\s*$)|\*\*\\/")


def random_line(rng):
    while True:
        line = "".join(rng.choices(PIECES, k=rng.choice([1, 1, 2, 2, 3, 4, 6])))
        if not UNSPECIFIED.search(line.removeprefix("!")):
            return rng.choice(["", "", "!"]) + line


def random_file(rng):
    ending = rng.choice(["\n", "\r\n"])
    text = ending.join(random_line(rng) for _ in range(rng.randint(1, 5)))
    return rng.choice(["", "\ufeff"]) + text + rng.choice(["", ending])


def plant(project, rng):
    """Fill the project, and give its folders and its files."""
    folders, files = [""], []
    for folder in folders:
        depth = folder.count("/")
        for name in rng.sample(NAMES, 10 if depth < 1 else 4):
            if depth < 3 and rng.random() < 0.4:
                folders.append(f"{folder}{name}/")
            else:
                files.append(folder + name)
    project.write(*folders[1:], *files)
    return folders, files


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRID_TEST_IGNORE_SEEDS", "6"))))
def test_the_same_files_are_kept_and_the_same_rules_are_blamed(project, tmp_path, seed):
    rng = random.Random(seed)
    folders, files = plant(project, rng)
    project.git("init", "-q")
    project.git("config", "core.excludesFile", "~/personal")
    tracked = rng.sample(files, seed % 3 * 2)
    project.git("--literal-pathspecs", "add", "--", *tracked)
    places = ["", *rng.sample(folders, min(3, len(folders)))]

    for _ in range(25):
        written = {f"{place}.gitignore": random_file(rng) for place in places}
        written |= {".git/info/exclude": random_line(rng), "../personal": random_line(rng)}
        project.write(written)

        listed = project.git("ls-files", "-zco", "--exclude-standard").split("\0")[:-1]
        assert project.files() == {path for path in listed if not path.endswith("ignore")}, written

        if not tracked:
            ours = [item for item in project.select().left_out if not item.routine]
            rules = {item.path: item.rule for item in ours if not item.hollow}
            asked = "".join(f"./{path}\0" for path in rules).encode()
            fields = project.git("check-ignore", "-vz", "--stdin", input=asked, check=False)
            records = re.findall(r"([^\0]*)\0" * 4, fields)
            theirs = {path[2:]: f"{file}:{line}: {text}" for file, line, text, path in records}
            assert rules == theirs, written
