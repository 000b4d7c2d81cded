"""The on-disk cache of compiled kernels, which any number of processes may share.

numba's own cache rewrites an index without a lock, raises if a write fails, ignores a directory
that is read-only, and misses changes to a function in another file. Here each specialization is
one immutable file, named by a hash of everything that it depends on.
"""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from time import monotonic, sleep
from typing import IO, Any
from uuid import uuid4

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

#: Seconds to wait for another process's compilation. That process may have been suspended.
MAX_LOCK_SECONDS = 60.0
MIN_POLL_SECONDS = 0.02

_PACKAGE_DIRECTORY = Path(__file__).parent
_SOURCE_DIGEST = sha256(
    b"".join(path.read_bytes() for path in sorted(_PACKAGE_DIRECTORY.glob("*.py")))
).hexdigest()


def list_cache_directories() -> list[Path]:
    """Return the directories in order of preference. All are read, and one is written."""
    preferred = _PACKAGE_DIRECTORY / "__pycache__"
    if numba.config.CACHE_DIR:
        preferred = Path(numba.config.CACHE_DIR, "dyntunnel_kmeans")
    return [preferred, Path(AppDirs("numba", appauthor=False).user_cache_dir, "dyntunnel_kmeans")]


class KernelCache(NullCache):
    """The entries of one kernel. numba calls `load_overload` and `save_overload`."""

    def __init__(self, function: Any, target_context: Any) -> None:
        self._name, self._context = f"{function.__module__}.{function.__name__}", target_context

    def _get_file_name(self, signature: Any) -> str:
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__
        settings = int(numba.config.OPT), numba.config.BOUNDSCHECK
        processor = self._context.codegen().magic_tuple()
        key = repr((_SOURCE_DIGEST, versions, settings, processor, [str(t) for t in signature]))
        return f"{self._name}-{sha256(key.encode()).hexdigest()[:24]}"

    def _read_entry(self, signature: Any) -> bytes | None:
        """An entry starts with the digest of its payload, so a damaged one is a cache miss."""
        name, digest_size = self._get_file_name(signature), sha256().digest_size
        for directory in list_cache_directories():
            with suppress(OSError):
                content = (directory / f"{name}.nbc").read_bytes()
                if sha256(payload := content[digest_size:]).digest() == content[:digest_size]:
                    return payload
        return None

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        if (payload := self._read_entry(signature)) is None:
            return None
        target_context.refresh()
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        """A failure only means that the next process compiles the kernel again."""
        if not result.library.has_dynamic_globals:  # Those are addresses in this process.
            with suppress(OSError):
                self.write_entry(signature, result)

    def write_entry(self, signature: Any, result: Any) -> None:
        """Write atomically to the first directory that allows it, or raise OSError."""
        name, payload = self._get_file_name(signature), dumps(result._reduce())
        errors = []
        for directory in list_cache_directories():
            temporary = directory / f"{uuid4().hex}.tmp"
            try:
                directory.mkdir(parents=True, exist_ok=True)
                temporary.write_bytes(sha256(payload).digest() + payload)
                temporary.replace(directory / f"{name}.nbc")
                return
            except OSError as error:
                errors.append(f"{directory}: {error.strerror}")
                with suppress(OSError):
                    temporary.unlink()
        raise OSError(f"cannot write the kernel cache ({'; '.join(errors)}); set NUMBA_CACHE_DIR")

    def has_entry(self, signature: Any) -> bool:
        return self._read_entry(signature) is not None

    @contextmanager
    def lock_entry(self, signature: Any) -> Iterator[None]:
        """Wait while another process compiles this entry.

        The lock only avoids repeated work, so any failure to obtain it is ignored.
        """
        with ExitStack() as stack:
            for directory in [] if self.has_entry(signature) else list_cache_directories():
                with suppress(OSError):
                    directory.mkdir(parents=True, exist_ok=True)
                    path = directory / f"{self._get_file_name(signature)}.lock"
                    _acquire_lock(stack.enter_context(path.open("ab")))
                    break
            yield


def _acquire_lock(file: IO[bytes]) -> None:
    """A POSIX record lock ends with its file or its process, and no forked child inherits it."""
    deadline = monotonic() + MAX_LOCK_SECONDS
    while hasattr(os, "lockf") and monotonic() < deadline:
        try:
            os.lockf(file.fileno(), os.F_TLOCK, 0)
            return
        except BlockingIOError, PermissionError:
            sleep(MIN_POLL_SECONDS)
