"""Groups on `local`, with scripts that need no library."""

import io
import json
import tarfile
import urllib.request

import pytest

import gridrun
from tests.support.attempts import has_stored, outcomes, says
from tests.support.grid import FINAL, eventually

START = """
import json, os, signal, socket, sys, time
from pathlib import Path
node, attempt = int(os.environ["GRID_NODE_RANK"]), int(os.environ["GRID_ATTEMPT"])
def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.05)
"""
ECHO = "raise RuntimeError('Connection closed by peer [10.0.0.7]:4711')"
PLAIN = ("--nodes", "2", "--launcher", "none", "train.py")


def ended(grid, *args):
    return grid.run(*args)["experiments"][0]


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def test_nodes_meet_at_the_address_and_the_port_that_they_are_told(grid):
    body = """
where = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if node == 0:
    print("heard", socket.create_server(where).accept()[0].recv(100).decode())
while node == 1:
    with socket.socket() as peer:
        if peer.connect_ex(where) == 0:
            peer.sendall(f"rank {os.environ['RANK']} of {os.environ['WORLD_SIZE']}".encode())
            break
    time.sleep(0.05)
Path("tf.json").write_text(os.environ["TF_CONFIG"])
"""
    grid.write("train.py", START + body)
    experiment = ended(grid, "--nodes", "2", "--framework", "tensorflow", "train.py")
    assert experiment["state"] == "succeeded", experiment["reason"]
    assert "[node 0] heard rank 1 of 2\n" in grid.logs(experiment["name"])
    grid("artifacts", experiment["name"])
    first, second = (json.loads(p.read_text()) for p in sorted(grid.project.rglob("tf.json")))
    assert first["cluster"] == second["cluster"]
    assert len(set(first["cluster"]["worker"])) == 2
    assert {first["task"]["index"], second["task"]["index"]} == {0, 1}


def test_a_launcher_that_is_not_installed_is_named(grid):
    grid.write("train.py")
    experiment = ended(grid, "--nodes", "2", "--launcher", "deepspeed", "train.py")
    assert "--launcher deepspeed needs the package deepspeed" in experiment["reason"]


def test_logs_are_labelled_unless_one_node_is_asked_for(grid):
    grid.write("train.py", START + "print('first', node); print('last', node, end='')")
    name = ended(grid, *PLAIN)["name"]
    assert grid.logs(name, "-l", "1") == "[node 0] last 0\n[node 1] last 1\n"
    assert grid.logs(name, "--node", "1").endswith("\nfirst 1\nlast 1")
    assert "first 0" not in grid.logs(name, "--node", "1")
    assert "has no node 2" in grid("logs", name, "--node", "2", status=1).stderr


def test_a_failure_stops_the_other_node_and_is_the_reason(grid):
    grid.write("train.py", START + "sys.exit(7) if node else wait_for('never')")
    experiment = ended(grid, *PLAIN)
    assert (experiment["state"], experiment["exit_code"]) == ("failed", 7)
    assert experiment["reason"].startswith("node 1: exited with code 7")


def test_a_node_that_only_misses_its_peer_is_not_blamed_though_it_ends_first(grid, tmp_path):
    grid.write("train.py", f"{START}if node == 0: {ECHO}\nwait_for(sys.argv[1]); 1 / 0")
    run = grid.start(*PLAIN, tmp_path / "go")
    says(grid, f"{run}-exp0", "Connection closed")
    (tmp_path / "go").touch()
    grid("wait", run, status=1)
    assert grid.json("status", f"{run}-exp0")["reason"].startswith("node 1: ZeroDivisionError")


def test_a_script_that_raises_and_then_hangs_is_blamed(grid, tmp_path):
    body = f"""
import atexit
if node == 0:
    wait_for(sys.argv[1])
    {ECHO}
atexit.register(lambda: (Path(sys.argv[1]).touch(), wait_for("never")))
1 / 0
"""
    grid.write("train.py", START + body)
    experiment = ended(grid, *PLAIN, tmp_path / "raised")
    assert experiment["reason"].startswith("node 1: ZeroDivisionError")
    assert experiment["exit_code"] == 1


def test_peers_stop_while_a_launcher_still_waits_for_its_other_workers(grid, tmp_path):
    launcher = """
ready, stopped = sys.argv[-2:]
if node == 0:
    signal.signal(signal.SIGTERM, lambda *_: (Path(stopped).touch(), sys.exit()))
    Path(ready).touch()
    wait_for("never")
wait_for(ready)
print("W1225 15:00:02.4 19 api.py:1028] Sending process 21 closing signal SIGTERM")
wait_for(stopped)
sys.exit(9)
"""
    grid.write("torch/__init__.py")
    grid.write("torch/distributed/run.py", START + launcher)
    grid.write("train.py")
    experiment = ended(grid, "--nodes", "2", "train.py", tmp_path / "ready", tmp_path / "stopped")
    assert (experiment["reason"], experiment["exit_code"]) == ("node 1: exited with code 9", 9)


@pytest.mark.parametrize("notice", [[], ["--no_notice"]], ids=["notice", "no notice"])
def test_all_nodes_resume_from_the_files_of_all_and_store_only_their_own(grid, tmp_path, notice):
    body = """
if attempt == 1:
    for name in ("both", f"changed{node}", f"shard{node}"):
        Path(name).write_text(f"of {node}")
    wait_for("never")
print("found", json.dumps({p.name: p.read_text() for p in Path().glob("[bcs]*")}, sort_keys=True))
Path("changed0").write_text(f"by {node}")
"""
    grid.write("train.py", START + body)
    name = grid.start("--auto_resume", "--env", "GRID_SYNC_INTERVAL=1s", *PLAIN) + "-exp0"
    has_stored(grid, name, "shard0")
    has_stored(grid, name, "node-1/shard1")

    grid("preempt", name, "--node", "1", *notice)

    eventually(lambda: grid.json("status", name)["state"] in FINAL, "the end")
    assert outcomes(grid, name) == ["preempted", "succeeded"]
    assert grid.json("status", name)["timeline"][0]["reason"].startswith("node 1: preempted")
    union = dict.fromkeys(("both", "changed0", "shard0"), "of 0")
    union |= dict.fromkeys(("changed1", "shard1"), "of 1")
    assert grid.logs(name).count(f"] found {json.dumps(union, sort_keys=True)}\n") == 2
    grid("artifacts", name, "--download_dir", tmp_path / "got")
    assert files_in(next(tmp_path.glob("got/*/*"))) == {
        "both": "of 0",
        "changed0": "by 0",
        "shard0": "of 0",
        "node-1/both": "of 1",
        "node-1/changed0": "by 1",
        "node-1/changed1": "of 1",
        "node-1/shard1": "of 1",
    }


def test_a_save_that_a_peers_notice_brought_about_is_resumed_from(grid, tmp_path):
    body = """
if attempt == 2:
    sys.exit(Path("ckpt").read_text() != "saved")
if node == 1:
    wait_for(sys.argv[1])
    os.kill(os.getppid(), signal.SIGKILL)
    wait_for("never")
Path("ckpt").write_text("saved")
sys.exit(143)
"""
    grid.write("train.py", START + body)
    options = ("--auto_resume", "--env", "GRID_SYNC_INTERVAL=1h")
    run = grid.start(*options, *PLAIN, tmp_path / "saved")
    has_stored(grid, run, "ckpt")
    (tmp_path / "saved").touch()
    grid("wait", run)
    assert outcomes(grid, f"{run}-exp0") == ["lost", "succeeded"]


def test_downloads_lists_links_and_the_sdk_agree_and_no_file_hides_another(
    grid, tmp_path, monkeypatch
):
    body = """
Path("out").write_text(f"of {node}")
if node == 0:
    Path("node-1").mkdir()
    Path("node-1/out").write_text("a look-alike")
"""
    grid.write("train.py", START + body)
    name = ended(grid, *PLAIN)["name"]
    expected = {"out": "of 0", "node-1/out": "of 1", "node-0/node-1/out": "a look-alike"}

    monkeypatch.setenv("GRID_HOME", str(grid.home))
    assert files_in(gridrun.download_artifacts(name, tmp_path / "got")[name]) == expected
    assert {one.path for one in gridrun.list_artifacts(name)} == expected.keys()
    assert gridrun.Experiment(name).logs(node=1).startswith("[grid] Node 1 of 2")
    assert {one["path"] for one in grid.json("artifacts", name, "--list")} == expected.keys()
    grid("artifacts", name, "-m", "^node-1/", "--download_dir", tmp_path / "some")
    assert files_in(next(tmp_path.glob("some/*/*"))) == {"node-1/out": "of 1"}
    url = grid.json("artifacts", name, "--link")["url"]
    with urllib.request.urlopen(f"{url}/all/any.tar") as answer:
        content = io.BytesIO(answer.read())
    with tarfile.open(fileobj=content) as archive:
        linked = {one.name: archive.extractfile(one).read().decode() for one in archive}
    assert linked == {f"{name}/{path}": text for path, text in expected.items()}
