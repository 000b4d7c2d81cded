"""Optional dependencies."""

from importlib.util import find_spec


def require_extra(extra: str, *modules: str) -> None:
    """Raise a one-line ImportError with the install command unless `modules` are installed.

    Parameters
    ----------
    extra : str
        The name of the dyntunnel extra that installs them.
    *modules : str
        Top-level module names. They are located, but not imported.
    """
    for module in modules:
        if find_spec(module) is None:
            raise ImportError(
                f'{module} is missing; in the dyntunnel checkout, run: pip install ".[{extra}]"'
            )
