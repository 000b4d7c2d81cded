import doctest
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_iris

import dyntunnel
import dyntunnel_kmeans

from .fork_server import run_python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC_OBJECTS = [
    getattr(package, name) for package in (dyntunnel, dyntunnel_kmeans) for name in package.__all__
]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page, "python")],
    ids=lambda page: page.stem,
)
def test_python_blocks_run(page, tmp_path):
    process = run_python(["-c", "\n".join(extract_code_blocks(page, "python"))], tmp_path)
    assert process.returncode == 0, process.stderr


def test_documented_shell_commands_run(tmp_path):
    np.savetxt(tmp_path / "flowers.csv", load_iris().data, delimiter=",")
    script = extract_code_blocks(ROOT / "docs" / "command.md", "sh")[0]
    script = script.replace("dyntunnel ", f"{shlex.quote(sys.executable)} -m dyntunnel ")
    process = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert '"inertia": 78.8514' in process.stdout


@pytest.mark.parametrize("public", PUBLIC_OBJECTS, ids=lambda public: public.__name__)
def test_public_object_is_documented_and_doctests_pass(public):
    members = [member for name, member in vars(public).items() if not name.startswith("_")]
    functions = filter(inspect.isfunction, members)
    objects = [public, *(function for function in functions if "dyntunnel" in function.__module__)]
    assert all(documented.__doc__ for documented in objects)
    assert all(inspect.signature(function) for function in filter(inspect.isfunction, objects))
    examples = doctest.DocTestParser().get_doctest(public.__doc__, {}, public.__name__, None, 0)
    assert doctest.DocTestRunner().run(examples).failed == 0
