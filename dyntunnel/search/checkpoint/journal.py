"""The checkpoint file: a header, followed by one line of JSON for each event.

``docs/long-runs.md`` describes the format.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from time import monotonic
from typing import Any, BinaryIO
from weakref import WeakSet

import numpy as np

#: Each format only adds keys and kinds of line to the one before.
FORMAT = 3
HEADER_PREFIX = b'{"dyntunnel_checkpoint":'
#: Each line is flushed at once, which survives a killed process. fsync also survives a power loss.
FSYNC_INTERVAL_SECONDS = 1.0

_open_journals: WeakSet[Journal] = WeakSet()


class JournalReader:
    """Reads a checkpoint file without locking or modifying it."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        #: The size of the complete lines that have been read. Anything after them is discarded.
        self._valid_byte_count = 0
        self.header = self._read_header()
        self._header_byte_count = self._valid_byte_count

    def create_error(self, reason: str, error_type: type[ValueError] = ValueError) -> ValueError:
        return error_type(f"checkpoint {str(self.path)!r} {reason}; the file was not modified")

    def read_lines[Line](self, decode: Callable[[Any], Line]) -> Iterator[Line]:
        """Yield each decoded line after the header, except an incomplete one at the end."""
        self._valid_byte_count = self._file.seek(self._header_byte_count)
        for line_number, text in enumerate(self._file if self.header else (), start=2):
            if not text.endswith(b"\n"):
                return
            try:
                line = decode(json.loads(text))
            except ValueError, KeyError, TypeError, AttributeError:
                if self._file.read(1):
                    raise self.create_error(f"is damaged in line {line_number}") from None
                return
            self._valid_byte_count += len(text)
            yield line

    def _read_header(self) -> dict[str, Any] | None:
        line = self._file.read(len(HEADER_PREFIX))
        if not HEADER_PREFIX.startswith(line):
            raise self.create_error("is not a dyntunnel checkpoint")
        line += self._file.readline()
        if not line.endswith(b"\n"):
            return None
        try:
            header = json.loads(line)
        except ValueError:
            raise self.create_error("is damaged in line 1") from None
        if header["dyntunnel_checkpoint"] not in range(1, FORMAT + 1):
            version = header["dyntunnel_checkpoint"]
            raise self.create_error(f"has format {version}, which requires a newer dyntunnel")
        if not {"seed", "problem"} <= set(header):
            raise self.create_error("is damaged in line 1")
        self._valid_byte_count = len(line)
        return header


class Journal(JournalReader):
    """An open, locked checkpoint file. It is not modified before the first `append_line`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._is_new = not self.path.exists()
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self._file = os.fdopen(os.open(self.path, flags, 0o666), "r+b")
        self._last_sync_time = monotonic()
        self.has_written = False
        self._write_error: OSError | None = None
        try:
            self._acquire_lock()
            super().__init__(self.path, self._file)
        except BaseException:
            self._file.close()
            raise
        _open_journals.add(self)

    def write_header(self, header: dict[str, Any]) -> None:
        """Write the header, unless the file has one."""
        if self.header is None:
            self.append_line({"dyntunnel_checkpoint": FORMAT, **header})

    def append_line(self, fields: dict[str, Any]) -> None:
        """After a write error, as on a full disk, nothing more is written after the torn line."""
        if self._write_error:
            return
        text = json.dumps(fields, separators=(",", ":"), default=np.ndarray.tolist)
        try:
            if not self.has_written:
                self._prepare_to_write()
            self._file.write(text.encode() + b"\n")
            self._file.flush()
            if monotonic() > self._last_sync_time + FSYNC_INTERVAL_SECONDS:
                os.fsync(self._file.fileno())
                self._last_sync_time = monotonic()
        except OSError as error:
            self._write_error, error.filename = error, error.filename or str(self.path)
            raise

    def close(self) -> None:
        if self not in _open_journals:
            return
        _open_journals.remove(self)
        # Closing retries a failed write. Its error must not replace the first one.
        with suppress(OSError) if self._write_error else nullcontext(), self._file:
            os.fsync(self._file.fileno())
        if self._is_new and not self.has_written:
            self.path.unlink(missing_ok=True)

    def _prepare_to_write(self) -> None:
        """Upgrade the header's format number in place, and drop an incomplete last line."""
        self.has_written = True
        if self.header and (version := self.header["dyntunnel_checkpoint"]) != FORMAT:
            self._file.seek(0)
            self._file.seek(self._file.readline().index(b"%d" % version, len(HEADER_PREFIX)))
            self._file.write(b"%d" % FORMAT)
        self._file.seek(self._valid_byte_count)
        self._file.truncate()

    def _acquire_lock(self) -> None:
        """Take a lock that the operating system releases however this process ends."""
        self._file.seek(0)
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(self._file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            raise self.create_error("is in use by another run") from None


def _release_locks_after_fork() -> None:
    """A forked process shares the lock, and would otherwise hold it until it exits."""
    for journal in _open_journals:
        with Path(os.devnull).open("wb") as null_file:
            os.dup2(null_file.fileno(), journal._file.fileno(), inheritable=False)
    _open_journals.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_locks_after_fork)
