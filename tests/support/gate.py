"""A script that runs until a test lets it end."""

from tests.support.grid import eventually


class Gate:
    """`gate.sh` prints `waiting` and what it was given, and ends once the gate opens."""

    def __init__(self, grid):
        self._grid = grid
        self._file = grid.project.parent / "gate-is-open"
        grid.write(
            "gate.sh",
            f"""
            echo "waiting threads=$OMP_NUM_THREADS gpus=$CUDA_VISIBLE_DEVICES."
            until [ -e '{self._file}' ]; do sleep 0.1; done
            echo passed | tee passed.txt
            """,
        )

    def start(self, *flags, size=1, **options):
        return self._grid.start(*flags, "gate.sh", f"range({size})", **options)

    def open(self):
        self._file.touch()

    def reached_by(self, experiment):
        """The Experiment's first line, once it waits."""
        return eventually(lambda: self._grid.logs(experiment), f"output of {experiment}").strip()

    def holds(self, run, *, running, because):
        """Waits until that many Experiments run, and the rest are queued for this reason."""

        def is_settled():
            now = self._grid.json("status", run)
            reasons = [one["reason"] for one in now["experiments"] if one["state"] == "queued"]
            has_count = now["counts"]["running"] == running and not now["counts"]["pending"]
            return has_count and reasons and all(because in reason for reason in reasons)

        eventually(is_settled, f"{running} running, and the rest waiting with {because!r}")
