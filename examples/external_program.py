"""Optimize an external program that sometimes crashes or hangs, kill the run, and resume it.

The program is this file, run with the arguments ``simulate WIDTH HEIGHT``.
"""

import json
import math
import subprocess
import sys
import time
from pathlib import Path

CHECKPOINT = Path("external_program.jsonl")


def simulate_beam(width, height):
    """Print the mass of a beam, and its stress relative to the limit."""
    if width > 1.2 * height:
        sys.exit("mesh generation failed")
    while width < 0.75:  # The solver does not converge.
        time.sleep(1)
    print(json.dumps({"mass": width * height, "stress": 20 / (width * height**2)}))


def run_program(x):
    command = [sys.executable, "-S", __file__, "simulate", repr(x["width"]), repr(x["height"])]
    output = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return output["mass"], [math.log(output["stress"])]


def optimize_beam():
    import dyntunnel

    return dyntunnel.minimize(
        run_program,
        x0={"width": 3, "height": 2},
        bounds={"width": (0.5, 4), "height": (0.5, 4.2)},
        output_constraints=1,
        catch=subprocess.CalledProcessError,
        eval_timeout=2,
        workers=2,
        max_evals=60,
        rng=1,
        checkpoint=CHECKPOINT,
    )


def kill_and_resume():
    import dyntunnel

    CHECKPOINT.unlink(missing_ok=True)
    with subprocess.Popen(
        [sys.executable, __file__, "optimize"], stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and (
            not CHECKPOINT.exists() or len(dyntunnel.load_evaluations(CHECKPOINT)["fun"]) < 20
        ):
            time.sleep(0.05)
        process.kill()
    print(f"killed after {len(dyntunnel.load_evaluations(CHECKPOINT)['fun'])} evaluations")

    result = optimize_beam()
    table = result.evaluations  # pandas.DataFrame(table) works too.
    print(*(f"{name:>10}" for name in table))
    for *numbers, status in zip(*table.values(), strict=True):
        print(*(f"{number:10.4f}" for number in numbers), f"{status:>10}")
    print(f"mass {result.fun:.3f} after {result.nfev} evaluations")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["simulate", width, height]:
            simulate_beam(float(width), float(height))
        case ["optimize"]:
            optimize_beam()
        case _:
            kill_and_resume()
