"""Users' images, builds in them, and Dockerfiles."""

import subprocess

import pytest

from tests.support import images
from tests.support.agent_image import PYTHON_ARCHIVE, load
from tests.support.kube import require_testbed

SMALL = ("--cpus", "0.1")
RANDOM = "cat /proc/sys/kernel/random/uuid"


@pytest.fixture(scope="module", autouse=True)
def _images():
    require_testbed()
    for archive in (images.busybox_archive, images.stranger_archive, images.installers_archive):
        load(archive())


def set_template(kube, text):
    kube.edit("--pod_template", kube.grid.write("../template.yaml", text))


def on_one_node(kube):
    set_template(kube, "spec: {nodeSelector: {kubernetes.io/hostname: node-1}}")


def logs_of(kube, run, *flags):
    assert run["state"] == "succeeded", run["experiments"]
    return [kube.grid.logs(one["name"], *flags) for one in run["experiments"]]


def test_images_need_no_python_no_known_user_and_no_writable_root(kube):
    set_template(
        kube, "spec: {containers: [{name: main, securityContext: {readOnlyRootFilesystem: true}}]}"
    )
    grid = kube.grid
    grid.write("t.sh", 'echo "$(id -u) in $PWD: $(ls), $(cat ~/note)"; touch "$TMPDIR/f"')
    flags = ("--workdir", "/srv/app", "--setup", f"{RANDOM} >~/note")
    bare = grid.run(*SMALL, "--image", images.BUSYBOX_IMAGE, *flags, "t.sh")
    assert logs_of(kube, bare)[0].startswith("4321 in /srv/app: t.sh, ")

    images.write_wheel(grid.project / "wheels", "tiny")
    grid.write("requirements.txt", "--no-index\n--find-links wheels\ntiny\n")
    grid.write("t.py", "import getpass, tiny; print(getpass.getuser(), 'has', tiny.__name__)")
    run = grid.run(*SMALL, "--image", images.STRANGER_IMAGE, "t.py")
    assert logs_of(kube, run) == ["grid has tiny\n"]


def test_a_kill_for_memory_is_named(kube):
    # A file in /dev/shm counts against the container, and against no process.
    grid = kube.grid
    grid.write("t.py", "open('/dev/shm/f', 'wb').write(bytes(90 << 20)); b'x' * (130 << 20)")
    (one,) = grid.run(*SMALL, "--memory", "200M", "t.py")["experiments"]
    assert one["reason"].startswith("out of memory: its container may use 200")


def test_pods_of_a_node_build_once_and_each_gets_what_the_setup_did_to_the_image(kube):
    on_one_node(kube)
    grid = kube.grid
    for name in ("listed", "system"):
        images.write_wheel(grid.project / "wheels", name)
    grid.write("requirements.txt", "--no-index\n--find-links wheels\nlisted\n")
    images.write_deb(grid.project / "tool.deb", "tool")
    setup = (
        "apt-get install -y ./tool.deb",
        "/usr/bin/python3 -m pip install --break-system-packages --no-index -f wheels system",
        f"mkdir /opt; {RANDOM} >/opt/stamp; chown 7 /opt/stamp; rm /bin/vi; ln -s /opt /link",
    )
    grid.write(
        "t.sh",
        """
        python -c 'import listed' && /usr/bin/python3 -c 'import system' && ! test -e /bin/vi &&
        echo $(tool) $(stat -c %u /link/stamp) $(cat /link/stamp) && echo spoiled >/opt/stamp
        """,
    )
    flags = (
        *SMALL,
        "--image",
        images.INSTALLERS_IMAGE,
        *(f"--setup={command}" for command in setup),
    )
    (log,) = set(logs_of(kube, grid.run(*flags, "t.sh", "[1, 2, 3]")))
    assert log.startswith("tool 7 ")
    assert logs_of(kube, grid.run(*flags, "t.sh")) == [log]


def test_an_earlier_build_makes_room_at_the_caches_limit(kube):
    on_one_node(kube)
    kube.grid.write("t.sh", "cat /stamp")

    def stamp(name):
        setup = f"{RANDOM} >/stamp; head -c 4000000 /dev/urandom >/{name}"
        flags = ("--image", images.PYTHON_IMAGE, "--env", "GRID_BUILD_CACHE_LIMIT=6M")
        return logs_of(kube, kube.grid.run(*SMALL, *flags, "--setup", setup, "t.sh"))

    first = stamp("a")
    stamp("b")
    assert stamp("a") != first


def test_a_dockerfile_is_built_once_and_pushed_with_the_clusters_secret(kube, tmp_path):
    load(images.builder_archive())
    grid, base = kube.grid, f"{images.REGISTRY}/base"
    grid.write("note", "copied")
    grid.write("t.sh", "echo $(cat /note /stamp) $(id -u)")
    grid.write(
        "docker/file",
        f"""
        FROM {base}
        COPY note /
        RUN echo bak''ing && {RANDOM} >/stamp && chown 9:9 /stamp
        USER 9
        """,
    )
    command = (*SMALL, "--dockerfile", "docker/file", "t.sh", "[1, 2]")
    assert "has no registry" in grid("run", *command, status=None).stderr

    with images.registry(tmp_path) as login:
        (tmp_path / "login").write_text(login)
        store = (f"--root={tmp_path}/images", f"--runroot={tmp_path}/run", "--storage-driver=vfs")
        push = ("push", "--tls-verify=false", f"--authfile={tmp_path}/login")
        for words in (
            ("pull", f"docker-archive:{PYTHON_ARCHIVE}"),
            (*push, images.PYTHON_IMAGE, base),
        ):
            subprocess.run(["buildah", *store, *words], check=True)
        kind = "kubernetes.io/dockerconfigjson"
        kube.create("Secret", "login", type=kind, stringData={".dockerconfigjson": login})
        where = ("--registry", f"{images.REGISTRY}/runs", "--builder_image", images.BUILDER_IMAGE)
        kube.edit(*where, "--registry_secret", "login", "--pull_secret", "login")
        run = grid.run(*command)
        (log,) = set(logs_of(kube, run))
        assert log.startswith("copied") and log.endswith(" 9\n")
        assert all("baking" in log for log in logs_of(kube, run, "--show-build-logs"))
        assert (tmp_path / "log").read_text().count(f'"PUT /v2/runs/{grid.team}/manifests/') == 1

        grid.write("docker/file", f"FROM {base}\nRUN exit 7\n")
        (reason,) = {one["reason"] for one in grid.run(*command)["experiments"]}
        assert "Building docker/file failed" in reason and "RUN exit 7" in reason
    kube.kubectl("delete", "secret", "login")
    kube.wait_until_empty()
