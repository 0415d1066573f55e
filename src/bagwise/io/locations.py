"""Where data lies: at a local path, or at an S3 URL."""

import os
from pathlib import Path
from typing import Any, cast


def as_path(given: Any) -> Path:
    """A URL becomes an object with the methods of a path. Its credentials come from the environment."""
    scheme, is_url, _ = str(given).partition("://")
    if not is_url:
        return Path(given).expanduser()
    if scheme != "s3":
        raise ValueError(f"{given} is neither a local path nor an s3:// URL. Download it first.")
    try:
        import s3fs  # noqa: F401
        from upath import UPath
    except ImportError:
        raise ImportError(f"To read {given}, install bagwise's extra 's3'.") from None
    # A remembered listing would miss new files, and reading ahead would fetch 50 MB to see four bytes.
    return cast(Path, UPath(str(given), use_listings_cache=False, default_cache_type="none"))


def is_local(path: Any) -> bool:
    return isinstance(path, os.PathLike) and "://" not in str(path)


def same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if is_local(first) and is_local(second) else str(first) == str(second)
