"""A caller with a project and a Python of their own, and tiny packages that need no network."""

import os
import shutil
import subprocess
import sys
import time
import venv
import zipfile

import msgspec

from gridrun.agent.environment import prepare_environment
from gridrun.client.environment import plan_environment, plan_portable_environment
from gridrun.spec.environment import EnvironmentPlan

# A project that builds with no downloads, into an editable install of its src folder.
SELF_BUILDING_PROJECT = {
    "pyproject.toml": """
[project]
name = "mine"
version = "1.0"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
""",
    "backend.py": """
import os, zipfile
def build_editable(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/mine-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("mine.pth", os.path.abspath("src"))
        info = "mine-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: mine\\nVersion: 1.0\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return "mine-1.0-py3-none-any.whl"
""",
    "src/mine/__init__.py": "",
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def package_files(name, version, requires=(), module=None):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{module or name.replace('-', '_')}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": "\n".join(headers + [f"Requires-Dist: {each}" for each in requires]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return files | {f"{info}/RECORD": "".join(f"{file},,\n" for file in files)}


class Shell:
    """A BuildShell that keeps its log in a list."""

    def __init__(self):
        self.log = []
        self.commands = 0

    def run(self, argv, *, cwd, env, copy):
        self.commands += 1
        start = copy.stat().st_size
        with open(copy, "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            done = subprocess.run(argv, cwd=cwd, env=env, **streams)
        self.log += copy.read_bytes()[start:].decode(errors="replace").splitlines()
        return done.returncode

    def say(self, line):
        self.log.append(line)

    def pause(self, seconds):
        time.sleep(seconds)


class Caller:
    def __init__(self, folder):
        self.folder = folder = folder.resolve()
        self.root = folder / "my project"
        self.cache = folder / "the cache"
        self.wheels = folder / "wheels"
        self.prefix = folder / "their venv"
        self.root.mkdir()
        self.wheels.mkdir()
        venv.create(self.prefix, symlinks=True)
        self.site = self.prefix / "lib/python{}.{}/site-packages".format(*sys.version_info)
        self.variables = {
            "PATH": f"{self.prefix}/bin{os.pathsep}{os.defpath}",
            "HOME": str(folder),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": self.wheels.as_uri(),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_OFFLINE": "1",
        }
        self._copies = 0

    def write(self, files):
        write(self.root, files)

    def install(self, name, version, requires=(), origin=None, module=None):
        write(self.site, package_files(name, version, requires, module))
        if origin:
            info = f"{name.replace('-', '_')}-{version}.dist-info"
            write(self.site, {f"{info}/direct_url.json": msgspec.json.encode(origin)})

    def install_editable(self, name, requires=()):
        origin = {"url": self.root.as_uri(), "dir_info": {"editable": True}}
        self.install(name, "1.0", requires, origin, module=f"_{name}_placeholder")

    def publish(self, name, version, requires=(), folder=None):
        path = (folder or self.wheels) / f"{name}-{version}-py3-none-any.whl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as wheel:
            for file, content in package_files(name, version, requires).items():
                wheel.writestr(file, content)
        return path

    def add_program(self, name, body):
        write(self.prefix / "bin", {name: body})
        (self.prefix / "bin" / name).chmod(0o755)

    def plan(self, script="train.py", **changes):
        arguments = {
            "root": self.root,
            "start_folder": "",
            "script": script and self.root / script,
            "dependency_file": None,
            "framework": None,
            "variables": self.variables,
            "has_build_actions": False,
        }
        plan, lines = plan_environment(**arguments | changes)
        sent = msgspec.json.decode(msgspec.json.encode(plan))
        return msgspec.convert(sent, EnvironmentPlan), lines

    def portable_plan(self, script="train.py", **changes):
        """For tests in which this Python plays the cluster's."""
        paths = (path.relative_to(self.root) for path in self.root.rglob("*"))
        arguments = {
            "root": self.root,
            "start_folder": "",
            "snapshot": {os.fsencode(path) for path in paths if "ignored" not in str(path)},
            "script": script and self.root / script,
            "dependency_file": None,
            "framework": None,
            "stated": {},
            "unsent": (),
            "has_build_actions": False,
        }
        return plan_portable_environment(**arguments | changes)

    def prepare(self, plan=None, **changes):
        arguments = {
            "build_start": (),
            "build_end": (),
            "run_id": "run",
            "owner": "alice",
            "files": {},
            "code_digest": "code",
            "cache_dir": self.cache,
            "start_folder": "",
            "variables": self.variables,
            "restore_code": self.restore,
            "shell": Shell(),
        }
        return prepare_environment(plan or self.plan()[0], **arguments | changes)

    def restore(self, folder):
        ignore = shutil.ignore_patterns("ignored*")
        shutil.copytree(self.root, folder, dirs_exist_ok=True, ignore=ignore, symlinks=True)

    def working_copy(self, prepared):
        self._copies += 1
        self.restore(folder := self.folder / f"work{self._copies}")
        if prepared.built_files:
            shutil.copytree(prepared.built_files, folder, dirs_exist_ok=True, symlinks=True)
        return folder

    def output(self, prepared, *argv, work=None):
        """What a command prints in the prepared environment."""
        work = work or self.working_copy(prepared)
        variables = prepared.variables_for(work, self.variables)
        done = subprocess.run(argv, cwd=work, env=variables, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    def evaluate(self, prepared, code, work=None):
        return self.output(prepared, "python", "-P", "-c", code, work=work)
