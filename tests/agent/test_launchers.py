import base64
import json
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from gridrun.agent.diagnosis import explain_exit, uncaught_error, worker_exit_code
from gridrun.agent.launchers.choice import own_processes
from gridrun.agent.launchers.endings import as_of_the_worker, is_echo, may_have_cut_files
from gridrun.agent.launchers.group import Group
from gridrun.agent.launchers.network import interface_of, reserved_port
from gridrun.agent.launchers.plan import plan, with_grace
from gridrun.spec.errors import GridError
from gridrun.spec.protocol import Peer

LOGS = Path(__file__).parent / "logs"
SCRIPT = ("python", "train.py", "--n", "3")
CLOSED = "RuntimeError: [pair.cc:553] Connection closed by peer [10.0.0.7]:213"


def planned(argv=SCRIPT, *, nodes=2, gpus=(), env=None, installed=True, **asked):
    """What the last node runs."""
    unasked = dict.fromkeys(("launcher", "framework", "procs_per_node"))
    spec = SimpleNamespace(needs=SimpleNamespace(nodes=nodes), script=argv[0], **unasked | asked)
    peers = [Peer(address=f"10.0.0.{n + 7}", port=2000 + n, gpus=len(gpus)) for n in range(nodes)]
    group = Group(peers=peers, node=nodes - 1, gpus=gpus, interface="eth0")
    briefing = SimpleNamespace(spec=spec, variables=env or {})
    return plan(briefing, group, argv, env or {}, "python", lambda *_: installed)


def raised(rank, error):
    lines = ("Traceback (most recent call last):", '  File "train.py", line 4, in <module>', error)
    return "".join(f"[rank{rank}]: {line}\n" for line in lines)


def report(*failures):
    """As torchrun ends. The root cause is the last."""
    ranks = "".join(f"  rank      : {rank}\n  exitcode  : {code}\n" for rank, code in failures)
    return (
        'Traceback (most recent call last):\n  File "<frozen runpy>", line 88, in _run_code\n'
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
        f"=====\n{ranks}=====\n"
    )


def test_a_script_gets_torchrun_with_a_process_for_each_gpu_and_addresses_only():
    line, env, *_ = planned(gpus=["4", "5"])
    assert " ".join(line) == (
        "python -m torch.distributed.run --nnodes=2 --nproc_per_node=2 --node_rank=1 "
        "--master_addr=10.0.0.7 --master_port=2000 -- train.py --n 3"
    )
    assert (env["GLOO_SOCKET_IFNAME"], env["PET_LOCAL_ADDR"]) == ("eth0", "10.0.0.8")


@pytest.mark.parametrize(
    ("argv", "end"),
    [
        (["python", "-u", "-m", "pkg.train"], ["--module", "--", "pkg.train"]),
        (["python", "-O", "train.py"], ["--no_python", "--", "python", "-O", "train.py"]),
    ],
)
def test_modules_and_pythons_own_flags_survive_the_launcher(argv, end):
    assert planned(argv, nodes=1, procs_per_node=2).argv[-len(end) :] == end


@pytest.mark.parametrize(
    ("argv", "asked"),
    [
        (SCRIPT, {"launcher": "none"}),
        (SCRIPT, {"framework": "lightning"}),
        (SCRIPT, {"framework": "tensorflow"}),
        (SCRIPT, {"installed": False}),
        (["bash", "train.sh"], {}),
        (["torchrun", "train.py"], {"launcher": "torchrun"}),
        (["python", "-m", "torch.distributed.run", "train.py"], {}),
    ],
)
def test_a_command_that_needs_no_launcher_of_ours_only_gets_variables(argv, asked):
    line, env, *_ = planned(argv, env={"LOCAL_RANK": "5"}, **asked)
    assert line == list(argv)
    assert (env["PET_NNODES"], env["PET_NODE_RANK"], env["MASTER_ADDR"]) == ("2", "1", "10.0.0.7")
    assert "LOCAL_RANK" not in env


def test_accelerate_is_told_the_processes_of_all_nodes():
    assert "--num_processes=6" in planned(launcher="accelerate", procs_per_node=3).argv


def test_the_users_own_options_for_accelerate_come_after_ours():
    line = planned(["accelerate", "launch", "--num_processes=8", "train.py"]).argv
    assert line[:2] + line[-2:] == ["accelerate", "launch", "--num_processes=8", "train.py"]
    assert "--machine_rank=1" in line


def test_deepspeed_keeps_the_nodes_own_gpus():
    line = planned(launcher="deepspeed", gpus=["4", "5"]).argv
    world = json.loads(base64.urlsafe_b64decode(line[3].removeprefix("--world_info=")))
    assert world == {"node-0": [0, 1], "node-1": ["4", "5"]}


@pytest.mark.parametrize(
    ("argv", "asked", "words"),
    [
        (["torchrun", "--standalone", "train.py"], {}, "leave out --standalone"),
        (["deepspeed", "train.py"], {}, "needs SSH"),
        (SCRIPT, {"procs_per_node": 2, "installed": False}, "--procs_per_node needs .* torch"),
    ],
)
def test_a_command_that_cannot_form_the_group_is_refused(argv, asked, words):
    with pytest.raises(GridError, match=words):
        planned(argv, **asked)


def test_the_users_interface_stands():
    assert planned(env={"GLOO_SOCKET_IFNAME": "ib0"}).env["GLOO_SOCKET_IFNAME"] == "ib0"


def test_torchrun_waits_longer_than_the_grace():
    assert int(with_grace({}, 300)["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"]) > 300


def test_a_reserved_port_can_be_listened_at_and_is_not_given_twice(monkeypatch):
    with reserved_port("127.0.0.1") as port:
        socket.create_server(("127.0.0.1", port)).close()
        monkeypatch.setattr("random.sample", lambda *_: [port])
        with pytest.raises(GridError, match="no port"), reserved_port("127.0.0.1"):
            pass


def test_an_address_leads_to_its_interface():
    assert interface_of("127.0.0.1") in ("lo", "lo0")
    assert interface_of("192.0.2.77") is None


@pytest.mark.parametrize(
    ("log", "reason", "code"),
    [
        (raised(2, CLOSED) + report((3, 7), (2, 1)), "rank 3 exited with code 7", 7),
        (raised(2, CLOSED) + report((3, -9), (2, 1)), "rank 3 killed by SIGKILL", 137),
        (raised(2, CLOSED) + raised(3, "KeyError: 1") + report((2, 1)), "KeyError: 1", 1),
        (raised(2, CLOSED) + report((3, -15), (2, 1)), CLOSED, 1),
    ],
)
def test_a_worker_that_misses_a_peer_is_blamed_only_if_no_other_failed(log, reason, code):
    told = explain_exit(exit_code=1, signal=None, log_tail=log.encode())
    assert told.startswith(reason)
    assert worker_exit_code(log.encode()) == code
    assert is_echo(told, log.encode()) == (reason == CLOSED)


def test_an_error_that_a_script_went_on_from_is_not_its_end():
    log = raised(0, "KeyError: 1")
    assert uncaught_error(log.encode()) == "KeyError: 1 (train.py:4)"
    assert uncaught_error(f"{log}step 5\nstep 6\n".encode()) is None


def test_deepspeeds_own_lines_do_not_hide_how_its_worker_ended():
    log = (
        b"step 5\n"
        b"[2026-01-01 15:00:02,416] [INFO] [launch.py:335:sigkill_handler] Killing subprocess 9\n"
        b"[2026-01-01 15:00:02,417] [ERROR] [launch.py:341:sigkill_handler] ['python', 'train.py'] "
        b"exits with return code = -9\n"
    )
    assert as_of_the_worker(247, log) == (-9, b"step 5\n")


def test_files_are_distrusted_once_a_launcher_has_signalled_workers_that_were_not_stopping():
    def is_cut(log, reason):
        return may_have_cut_files(log, reason=reason, stopping_seconds=1)

    signalled = b"Sending process 9 closing signal SIGTERM\n"
    assert is_cut((LOGS / "torchrun_kill.txt").read_bytes(), "rank 1 killed by SIGKILL")
    assert is_cut(signalled, "KeyError: 1")
    assert not is_cut(signalled, "rank 1 exited with code 143")
    assert not is_cut(signalled, None)
    assert not is_cut(report((0, 1)).encode(), "KeyError: 1")


@pytest.mark.parametrize(
    ("command", "processes"),
    [
        ("torchrun --standalone --nproc-per-node=4 train.py", 4),
        ("accelerate launch --num_processes 2 train.py", 2),
        ("torchrun --nproc_per_node gpu train.py", 1),
        ("python train.py --num_processes 8", 1),
    ],
)
def test_a_launchers_own_command_tells_how_many_ranks_print(command, processes):
    assert own_processes(command.split()) == processes
