"""PostgreSQL and the bucket go away in the middle of a sweep, and nothing is lost."""

import json

from tests.support.grid import eventually
from tests.support.postgres import running_postgres
from tests.support.services import minio
from tests.support.shared import SharedServer

SCRIPT = """
echo "$1" >> "{marks}/started"
seq 2000 | sed "s/^/$1 before /"
until [ -e "{marks}/go-$(($1 / 2))" ]; do sleep 0.05; done
seq 2000 | sed "s/^/$1 after /" | tee result
echo "$1" >> "{marks}/ended"
"""


def lines(number, word):
    return "".join(f"{number} {word} {line}\n" for line in range(1, 2001))


def test_a_sweep_outlives_restarts_of_postgresql_and_of_the_bucket(tmp_path):
    def wait_for(mark, count):
        file = tmp_path / mark
        eventually(lambda: file.exists() and len(file.read_text().split()) >= count, mark)

    with (
        running_postgres() as postgres,
        minio(tmp_path / "minio") as s3,
        SharedServer(
            tmp_path, env=s3.variables, database=postgres.new_database(), store=s3.new_bucket()
        ) as server,
    ):
        server.admin.api("PATCH", "/api/v1/policy", {"local": True})
        alice = server.person()
        alice.write("train.sh", SCRIPT.format(marks=tmp_path))
        outages = (
            (postgres.stop, postgres.start, "/api/v1/runs"),
            (lambda: postgres.stop(crash=True), postgres.start, "/api/v1/runs"),
            (s3.stop, s3.start, None),
        )
        follower = alice.spawn("-o", "json", "run", "--wait", "--name=fit", "train.sh", "range(8)")
        with follower:
            try:
                # In each outage, two scripts write their results and end.
                for number, (stop, start, probe) in enumerate(outages):
                    wait_for("started", 2 * number + 2)
                    stop()
                    (tmp_path / f"go-{number}").touch()
                    wait_for("ended", 2 * number + 2)
                    if probe:
                        assert alice.request("GET", probe).status == 503
                        refused = server.admin("admin", "backup", "lost.tar", status=1)
                        assert "cannot use its database" in refused.stderr
                    else:
                        eventually(lambda: "[grid]" in alice.logs("fit-exp4"), "the agent's word")
                    start()
                (tmp_path / "go-3").touch()
                said, told = follower.communicate(timeout=150)
            finally:
                follower.kill()
        assert follower.returncode == 0, told
        ends = [(one["state"], one["attempts"]) for one in json.loads(said)["experiments"]]
        assert ends == [("succeeded", 1)] * 8
        assert sorted((tmp_path / "started").read_text().split()) == list("01234567")
        alice("artifacts", "fit")
        for number in range(8):
            log = alice.logs(f"fit-exp{number}").splitlines(keepends=True)
            own = "".join(line for line in log if not line.startswith("[grid]"))
            assert own == lines(number, "before") + lines(number, "after")
            result = alice.project / f"grid_artifacts/fit/fit-exp{number}/result"
            assert result.read_text() == lines(number, "after")
        assert "Traceback" not in server.output
