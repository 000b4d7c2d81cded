"""The tests of the manual and the examples rely on these properties of `run_python`."""

from .fork_server import run_python


def test_exception_sets_exit_code_and_output_is_captured(tmp_path):
    source = "import warnings; print('output'); warnings.warn('message'); 1 / 0"
    process = run_python(["-c", source], tmp_path)
    assert (process.returncode, process.stdout) == (1, "output\n")
    assert "UserWarning: message" in process.stderr
    assert "ZeroDivisionError" in process.stderr


def test_programs_share_no_state_and_start_without_dyntunnel(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, sys\n"
        "print(__name__, os.getcwd(), 'dyntunnel' in sys.modules, 'json' in globals())\n"
        "import dyntunnel, json\n"
    )
    for _ in range(2):
        process = run_python([script], tmp_path)
        assert (process.returncode, process.stdout) == (0, f"__main__ {tmp_path} False False\n")
