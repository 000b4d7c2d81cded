"""Record seeded evaluation traces, to show that a refactoring changes no behavior.

    python -m tests.benchmarks.traces record FILE [-k SUBSTRING]
    python -m tests.benchmarks.traces compare FILE [-k SUBSTRING]
    python -m tests.benchmarks.traces time [-k SUBSTRING]

A trace is the sequence of arguments passed to the user's functions, and the result without its
message. The cases use only public names, so they run on any revision. Traces are compared bit for
bit, so a file is valid only for the hardware and the library versions that recorded it.
"""

import argparse
import json
import sys
import time
import warnings
from pathlib import Path

import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that threadpool_limits applies to it)
from threadpoolctl import threadpool_limits

from .trace_cases import fitting, minimization, timing
from .trace_cases.recorder import CHECKSUM_LENGTH, Recorder, summarize_result

CASES = minimization.CASES | fitting.CASES
TIMING_REPEAT_COUNT = 5


def get_builtin_type_name(error):
    """Return the name of the nearest built-in class, as raising a subclass is compatible."""
    return next(base.__name__ for base in type(error).__mro__ if base.__module__ == "builtins")


def record_case(run_case):
    """Run one case and return its trace. An exception is recorded by its type."""
    recorder = Recorder()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result, exception_name = run_case(recorder), None
        except Exception as error:
            result, exception_name = getattr(error, "result", {}), get_builtin_type_name(error)
    return {
        "call_count": len(recorder.checksums),
        "call_hash": recorder.digest.hexdigest(),
        "checksums": "".join(recorder.checksums),
        "exception": exception_name,
        "warnings": sorted({warning.category.__name__ for warning in caught}),
        **summarize_result(result),
    }


def describe_differences(expected, actual):
    """Return one line for each field that differs between two traces of a case."""
    lines = []
    if expected["call_hash"] != actual["call_hash"]:
        pairs = enumerate(zip(expected["checksums"], actual["checksums"], strict=False))
        common_length = min(len(expected["checksums"]), len(actual["checksums"]))
        offset = next((index for index, (old, new) in pairs if old != new), common_length)
        lines.append(f"first differing call: index {offset // CHECKSUM_LENGTH}")
    for field in sorted((expected.keys() | actual.keys()) - {"call_hash", "checksums"}):
        # JSON text is compared because NaN differs from itself.
        old, new = json.dumps(expected.get(field)), json.dumps(actual.get(field))
        if old != new:
            lines.append(f"{field}: expected {old:.70}, actual {new:.70}")
    return lines


def record_traces(cases, path):
    """Write the traces of `cases` to `path`, keeping any other cases that it holds."""
    traces = json.loads(path.read_text()) if path.exists() else {}
    for name, run_case in cases.items():
        start_time = time.process_time()
        traces[name] = trace = record_case(run_case)
        duration = time.process_time() - start_time
        print(f"{name:48}{trace['call_count']:7} calls{duration:6.2f} s", trace["exception"] or "")
    path.write_text(json.dumps(traces, indent=1))


def compare_traces(cases, path):
    """Print the cases that differ from those in `path`, and return how many do."""
    traces, difference_count = json.loads(path.read_text()), 0
    for name, run_case in cases.items():
        if name in traces:
            lines = describe_differences(traces[name], record_case(run_case))
        else:
            lines = [f"not recorded in {path}"]
        if lines:
            difference_count += 1
            print(name, *lines, sep="\n    ", flush=True)
    print(f"{difference_count} of {len(cases)} cases differ")
    return difference_count


def print_overheads(cases):
    """Print the CPU time per evaluation, excluding that of the objective itself."""
    print(f"{'case':24}{'evaluations':>12}{'microseconds each':>20}")
    for name, run_case in cases.items():
        overheads = []
        for _ in range(TIMING_REPEAT_COUNT):
            timer, start_time = timing.FunctionTimer(), time.process_time()
            evaluation_count = run_case(timer).nfev
            overheads.append(time.process_time() - start_time - timer.duration)
        print(f"{name:24}{evaluation_count:12}{1e6 * min(overheads) / evaluation_count:20.1f}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("record", "compare", "time"):
        command = commands.add_parser(name)
        command.add_argument("-k", default="", metavar="SUBSTRING", help="select cases by name")
        if name != "time":
            command.add_argument("file", type=Path)
    options = parser.parse_args(arguments)
    available_cases = timing.CASES if options.command == "time" else CASES
    cases = {name: case for name, case in available_cases.items() if options.k in name}
    if not cases:
        parser.error(f"-k {options.k!r} matches no case")
    # The summation order of BLAS depends on its thread count.
    with threadpool_limits(1):
        if options.command == "record":
            record_traces(cases, options.file)
        elif options.command == "time":
            print_overheads(cases)
        elif compare_traces(cases, options.file):
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
