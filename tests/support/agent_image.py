"""Our image, built from the working tree with deploy/Dockerfile, and loaded into the test bed.

Nothing can be pulled or downloaded under the test bed. So the base is its Python image with pip
added, and the dependencies are wheels made again from the environment that runs the tests.
"""

import fcntl
import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import shutil
import ssl
import subprocess
import tempfile
import zipfile
from pathlib import Path

from tests.support.needs import missing

REPOSITORY = Path(__file__).parents[2]
TESTBED = Path(os.environ.get("KUBE_TESTBED_DIR", "/var/tmp/kube-testbed"))
PYTHON_IMAGE = "localhost/python:testbed"
PYTHON_ARCHIVE = TESTBED / "kube-tools/images/python.tar"

_FOLDER = TESTBED.with_name(f"{TESTBED.name}-images")
_BASE = "localhost/python-with-pip:testbed"
_INPUTS = ("pyproject.toml", "README.md", "deploy/Dockerfile", "deploy/gridrun-install-agent")
_KEPT_BUILDS = 3


@functools.cache
def agent_image():
    """Its name, once every running node has it. Pull it with the policy IfNotPresent or Never."""
    name, archive = agent_archive()
    _run(REPOSITORY / "tests/support/kube-testbed", "load-image", archive)
    return name


def agent_archive():
    """Its name, and a file that holds it."""
    if not shutil.which("buildah"):
        missing("buildah", "apt-get install buildah")
    if not PYTHON_ARCHIVE.exists():
        missing("the test bed's images", "tests/support/kube-testbed install")
    _FOLDER.mkdir(exist_ok=True)
    with open(_FOLDER / "lock", "w") as lock, tempfile.TemporaryDirectory() as context:
        fcntl.flock(lock, fcntl.LOCK_EX)
        tag = _copy_inputs(Path(context))
        name, archive = f"localhost/gridrun:{tag}", _FOLDER / f"{tag}.tar"
        if not archive.exists():
            _make_base()
            settings = (f"BASE={_BASE}", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels")
            options = [f"--volume={_wheels()}:/wheels:ro", *(f"--build-arg={s}" for s in settings)]
            _build(name, "--layers", *options, "-f", f"{context}/deploy/Dockerfile", context)
            (draft := _FOLDER / "draft").unlink(missing_ok=True)
            _buildah("push", name, f"docker-archive:{draft}:{name}")
            draft.rename(archive)
            for old in sorted(_FOLDER.glob("*.tar"), key=os.path.getmtime)[:-_KEPT_BUILDS]:
                old.unlink()
                _buildah("rmi", f"localhost/gridrun:{old.stem}")
    return name, archive


def _copy_inputs(context):
    """Returns their digest. The copy stays as it is while the working tree is edited."""
    digest = hashlib.sha256()
    sources = (p for p in (REPOSITORY / "src").rglob("*") if "__pycache__" not in p.parts)
    for source in sorted(filter(Path.is_file, (*sources, *(REPOSITORY / n for n in _INPUTS)))):
        name = source.relative_to(REPOSITORY)
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, context / name)
        digest.update(bytes(name) + hashlib.sha256((context / name).read_bytes()).digest())
    return digest.hexdigest()[:16]


def _make_base():
    if _BASE in _buildah("images", "--format={{.Name}}:{{.Tag}}"):
        return
    _buildah("pull", f"docker-archive:{PYTHON_ARCHIVE}")
    with tempfile.TemporaryDirectory() as context:
        shutil.copytree(Path(importlib.util.find_spec("pip").origin).parent, f"{context}/pip")
        shutil.copy(ssl.get_default_verify_paths().cafile, f"{context}/authorities")
        Path(context, "Dockerfile").write_text(
            f"FROM {PYTHON_IMAGE}\n"
            "COPY pip /usr/lib/python3/dist-packages/pip\n"
            "COPY authorities /etc/ssl/certs/ca-certificates.crt\n"
        )
        _build(_BASE, context)


def _wheels():
    (folder := _FOLDER / "wheels").mkdir(exist_ok=True)
    for one in importlib.metadata.distributions():
        if one.name == "gridrun" or not (about := one.read_text("WHEEL")):
            continue
        stem = next(f for f in one.files if f.match("*.dist-info/WHEEL")).parts[0][:-10]
        tag = [line[5:] for line in about.splitlines() if line.startswith("Tag: ")][-1]
        if (wheel := folder / f"{stem}-{tag}.whl").exists():
            continue
        generated = {entry.name for entry in one.entry_points}
        with zipfile.ZipFile(draft := folder / "draft", "w", strict_timestamps=False) as archive:
            for file in one.files:
                if file.parts[0] != ".." and file.suffix != ".pyc":
                    archive.write(file.locate(), str(file))
                elif file.parent.name == "bin" and file.name not in generated:
                    archive.write(file.locate(), f"{stem}.data/scripts/{file.name}")
        draft.rename(wheel)
    return folder


def _build(name, *arguments):
    _buildah("build", "--isolation=chroot", "--pull-never", f"--tag={name}", *arguments)


def _buildah(*arguments):
    places = (f"--root={_FOLDER}/storage", f"--runroot={_FOLDER}/run", "--storage-driver=overlay")
    return _run("buildah", *places, *arguments)


def _run(*argv):
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
    return done.stdout
