"""What the commands show besides their results: progress, notes, and errors as one message."""

import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TextIO

from bagwise.data.progress import log
from bagwise.io.atomic import writing

_status: Any = None
# Text from a file must not drive the terminal.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}


def progress(message: str) -> None:
    """Say what is being done, if a person is watching."""
    global _status
    if not sys.stderr.isatty():
        return
    text = message.translate(_CONTROLS)
    if _status is None:
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
        _status = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        _status.add_task(text, total=None)
        _status.start()
    _status.update(_status.task_ids[0], description=text)


def end_progress() -> None:
    global _status
    if _status is not None:
        _status.stop()
        _status = None


def _print(text: str, stream: TextIO) -> None:
    """Neither a letter that the terminal lacks nor a reader that has left may stop the work."""
    encoding = stream.encoding or "utf-8"
    try:
        print(
            text.translate(_CONTROLS).encode(encoding, "backslashreplace").decode(encoding),
            file=stream,
            flush=True,
        )
    except BrokenPipeError:
        _discard(stream)


def _discard(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def writing_stdout() -> Iterator[None]:
    """The line of progress must be gone before results reach the same terminal."""
    end_progress()
    try:
        with writing("stdout"):
            yield
    except OSError:
        _discard(sys.stdout)  # Python would try again as it exits.
        raise


def say(text: str) -> None:
    """A result, on stdout."""
    with writing_stdout():
        _print(text, sys.stdout)


def note(text: str) -> None:
    """A remark, on stderr."""
    _print(text, sys.stderr)


def fail(message: str, status: int = 1) -> NoReturn:
    end_progress()
    note(f"error: {message}")
    raise SystemExit(status)


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


class _Remarks(logging.Handler):
    """Shows bagwise's own steps and notes, and nothing from the libraries' logs."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "bagwise" and record.levelno == logging.INFO:
            progress(record.getMessage())
        elif record.name == "bagwise":
            note(f"note: {record.getMessage()}")


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Each warning once, on a line of its own."""
    seen = set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            note(f"warning: {message}")

    remarks, level = _Remarks(), log.level
    logging.root.addHandler(remarks)
    log.setLevel(logging.INFO)
    with warnings.catch_warnings():
        warnings.showwarning = show
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        finally:
            logging.root.removeHandler(remarks)
            log.setLevel(level)


@contextmanager
def reporting(data: Path) -> Iterator[None]:
    """Run a command. A failure becomes one message, which names `data` unless it names a file already."""
    is_main = threading.current_thread() is threading.main_thread()
    # Unwinding, unlike the default action, removes half-written and temporary files.
    earlier = signal.signal(signal.SIGTERM, _interrupt) if is_main else None
    try:
        with _plain_warnings():
            yield
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        pass
    except KeyboardInterrupt:
        fail("interrupted. Files that were not finished are as they were.", 130)
    except BaseException as error:  # A panic in Polars is no Exception.
        if os.environ.get("BAGWISE_TRACEBACK"):
            raise
        fail(_describe(error, data))
    finally:
        end_progress()
        if is_main:
            signal.signal(signal.SIGTERM, earlier)


# A remote store's errors have no text but the name of the file.
_REASONS: dict[type, str] = {FileNotFoundError: "No such file or directory"}


def _describe(error: BaseException, data: Path) -> str:
    from bagwise.io.tables.sheet import FileError

    if isinstance(error, FileError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename or data}: {error.strerror or _REASONS.get(type(error), error)}"
    if isinstance(error, MemoryError):
        return f"{data}: out of memory. Use fewer columns or rows, or give bags as Parquet, which streams."
    if isinstance(error, ValueError | ImportError):
        return f"{data}: {error}"
    reason = str(error).partition("\n")[0]
    return f"{data}: unexpected {type(error).__name__}: {reason}. Set BAGWISE_TRACEBACK=1 to see where."
