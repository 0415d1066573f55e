"""Where a command's results go: checks before any work, and the writing of tables."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from bagwise.cli.terminal import end_progress, note, writing_stdout
from bagwise.io.locations import is_local
from bagwise.io.tables.formats.folder import is_table_file
from bagwise.io.tables.names import counted
from bagwise.io.tables.sheet import FileError
from bagwise.io.writers import write_csv, write_table


def deliver(parts: Iterable[pl.DataFrame], output: Path | None) -> None:
    """Write a table, which comes in one or more parts, to a file or else to stdout."""
    if output is not None:
        n_rows = write_table(parts, output)
        end_progress()
        note(f"Wrote {counted(n_rows, 'row')} to {output}.")
        return
    for number, part in enumerate(parts):
        with writing_stdout():
            write_csv([part], sys.stdout.buffer, header=not number)
            sys.stdout.buffer.flush()


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse, before any work, an output that could not be written or that would damage an input."""
    written = [path for path in outputs if path is not None]
    if len({path.resolve() for path in written}) < len(written):
        raise FileError(f"{written[0]} is named for two outputs. Give each a name of its own.")
    for output in written:
        for source in (path for path in inputs if path is not None and is_local(path) and path.exists()):
            _check_apart(output, source)
        if output.is_dir():
            raise FileError(f"{output} is a folder. Give the name of a file to write.")
        folder = output.resolve().parent
        if not output.exists() and not folder.is_dir():
            raise FileError(f"{output}: there is no folder {output.parent}. Create it first.")
        if not os.access(output if output.exists() else folder, os.W_OK):
            raise FileError(f"{output}: no permission to write here. Choose another place.")


def _check_apart(output: Path, source: Path) -> None:
    if output.exists() and output.samefile(source):
        raise FileError(f"{output} is an input of this command. Write to another file.")
    if not source.is_dir():
        return
    places = (output.resolve(), output.parent.resolve() / output.name)
    inside = any(place.is_relative_to(source.resolve()) and is_table_file(place) for place in places)
    linked = output.exists() and any(
        is_table_file(file) and file.exists() and output.samefile(file) for file in source.rglob("*")
    )
    if inside or linked:
        raise FileError(f"{output} would be read as one of the tables in {source}. Write it somewhere else.")
