"""The real OpenSSH client, with a HOME and keys of the test's own."""

import shutil
import subprocess
from pathlib import Path

from tests.support import needs

_PACKAGES = {"ssh": "openssh-client", "rsync": "rsync", "sshfs": "sshfs", "tmux": "tmux"}


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            needs.missing(program, f"apt-get install {_PACKAGES[program]}")


def make_key(file, kind="ed25519"):
    """Gives the public key's file."""
    require("ssh")
    Path(file).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-f", file], check=True)
    return Path(f"{file}.pub")


class OpenSsh:
    """`openssh("ssh", "dev", "pwd")` runs in a bare environment, and must exit with `status`."""

    def __init__(self, home, **variables):
        require("ssh")
        self.home, self.config = Path(home), Path(home, ".ssh", "config")
        self.config.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.env = {"HOME": str(home), "PATH": "/usr/bin:/bin:/usr/local/bin", **variables}

    def argv(self, program, *args):
        # ssh takes its home from the user database, so it is told of this one.
        options = ["-F", str(self.config), "-o", "BatchMode=yes"]
        if program == "rsync":
            options = ["-e", " ".join(f"'{word}'" for word in ["ssh", *options])]
        return [program, *options, *map(str, args)]

    def spawn(self, *args, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        variables = self.env | (env or {})
        return subprocess.Popen(self.argv(*args), env=variables, cwd=self.home, **pipes | options)

    def __call__(self, *args, input=b"", status=0, env=None):
        with self.spawn(*args, env=env) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=90)
            finally:
                process.kill()
        assert status in (None, process.returncode), f"{args} gave {process.returncode}\n{stderr}"
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)


def openssh_for(grid):
    """Set up as the docs say: a registered key, and the Include. `grid` may be a Person."""
    login = {key: grid.env[key] for key in ("GRID_URL", "GRID_API_KEY") if key in grid.env}
    openssh = OpenSsh(grid.project.with_name(grid.project.name + "-ssh"), **login)
    home, key = {"HOME": str(openssh.home)}, openssh.config.with_name("id_ed25519")
    if not key.exists():
        grid("ssh-keys", "add", "openssh", make_key(key), env=home)
    grid("session", "ssh-config", "--install", env=home)
    return openssh


def ssh_into(grid, name, command, **options):
    """What `ssh NAME COMMAND` prints, as text. It takes `input` and `status`."""
    return openssh_for(grid)("ssh", name, command, **options).stdout.decode()
