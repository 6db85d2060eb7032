"""The start-up hook in a Python that has no training library."""

import ast
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gridrun.agent import frameworks
from gridrun.agent.environment.prepared import Prepared
from gridrun.agent.frameworks import with_resume_hooks
from gridrun.spec.errors import InvalidInput

STARTUP = Path(frameworks.__file__).parent / "startup"


def run(code, folder, env):
    python = os.environ.get("GRID_TEST_OLDEST_PYTHON", sys.executable)
    done = subprocess.run([python, "-c", code], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def hooked(folder, env):
    return with_resume_hooks(env, working_root=folder, attempt=2)


def test_other_scripts_get_no_module_and_no_path_entry(tmp_path):
    code = "import sys; print(sorted({*sys.modules} - {'sitecustomize', '__future__'}), sys.path)"
    assert run(code, tmp_path, hooked(tmp_path, {})).stdout == run(code, tmp_path, {}).stdout
    assert not list(tmp_path.iterdir())


def test_the_editable_hook_and_the_users_sitecustomize_still_run(tmp_path):
    tree, copy, site = (tmp_path / name for name in ("tree", "copy", "site"))
    for folder in (tree, copy, site):
        folder.mkdir()
    (site / "sitecustomize.py").write_text("WHOSE = 'theirs'")
    prepared = Prepared(plan=SimpleNamespace(roots=()), python=None, editable_roots=(str(tree),))
    env = prepared.variables_for(copy, {})
    env["PYTHONPATH"] += f"{os.pathsep}{site}"
    code = "import sys, sitecustomize; print(sitecustomize.WHOSE, sys.meta_path)"
    said = run(code, copy, hooked(copy, env)).stdout
    assert said.startswith("theirs ")
    assert "._LeftOutFinder" in said
    assert "._Finder" in said


@pytest.mark.parametrize("name", ["pytorch_lightning", "lightning.pytorch", "transformers.trainer"])
def test_an_unknown_version_is_named_and_the_script_runs_on(tmp_path, name):
    file = tmp_path / f"{name.replace('.', '/')}.py"
    file.parent.mkdir(exist_ok=True)
    file.write_text("print(type(__loader__).__name__)")
    done = run(f"import {name}; print('ran')", tmp_path, hooked(tmp_path, {}))
    assert done.stdout == "SourceFileLoader\nran\n"
    assert done.stderr.startswith(f"[grid] Cannot hook this version of {name} (")
    assert "_grid_resume" not in done.stderr
    assert "TypeError" not in done.stderr


def test_the_hooks_need_only_the_standard_library_of_python_3_8():
    imported = set()
    for file in STARTUP.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    assert imported
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names


def test_the_hooks_can_be_switched_off(tmp_path):
    assert hooked(tmp_path, {"GRID_RESUME_HOOKS": "off"}) == {"GRID_RESUME_HOOKS": "off"}


@pytest.mark.parametrize("name", ["GRID_CHECKPOINT_INTERVAL", "GRID_RESUME_HOOKS"])
def test_a_malformed_setting_is_named(tmp_path, name):
    with pytest.raises(InvalidInput, match=f"{name} is 'often'"):
        hooked(tmp_path, {name: "often"})
