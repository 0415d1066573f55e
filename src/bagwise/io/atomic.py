"""Writing that leaves either the old file or the whole new one."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def writing(place: object, draft: Path | None = None) -> Iterator[None]:
    """A failure to write, even one that a library has reworded, becomes an `OSError` that names the `place`.

    One that names another file than the `draft` arose in reading, and stays as it is.
    """
    try:
        yield
    except Exception as error:
        quoted = re.search(r"\(os error (\d+)\)|\[Errno (\d+)\]", str(error))
        is_other = getattr(error, "filename", None) not in (None, str(draft)) or isinstance(error, ValueError)
        if is_other or not quoted:
            raise
        code = int(quoted[1] or quoted[2])
        raise OSError(code, os.strerror(code), str(place)) from None


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device must not be replaced.
        with writing(path), open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    with writing(path, draft):
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
