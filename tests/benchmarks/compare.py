"""Compare two versions or configurations of the general search on paired seeds.

A variant is a git revision, or . for the working tree, followed by any settings: keyword=value for
an argument of minimize, or module.CONSTANT=value to override a constant of dyntunnel. The dotted
path may continue to a dictionary key or to a field of an options dataclass. For example:

    python -m tests.benchmarks.compare HEAD .
    python -m tests.benchmarks.compare . ". escape=yao" --suites clusters gradients
    python -m tests.benchmarks.compare . ". escapes.portfolio.BLACK_BOX.rays=8" --by-problem
"""

import argparse
import ast
import hashlib
import json
import multiprocessing
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np

from .general.case import RunResult
from .general.protocols import compute_confidence_interval, map_runs
from .general.runner import run_case, run_dyntunnel
from .general.suites import add_suite_arguments, select_suites
from .tables import CACHE_DIRECTORY, ROOT, print_table


def parse_variant(text):
    """Return the revision, the keyword arguments of minimize, and the overridden constants."""
    revision, *settings = shlex.split(text)
    keywords, constants = {}, {}
    for setting in settings:
        name, separator, value = setting.partition("=")
        if not separator:
            raise ValueError(f"setting {setting!r} is not of the form name=value")
        is_bare_string = value[:1].isalpha() and value not in ("True", "False", "None")
        target = constants if "." in name else keywords
        target[name] = value if is_bare_string else ast.literal_eval(value)
    return revision, keywords, constants


def copy_package(revision, directory):
    """Copy dyntunnel at `revision`. The working tree is copied too, so it can be edited mid-run."""
    if revision == ".":
        shutil.copytree(ROOT / "dyntunnel", directory / "dyntunnel")
    else:
        command = ["git", "archive", "-o", directory / "package.zip", revision, "dyntunnel"]
        subprocess.run(command, cwd=ROOT, check=True)
        with ZipFile(directory / "package.zip") as archive:
            archive.extractall(directory)


def initialize_worker(directory, constants):
    """Import the package in `directory` into this process, and override `constants` in it."""
    sys.path.insert(0, str(directory))
    package_path = Path(resolve_name("dyntunnel").__file__)
    if not package_path.is_relative_to(directory):
        raise ImportError(f"dyntunnel was already imported from {package_path}, not {directory}")
    for dotted_name, value in constants.items():
        owner_name, _, name = dotted_name.rpartition(".")
        owner = resolve_name(f"dyntunnel.{owner_name}")
        namespace = owner if isinstance(owner, dict) else vars(owner)
        current_value = namespace[name]
        if isinstance(current_value, dict):  # Mutate it: other modules hold references to it.
            current_value.clear()
            current_value.update(value)
        else:
            namespace[name] = value


def compute_cache_key(directory, *settings):
    """Hash all inputs of a variant's results: package, benchmark, library versions and settings."""
    sources = [
        *sorted(directory.rglob("*.py")),
        *sorted(Path(__file__).parent.glob("general/**/*.py")),
    ]
    versions = version("numpy"), version("scipy")
    content = b"".join(path.read_bytes() for path in sources) + repr((versions, settings)).encode()
    return hashlib.sha256(content).hexdigest()


def run_variant(variant, suites, jobs):
    """Yield each suite's runs, by problem. They are cached, so an unchanged variant runs once."""
    revision, keywords, constants = parse_variant(variant)
    solver, context = partial(run_dyntunnel, **keywords), multiprocessing.get_context("spawn")
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        copy_package(revision, directory)
        with ProcessPoolExecutor(jobs, context, initialize_worker, (directory, constants)) as pool:
            for suite in suites:
                instances = suite.list_instances()
                key = compute_cache_key(directory, keywords, constants, suite.key, instances)
                cache_path = CACHE_DIRECTORY / f"{key}.json"
                if not cache_path.exists():
                    runs = pool.map(partial(run_case, solver, suite), instances)
                    CACHE_DIRECTORY.mkdir(exist_ok=True)
                    cache_path.write_text(json.dumps(list(runs)))
                runs = [RunResult(*fields) for fields in json.loads(cache_path.read_text())]
                yield suite.group_by_problem(runs)


def summarize_differences(differences):
    """Return the formatted confidence interval and the conclusion that it supports."""
    mean, half_width = compute_confidence_interval(differences)
    conclusion = "inconclusive"
    if abs(mean) > half_width:
        conclusion = "better" if mean < 0 else "worse"
    return f"{mean:+.3f} ± {half_width:.3f}", conclusion


def generate_suite_rows(suite, old_runs, new_runs, by_problem):
    for metric, compute_difference in suite.protocol.paired_metrics.items():
        differences = map_runs(compute_difference, new_runs, old_runs)
        yield [suite.title, metric, *summarize_differences(differences)]
        for name, mean in zip(suite.list_problems(), differences.mean(axis=1), strict=True):
            if by_problem and mean:
                yield ["", name, f"{mean:+.3f}", ""]


def generate_pooled_rows(results):
    """Yield a row for each metric that several suites share, over all of their problems."""
    problem_means = defaultdict(list)
    for suite, old_runs, new_runs in results:
        for metric, compute_difference in suite.protocol.paired_metrics.items():
            differences = map_runs(compute_difference, new_runs, old_runs)
            problem_means[metric].append(differences.mean(axis=1, keepdims=True))
    for metric, means_by_suite in problem_means.items():
        if len(means_by_suite) > 1:
            yield ["Pooled", metric, *summarize_differences(np.concatenate(means_by_suite))]


def generate_rows(results, by_problem):
    completed = []
    for result in results:
        completed.append(result)
        yield from generate_suite_rows(*result, by_problem)
    yield from generate_pooled_rows(completed)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old", help="the baseline variant")
    parser.add_argument("new", help="the variant to compare with it")
    add_suite_arguments(parser)
    parser.add_argument("--seeds", type=int, help="seeds per problem; default: set by each suite")
    parser.add_argument(
        "--first-seed", type=int, default=100, help="default: 100, above the manual's seeds"
    )
    parser.add_argument("--by-problem", action="store_true", help="list each problem's difference")
    options = parser.parse_args()
    first_seed = options.first_seed
    suites = []
    for suite in select_suites(parser, options):
        seed_count = options.seeds or suite.comparison_seed_count
        suites.append(replace(suite, seeds=range(first_seed, first_seed + seed_count)))
    old, new = (run_variant(text, suites, options.jobs) for text in (options.old, options.new))
    header = ["Suite", "Metric (lower is better)", "New minus old, 95% interval", "New is"]
    print_table(header, generate_rows(zip(suites, old, new, strict=True), options.by_problem))


if __name__ == "__main__":
    main()
