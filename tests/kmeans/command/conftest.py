import json
from functools import cache
from importlib.metadata import entry_points
from types import SimpleNamespace

import pytest

from dyntunnel.cli import main

# Scanning every installed package for the command would take most of each run's time.
find_entry_points = cache(entry_points)


@pytest.fixture
def kmeans(tmp_path, capsys, monkeypatch):
    """Run the command in a temporary directory, on a file with the given content."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dyntunnel.registry.entry_points", find_entry_points)

    def run(content, *flags, name="table.csv", k="2"):
        if content is not None:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        fit_flags = [] if "--model" in flags else ["-k", k, "--effort", "quick"]
        code = main(["kmeans", name, *fit_flags, *flags])
        out, err = capsys.readouterr()
        result = json.loads(out) if "--json" in flags and not code else None
        return SimpleNamespace(code=code, out=out, err=err, json=result)

    return run
