"""A Session's SSH server by itself, under the real OpenSSH client."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import termios
import threading
from pathlib import Path
from types import SimpleNamespace

import asyncssh
import psutil
import pytest

from gridrun.agent.sessions.ssh import serving_ssh
from gridrun.agent.sessions.ssh.use import Meter
from gridrun.agent.sessions.stage import Stage
from gridrun.client.ssh.command import command_line
from tests.support.grid import eventually, is_running
from tests.support.services import free_port
from tests.support.ssh import OpenSsh, make_key, require
from tests.support.terminal import Terminal

DATA = os.urandom(5 << 20)  # more than a window
HAND_OVER = (
    "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); "
    "socket.send_fds(socket.socket(fileno=1), [b'0'], [s.fileno()])"
)


@contextlib.contextmanager
def serving(folder, **variables):
    ssh, home, uses = OpenSsh(folder / "laptop"), folder / "session home", []
    home.mkdir()
    with tempfile.TemporaryDirectory(dir="/tmp") as private:
        stage = Stage(name="dev", owner_name="a", home=str(home), folder=private, jupyter_path="/")
        known = ssh.home / "known_hosts"
        known.write_text("dev " + make_key(stage.host_key).read_text())
        shutil.copy(make_key(ssh.home / "key"), stage.authorized_keys)
        ssh.config.write_text(
            f'ProxyCommand {sys.executable} -S -c "{HAND_OVER}" {stage.socket("ssh")}\n'
            f"ProxyUseFdpass yes\nUserKnownHostsFile {known}\nIdentityFile {ssh.home}/key\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        env = {"HOME": str(home), "SHELL": "/bin/bash", "PATH": "/usr/bin:/bin", **variables}
        listens, stop = threading.Event(), threading.Event()

        async def serve():
            async with serving_ssh(stage, env, lambda: uses.append(1)):
                listens.set()
                await asyncio.to_thread(stop.wait)

        (thread := threading.Thread(target=asyncio.run, args=(serve(),))).start()
        try:
            assert listens.wait(60)
            yield SimpleNamespace(ssh=ssh, home=home, stage=stage, uses=uses)
        finally:
            stop.set()
            thread.join()


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("ssh")) as served:
        yield served


@pytest.fixture
def ssh(dev):
    return dev.ssh


@contextlib.contextmanager
def connected(ssh, *options):
    """A connection whose forwardings are in place."""
    with ssh.spawn("ssh", "-o", "ExitOnForwardFailure=yes", *options, "dev", "echo; cat") as held:
        try:
            assert held.stdout.readline(), held.stderr.read()
            yield held
        finally:
            held.kill()


@contextlib.contextmanager
def echoing(address):
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as peer:
            while data := peer.recv(1 << 16):
                peer.sendall(data)

    with socket.create_server(address, family=family) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield


def dial(address):
    peer = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    peer.settimeout(60)
    peer.connect(address)
    return peer


def echo_of(peer, data):
    def send():
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)

    threading.Thread(target=send, daemon=True).start()
    with peer, peer.makefile("rb") as answer:
        return answer.read()


def shell(ssh):
    """`Terminal` wants only something that spawns."""
    terminal = Terminal(SimpleNamespace(spawn=_on_terminal(ssh)), "ssh", "dev")
    terminal.type("echo $((6 * 7))up\n")
    terminal.expect("42up")
    return terminal


def _on_terminal(ssh):
    def spawn(*args, env, **options):
        settings = termios.tcgetattr(options["stdin"])
        settings[6][termios.VKILL] = b"\x18"
        settings[0] &= ~termios.IXON
        termios.tcsetattr(options["stdin"], termios.TCSANOW, settings)
        return ssh.spawn(*args, env={"TERM": "xterm"}, **options)

    return spawn


def test_a_command_has_clean_streams_and_its_exit_status(dev, ssh):
    done = ssh("ssh", "anybody@dev", "pwd >&2; cat; exit 7", input=DATA, status=7)
    assert done.stdout == DATA
    assert done.stderr == f"{dev.home}\n".encode()


def test_a_command_that_reads_none_of_its_input_still_ends(ssh):
    assert ssh("ssh", "dev", "exec <&-; echo done", input=DATA).stdout == b"done\n"


def test_a_command_ends_when_nobody_reads_it(ssh):
    with ssh.spawn("ssh", "dev", "yes") as endless:
        assert endless.stdout.readline() == b"y\n"
        endless.stdout.close()
        assert endless.wait(60) != 0


def test_a_reader_that_stalls_holds_up_its_command_and_no_other(dev, ssh):
    with ssh.spawn("ssh", "dev", "head -c 64M /dev/zero; touch written") as stalled:
        stalled.stdout.read(1)
        assert len(ssh("ssh", "dev", "head -c 64M /dev/zero").stdout) == 64 << 20
        assert not (dev.home / "written").exists()
        assert len(stalled.stdout.read()) == (64 << 20) - 1


def test_signals_pass_both_ways_on_the_socket_that_needs_no_key(dev):
    async def run():
        peer = dial(str(dev.stage.socket("exec")))
        options = {"known_hosts": None, "client_keys": None, "config": None, "username": "x"}
        async with asyncssh.run_client(peer, **options) as connection:
            process = await connection.create_process("echo; sleep 600; true")
            await process.stdout.readline()
            process.send_signal("TERM")
            return (await process.wait()).exit_signal[0]

    assert asyncio.run(run()) == "TERM"


def test_words_arrive_as_they_are(ssh):
    words = ["a b", "it's", "$HOME", "`id`", "*", "", "a\nb", "\\", "é", os.fsdecode(b"\xff'\xfe")]
    printed = ssh("ssh", "dev", command_line(["printf", r"%s\0", *words])).stdout
    assert printed.split(b"\0")[:-1] == [os.fsencode(word) for word in words]
    ssh("ssh", "dev", command_line(["A=1"]), status=127)


def test_a_client_sets_its_language_and_not_the_path(ssh):
    options = ("-o", "SetEnv=LANG=C.UTF-8 PATH=/nowhere")
    assert ssh("ssh", *options, "dev", "echo $LANG $PATH").stdout == b"C.UTF-8 /usr/bin:/bin\n"


def test_keys_are_read_for_each_connection(dev, ssh, tmp_path):
    before = dev.stage.authorized_keys.read_bytes()
    others = [make_key(tmp_path / f"key{number}") for number in range(7)]
    others.append(make_key(tmp_path / "rsa", "rsa"))
    try:
        shutil.copy(others[-1], dev.stage.authorized_keys)
        ssh("ssh", *(f"-i{key.with_suffix('')}" for key in others), "dev", "true")
        assert b"Permission denied (publickey)" in ssh("ssh", "dev", "true", status=255).stderr
        dev.stage.authorized_keys.unlink()
        assert b"Permission denied" in ssh("ssh", "dev", "true", status=255).stderr
    finally:
        dev.stage.authorized_keys.write_bytes(before)


def test_a_login_shell_has_the_size_and_the_modes_of_the_terminal(ssh):
    with shell(ssh) as terminal:
        terminal.type('shopt -q login_shell && echo "login=$TERM"; stty size; stty -a\n')
        for expected in ("login=xterm", "30 120", "kill = ^X", "-ixon"):
            terminal.expect(expected)
        terminal.type(
            "sh -c 'trap \"stty size; exit\" WINCH; echo w$?; while sleep .05; do :; done'\n"
        )
        terminal.expect("w0")
        termios.tcsetwinsize(terminal._ours, (41, 99))
        terminal.expect("41 99")
        terminal.type("exit 5\n")
        assert terminal.exit_status() == 5


def test_jobs_are_stopped_continued_and_interrupted(ssh):
    with shell(ssh) as terminal:
        program = "import signal as s, time; s.signal(s.SIGCONT, lambda *_: print(2 * 'go'))"
        terminal.type(f'{sys.executable} -Sc "{program}; print(2 * 617); time.sleep(600)"\n')
        terminal.expect("1234")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("fg; exit\n")
        terminal.expect("gogo")
        terminal.type("\x03")
        terminal.expect("KeyboardInterrupt")


def test_a_hang_up_ends_the_shell_and_spares_what_was_detached(dev, ssh):
    require("tmux")
    tmux = f"tmux -f /dev/null -S {dev.stage.folder}/tmux"
    stay = "sh -c 'echo $$ > {}.pid; exec sleep 600'"
    files = {name: dev.home / f"{name}.pid" for name in ("nohup", "setsid", "tmux", "plain")}
    with shell(ssh) as terminal:
        terminal.type(f"nohup {stay.format('nohup')} & setsid {stay.format('setsid')}; ")
        terminal.type(f"{tmux} new -d {stay.format('tmux')}; {stay.format('plain')}\n")
        eventually(lambda: all(file.exists() and file.read_text() for file in files.values()))
    pids = {name: int(file.read_text()) for name, file in files.items()}
    plain = pids.pop("plain")
    try:
        eventually(lambda: not is_running(plain), "the hang-up")
        ssh("ssh", "dev", "true")
        assert all(map(is_running, pids.values()))
    finally:
        for pid in pids.values():
            os.kill(pid, signal.SIGKILL)


def test_a_background_process_keeps_a_command_open_only_by_its_pipes(ssh):
    late = "(while kill -0 $$ 2>/dev/null; do sleep .02; done; echo late) & exit 3"
    assert ssh("ssh", "dev", late, status=3).stdout == b"late\n"
    for options, rest in ((), ">/dev/null 2>&1"), (("-tt",), ""):
        started = ssh("ssh", *options, "dev", f"trap '' HUP; sleep 600 {rest} & echo $!")
        pid = int(started.stdout)
        assert is_running(pid)
        os.kill(pid, signal.SIGKILL)


def test_a_terminal_loses_none_of_the_last_output(ssh):
    assert ssh("ssh", "-tt", "dev", "seq 50000").stdout.split() == [
        b"%d" % number for number in range(1, 50001)
    ]


def copy_both_ways(dev, tree, *command):
    (tree / "sent" / "a b").mkdir(parents=True)
    (tree / "sent" / "a b" / "é.bin").write_bytes(DATA)
    (tree / "sent" / "empty").touch(0o750)
    os.utime(tree / "sent" / "empty", (1e9, 1e9))
    dev.ssh(*command, f"{tree}/sent", "dev:~/")
    assert (dev.home / "sent" / "a b" / "é.bin").read_bytes() == DATA
    (tree / "back").mkdir()
    dev.ssh(*command, "dev:sent/*", tree / "back")
    assert (tree / "back" / "a b" / "é.bin").read_bytes() == DATA
    status = (tree / "back" / "empty").stat()
    assert (status.st_mode & 0o777, status.st_mtime) == (0o750, 1e9)
    assert dev.ssh(*command, "dev:absent", tree, status=None).returncode != 0
    shutil.rmtree(dev.home / "sent")


@pytest.mark.parametrize("command", ["scp -rp", "scp -Orp", "rsync -a"])
def test_folders_are_copied_both_ways(dev, tmp_path, command):
    require("rsync")
    copy_both_ways(dev, tmp_path, *command.split())


def test_the_old_scp_works_where_the_machine_has_none(tmp_path):
    with serving(tmp_path, PATH=str(tmp_path)) as bare:
        copy_both_ways(bare, tmp_path, "scp", "-Orp")


def test_sftp_starts_at_home_and_does_the_usual(dev, ssh):
    (ssh.home / "up").write_bytes(b"content")
    steps = (
        "pwd;mkdir d;put up d/a;rename d/a d/b;symlink b d/link;chmod 600 d/b;df;get d/link down"
    )
    said = ssh("sftp", "-b-", "dev", input=steps.replace(";", "\n").encode()).stdout
    assert f"directory: {dev.home}\n".encode() in said
    assert os.readlink(dev.home / "d" / "link") == "b"
    assert (dev.home / "d" / "b").stat().st_mode & 0o777 == 0o600
    assert (ssh.home / "down").read_bytes() == b"content"


@pytest.mark.parametrize("flag", ["-L", "-R"])
@pytest.mark.parametrize("kind", ["tcp", "unix"])
def test_ports_and_sockets_are_forwarded(dev, ssh, flag, kind):
    if kind == "tcp":
        near, far = ("127.0.0.1", free_port()), ("127.0.0.1", free_port())
        forwarding = f"{near[1]}:127.0.0.1:{far[1]}"
    else:
        near, far = (f"{dev.stage.folder}/{end}{flag}" for end in ("near", "far"))
        forwarding = f"{near}:{far}"
    with echoing(far), connected(ssh, flag, forwarding):
        assert echo_of(dial(near), DATA) == DATA


def test_a_socks_proxy_reaches_the_sessions_ports_as_vs_code_needs(ssh):
    socks, far = free_port(), free_port()
    with echoing(("127.0.0.1", far)), connected(ssh, "-D", f"127.0.0.1:{socks}"):
        peer = dial(("127.0.0.1", socks))
        peer.sendall(b"\4\1" + far.to_bytes(2) + socket.inet_aton("127.0.0.1") + b"\0")
        assert peer.recv(8)[1] == 0x5A
        assert echo_of(peer, b"hello") == b"hello"


def test_a_remote_forwarding_opens_no_port_to_the_network(ssh):
    with connected(ssh, "-R", f"0.0.0.0:{(port := free_port())}:127.0.0.1:{free_port()}"):
        bound = [one.laddr for one in psutil.Process().net_connections() if one.laddr.port == port]
        assert bound == [("127.0.0.1", port)]


def test_the_agent_is_forwarded(dev, ssh):
    agent = {"SSH_AUTH_SOCK": f"{dev.stage.folder}/agent"}
    command = ["ssh-agent", "-D", "-a", agent["SSH_AUTH_SOCK"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            subprocess.run(["ssh-add", "-q", ssh.home / "key"], env=ssh.env | agent, check=True)
            listed = ssh("ssh", "-A", "dev", "ssh-add -L", env=agent).stdout
        finally:
            process.terminate()
    assert listed == (ssh.home / "key.pub").read_bytes()


def test_typing_is_use_and_an_open_connection_with_chatter_is_not(dev, ssh):
    near, far = free_port(), free_port()
    options = ("-L", f"{near}:127.0.0.1:{far}", "-o", "ServerAliveInterval=1", "-vvv")
    dev.uses.clear()
    with echoing(("127.0.0.1", far)), connected(ssh, *options) as held:
        assert dev.uses
        dev.uses.clear()
        peer = dial(("127.0.0.1", near))
        peer.sendall(b"ping")
        assert peer.recv(4) == b"ping"
        assert any(b"send packet: type 80" in line for line in held.stderr)  # a keep-alive
        assert any(b"receive packet: type 8" in line for line in held.stderr)
        assert not dev.uses
        held.stdin.write(b"x")
        held.stdin.flush()
        eventually(lambda: dev.uses, "use by typing")
        dev.uses.clear()
        echo_of(peer, bytes(20_000))
        assert dev.uses


def test_a_trickle_never_adds_up_to_use():
    now, uses = [0.0], []
    meter = Meter(100, lambda: uses.append(now[0]), lambda: now[0])
    for _ in range(100):
        now[0] += 5
        meter.add(10)
    assert not uses
    meter.add(100)
    assert uses


def test_a_shell_that_is_missing_is_named(tmp_path):
    with serving(tmp_path, SHELL=str(Path(tmp_path, "gone"))) as broken:
        assert b"gone: No such file" in broken.ssh("ssh", "dev", "true", status=126).stderr
