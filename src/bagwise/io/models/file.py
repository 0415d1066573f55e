"""Model files: a zip archive of `model.json`, which describes the model, and `arrays.bin`."""

import json
import math
import os
import zipfile
from typing import IO, Any

import numpy as np

import bagwise
from bagwise.data.arrays import Array
from bagwise.io.atomic import atomic_write
from bagwise.io.models.codec import ARRAY_KINDS, Packer
from bagwise.io.models.fitted import try_out
from bagwise.io.models.formats import FORMAT, build_model
from bagwise.io.models.saved_types import UnknownTypeError
from bagwise.io.tables.sheet import FileError

MAX_JSON_BYTES = 64 << 20
MAX_ARRAY_BYTES = 2 << 30

_ALIGNMENT, _SMALL_BYTES, _READ_BYTES = 64, 1 << 20, 1 << 18


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted bagwise estimator to a file that `load` and the command line read.

    The file holds arrays and JSON only. It replaces an earlier file only once it is complete.

    Parameters
    ----------
    model : fitted estimator
    path : str or path

    Raises
    ------
    TypeError
        If the model holds a function or an estimator of the user's own. Use `joblib.dump` for those.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import bagwise
    >>> bags = [[[0.0], [1.0]], [[2.0]], [[3.0], [5.0]], [[6.0]]]
    >>> model = bagwise.DistributionRidge().fit(bags, [0.5, 2.0, 4.0, 6.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bagwise.save(model, pathlib.Path(folder, "mean.bagwise"))
    ...     loaded = bagwise.load(pathlib.Path(folder, "mean.bagwise"))
    >>> bool((loaded.predict(bags) == model.predict(bags)).all())
    True
    """
    write_model(model, path, {})


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator from a file that `save` or `bagwise fit` wrote.

    No code in the file is run: it can only name bagwise's own types, which check their shapes and indices.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator
        It predicts exactly what the saved one did. See `save` for an example.

    Raises
    ------
    ValueError
        If the file is no model file, is damaged or oversized, or has a newer format.
    """
    return read_model(path)[0]


def write_model(model: Any, path: str | os.PathLike[str], roles: dict[str, Any]) -> None:
    """`save`, along with the command line's record of the columns' roles."""
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(model)
    packer = Packer()
    tree = packer.pack(model, type(model).__name__)
    entries, n_bytes = _lay_out(packer.arrays)
    header = {"format": FORMAT, "written_by": f"bagwise {bagwise.__version__}", "roles": roles}
    text = json.dumps({**header, "model": tree, "arrays": entries}, allow_nan=False).encode()
    if len(text) > MAX_JSON_BYTES or n_bytes > MAX_ARRAY_BYTES:
        raise FileError(
            f"{path}: the model is larger than a model file may be. Use joblib.dump(model, path)."
        )
    # Large models are mostly real numbers, which compress slowly and little.
    compression = zipfile.ZIP_DEFLATED if n_bytes < _SMALL_BYTES else zipfile.ZIP_STORED
    with (
        atomic_write(path) as stream,
        zipfile.ZipFile(stream, "w", compression, compresslevel=1) as archive,
    ):
        with archive.open("model.json", "w") as member:
            member.write(text)
        with archive.open("arrays.bin", "w", force_zip64=True) as member:
            for array, entry in zip(packer.arrays, entries, strict=True):
                member.write(array.ravel(entry["order"]).view(np.uint8).data)
                member.write(bytes(-array.nbytes % _ALIGNMENT))


def _lay_out(arrays: list[Array]) -> tuple[list[dict[str, Any]], int]:
    """Each array's description, and the bytes that they fill. BLAS rounds differently in another order."""
    entries, offset = [], 0
    for array in arrays:
        order = "F" if np.isfortran(array) else "C"
        entries.append({"dtype": array.dtype.str, "shape": array.shape, "order": order, "offset": offset})
        offset += array.nbytes + -array.nbytes % _ALIGNMENT
    return entries, offset


def read_model(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """The estimator in a file, and the roles that were saved with it."""
    with open(path, "rb") as stream:
        if stream.read(4) != b"PK\x03\x04":
            raise _foreign(path)
        try:
            return _read(stream, path)
        except FileError, ImportError:
            raise
        except UnknownTypeError as error:
            raise FileError(
                f"{path} holds a {str(error)[:60]!r}, which bagwise {bagwise.__version__} does not have. "
                "If a later release wrote it, upgrade bagwise."
            ) from None
        except Exception as error:  # Constructors raise all sorts of errors on values of the wrong type.
            reason = str(error).rstrip(".")[:200] or type(error).__name__
            raise FileError(
                f"{path} is a damaged model file ({reason}). Copy it again, or fit anew."
            ) from error


def _foreign(path: object) -> FileError:
    return FileError(f"{path} is not a bagwise model file. Those come from bagwise.save or 'bagwise fit'.")


def _read(stream: IO[bytes], path: object) -> tuple[Any, dict[str, Any]]:
    with zipfile.ZipFile(stream) as archive:
        if "model.json" not in archive.namelist():
            raise _foreign(path)
        header = json.loads(_read_member(archive, "model.json", MAX_JSON_BYTES, path).tobytes())
        if header["format"] > FORMAT:
            raise FileError(
                f"{path} has format {header['format']}, from {header.get('written_by', 'a later release')}. "
                f"This is bagwise {bagwise.__version__}, which reads format {FORMAT}: upgrade it."
            )
        blob = _read_member(archive, "arrays.bin", MAX_ARRAY_BYTES, path)
    model = build_model(header, _views(header["arrays"], blob))
    try_out(model)
    return model, _checked_roles(header["roles"])


def _checked_roles(roles: dict[str, Any]) -> dict[str, Any]:
    for role, value in roles.items():
        names = (
            value if isinstance(value, list) else [] if value is None or isinstance(value, bool) else [value]
        )
        if not all(isinstance(name, str) for name in names):
            raise ValueError(f"the role {role!r} names no columns")
    return roles


def _read_member(archive: zipfile.ZipFile, name: str, limit: int, path: object) -> Array:
    """A member's bytes, which zipfile compares with their checksum as the last are read."""
    info = archive.getinfo(name)
    if info.file_size > limit:
        raise FileError(
            f"{path} is oversized: {name} unpacks to {info.file_size:,} bytes; the limit is {limit:,}."
        )
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has an unknown compression")
    content = np.empty(info.file_size, np.uint8)
    with archive.open(info) as member:
        for start in range(0, len(content), _READ_BYTES):
            part = content[start : start + _READ_BYTES]
            part[:] = np.frombuffer(member.read(len(part)), np.uint8).reshape(part.shape)
    return content


def _views(entries: list[dict[str, Any]], blob: Array) -> list[Array]:
    """The arrays, which follow one another in the blob."""
    arrays, end = [], 0
    for entry in entries:
        dtype, shape, offset = np.dtype(str(entry["dtype"])), entry["shape"], entry["offset"]
        if dtype.kind not in ARRAY_KINDS or min(shape, default=0) < 0 or offset < end or offset % _ALIGNMENT:
            raise ValueError(f"an array is described as {entry}")
        end = offset + math.prod(shape) * dtype.itemsize
        if end > len(blob):
            raise ValueError("an array reaches past the end of the file")
        array = blob[offset:end].view(dtype).reshape(shape, order=entry["order"])
        arrays.append(array.astype(dtype.newbyteorder("="), copy=False))
    return arrays
