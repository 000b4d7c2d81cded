"""The ``dyntunnel`` command. A subcommand is a function from its arguments to an exit code."""

import io
import os
import sys
from importlib import import_module
from importlib.metadata import version

from dyntunnel.registry import COMMANDS, ESCAPES, LOCAL_OPTIMIZERS, OBJECTIVES

#: Exit codes. The last two are 128 plus the numbers of SIGINT and SIGPIPE.
USAGE_ERROR, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


@COMMANDS.register("plugins")
def list_plugins(arguments: list[str]) -> int:
    """List every registered name, and the module that defines it."""
    if arguments in (["-h"], ["--help"]):
        print(f"usage: dyntunnel plugins\n\n{list_plugins.__doc__}")
        return 0
    if arguments:
        raise ValueError(f"plugins takes no arguments, but got {arguments[0]!r}")
    import_module(".escapes", __package__)
    for registry in (LOCAL_OPTIMIZERS, ESCAPES, OBJECTIVES, COMMANDS):
        print(f"{registry.kind.capitalize()}s ({registry.group})")
        for name, origin in registry.list_origins().items():
            print(f"  {name:<14}{origin}")
    return 0


def main(arguments: list[str] | None = None) -> int:
    """Run a subcommand. An input error is printed as one line on standard error."""
    name, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if name in ("-h", "--help"):
        print("usage: dyntunnel COMMAND [--help] ...\n\nGlobal optimization by dynamic tunneling.")
        print(f"\ncommands: {', '.join(COMMANDS.list_origins())}")
        return 0
    if name == "--version":
        print(f"dyntunnel {version('dyntunnel')}")
        return 0
    try:
        exit_code = COMMANDS.get(name)(command_arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print(f"dyntunnel: error: {_format_error(error)}", file=sys.stderr)
        return USAGE_ERROR
    return int(exit_code or 0)


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines()) or type(error).__name__
