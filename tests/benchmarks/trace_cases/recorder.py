"""Instrumentation of the user's functions, and the ways in which a case calls an entry point."""

import copy
import hashlib
import json
import tempfile
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from functools import wraps
from pathlib import Path

import numpy as np
from autograd.tracer import getval
from scipy.optimize import NonlinearConstraint

CHECKSUM_LENGTH = 4
#: Longer arrays are stored as a hash.
MAX_STORED_SIZE = 12
RESULT_FIELDS = (
    *("x", "fun", "fun_error", "maxcv", "nfev", "njev", "nit", "status", "success", "converged"),
    *("completeness", "cost", "stderr", "covariance", "undetermined", "ending", "jac", "grad"),
    *("optimality", "active_mask", "checkpoint_lines"),
)


def serialize_value(value):
    """Return bytes that identify the shape and every bit of `value`."""
    value = getval(value)
    if isinstance(value, dict):
        return b"".join(key.encode() + serialize_value(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return b"|".join(map(serialize_value, value))
    array = np.asarray(value)
    if array.dtype == object:
        return repr(array.tolist()).encode()
    return repr(array.shape).encode() + array.tobytes()


def hash_value(value):
    return hashlib.sha256(serialize_value(value)).hexdigest()[:16]


def summarize_value(value):
    if isinstance(value, dict):
        return {key: summarize_value(item) for key, item in value.items()}
    array = np.asarray(value)
    return array.tolist() if array.size <= MAX_STORED_SIZE else hash_value(array)


def summarize_result(result):
    """Return the JSON form of the fields of `result` that must not change."""
    summary = {field: summarize_value(result[field]) for field in RESULT_FIELDS if field in result}
    summary["minima"] = [
        [minimum.fun, hash_value(minimum.x)] for minimum in result.get("minima", ())
    ]
    summary["history"] = [
        [int(step.nfev), step.fun, step.escape, hash_value([step.x, step.tunnel, step.descent])]
        for step in result.get("history", ())
    ]
    return summary


class Recorder:
    """Hashes the arguments of every call of the functions that it has wrapped, in order."""

    def __init__(self):
        self.digest = hashlib.sha256()
        self.checksums = []

    def record_call(self, label, arguments):
        data = label.encode() + serialize_value(arguments)
        self.digest.update(data)
        self.checksums.append(f"{zlib.crc32(data):08x}"[:CHECKSUM_LENGTH])

    def wrap_function(self, function, label="fun"):
        @wraps(function)
        def call_function(*arguments):
            self.record_call(label, arguments)
            return function(*arguments)

        return call_function

    def wrap_constraint(self, constraint):
        if isinstance(constraint, list):
            return [self.wrap_constraint(item) for item in constraint]
        constraint = copy.copy(constraint)
        if isinstance(constraint, dict | NonlinearConstraint):
            members = constraint if isinstance(constraint, dict) else vars(constraint)
            for key in ("fun", "jac"):
                if callable(members.get(key)):
                    members[key] = self.wrap_function(members[key], f"constraint {key}")
        return constraint

    def wrap_options(self, options):
        """Return the keywords of an entry point, with a seed and with their functions wrapped."""
        options = {"rng": 0} | options
        if callable(options.get("jac")):
            options["jac"] = self.wrap_function(options["jac"], "jac")
        if "constraints" in options:
            options["constraints"] = self.wrap_constraint(options["constraints"])
        return options


class SynchronousExecutor(ThreadPoolExecutor):
    """Runs each task at submission, so that the trace is independent of thread scheduling."""

    def submit(self, function, /, *arguments, **keywords):
        future = Future()
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


def add_noise(function, deviation):
    """Return `function` plus Gaussian noise from a newly seeded generator."""
    rng = np.random.default_rng(1)

    @wraps(function)
    def evaluate_with_noise(*arguments):
        value = function(*arguments)
        return value + deviation * rng.standard_normal(np.shape(value))

    return evaluate_with_noise


def make_case(entry_point, function, *arguments, noise=0.0, worker_count=0, **options):
    """Return a case that calls `entry_point` once. `noise` is a standard deviation."""

    def run_case(recorder, **overrides):
        objective = recorder.wrap_function(add_noise(function, noise) if noise else function)
        keywords = recorder.wrap_options(options | overrides)
        if worker_count:
            keywords["workers"] = SynchronousExecutor(worker_count)
        return entry_point(objective, *arguments, **keywords)

    return run_case


def make_resumed_case(*stages, hash_file=True):
    """Return a case that runs the cases in `stages` in turn on one checkpoint file."""

    def run_case(recorder):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "checkpoint.jsonl")
            for run_stage in stages:
                result = run_stage(recorder, checkpoint=path)
            if not hash_file:
                return result
            lines = [json.loads(line) for line in path.read_text().splitlines()]
        for line in lines:
            line.pop("duration", None)
        return {**result, "checkpoint_lines": hash_value(json.dumps(lines, sort_keys=True))}

    return run_case
