"""Runs scripts in forks of one process, since the libraries' dependencies take seconds to import.

Each line of input is a job, and is answered by its exit status.
"""

import gc
import importlib
import json
import os
import runpy
import sys

for name in ("lightning", "transformers.trainer", "transformers.models.gpt2.modeling_gpt2"):
    importlib.import_module(name)
# The libraries themselves are imported again, under the hooks.
for name in list(sys.modules):
    if name.split(".")[0] in ("lightning", "sitecustomize") or name == "transformers.trainer":
        del sys.modules[name]
vars(sys.modules["transformers"]).pop("trainer", None)
gc.freeze()

for line in sys.stdin:
    job = json.loads(line)
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    os.setsid()
    log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(job["cwd"])
    os.environ.update(job["env"])
    sys.path.insert(0, job["env"]["PYTHONPATH"])
    importlib.import_module("sitecustomize")
    sys.argv = [job["script"]]
    runpy.run_path(job["script"], run_name="__main__")
    break
