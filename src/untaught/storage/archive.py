"""The container: an uncompressed .npz of numbered arrays, the JSON `model`, and a `checksum`."""

import errno
import hashlib
import io
import math
import os
import re
import secrets
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from untaught._checks.memory import check_memory
from untaught.storage.fields import require

KINDS = "biufSUmM"
PIECE = 2**18  # bytes that are read at once, and stay in the cache
JSON_GROWTH = 64  # bytes of Python objects for a byte of JSON, at worst
# NumPy's own reader evaluates a header, builds any type that it names and trusts its shape.
HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '([<>|](?:[biufSU][1-9]\d*|[mM]8(?:\[[a-zA-Z]+\])?))', "
    rb"'fortran_order': (True|False), 'shape': \(([\d, ]{0,200})\), \} *\n",
    re.DOTALL,
)


def checksum(text: bytes, arrays: dict[str, np.ndarray]) -> bytes:
    """SHA-256 of the text, and of each array's name, type, shape and cells in row-major order."""
    digest = hashlib.sha256(text)
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest().encode()


def as_storable(array: np.ndarray) -> np.ndarray:
    """In a type that every machine reads alike: no long doubles, and no units such as 15 min."""
    if array.dtype.kind in "mM":
        unit, _ = np.datetime_data(array.dtype)
        return array.astype(f"{array.dtype.kind}8[{unit}]", copy=False)
    return array.astype(np.float64) if array.dtype.type is np.longdouble else array


def write_archive(target: Any, text: bytes, arrays: dict[str, np.ndarray]) -> None:
    """Write to an open file, or replace the one at a path in one step."""
    members: dict[str, Any] = {"model": text, "checksum": checksum(text, arrays), **arrays}
    if hasattr(target, "write"):
        _require_binary(target)
        np.savez(buffer := io.BytesIO(), **members)  # it seeks, which gzip or appending would spoil
        target.write(buffer.getvalue())
        return
    try:
        _replace(Path(os.path.realpath(os.fsdecode(target))), members)  # a link stays a link
    except OSError as error:  # about the user's path, not the draft's
        raise OSError(error.errno, error.strerror, os.fspath(target)) from None


def _replace(path: Path, members: dict[str, Any]) -> None:
    if path.exists() and not path.is_file():
        raise OSError(errno.EISDIR, "Is a directory or a device, not a file")
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "Is read-only")
    draft = path.with_name(f".untaught-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _require_binary(file: Any) -> None:
    if isinstance(file, io.TextIOBase):
        raise TypeError('The file must be open in binary mode, "rb" or "wb".')


class Archive:
    """A file that is being read. It can claim no more memory than its size accounts for."""

    def __init__(self, file: Any) -> None:
        _require_binary(file)
        if not (hasattr(file, "seekable") and file.seekable()):
            file = io.BytesIO(file.read())
        file.seek(0, os.SEEK_END)
        check_memory(2 * (size := file.tell()), "reading it")
        try:
            self._zip = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError):
            raise ValueError("it is truncated, or is not a saved model.") from None
        members = self._zip.infolist()
        self._names = [member.filename.removesuffix(".npy") for member in members]
        require("model" in self._names, "it is not a saved model.")
        require(
            min(member.header_offset for member in members) == 0,
            "it is damaged, or has other data before the model. A file holds one model.",
        )
        require(
            all(member.compress_type == zipfile.ZIP_STORED for member in members),
            "it has been compressed, so its contents could be of any size. Store them plainly.",
        )
        require(
            sum(max(member.file_size, member.compress_size) for member in members) <= size,
            "it claims to hold more than its size allows.",
        )
        self.text = self._read("model").tobytes()
        check_memory(JSON_GROWTH * len(self.text), "reading its JSON")

    def verified_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: self._read(name) for name in self._names if name != "model"}
        expected = arrays.pop("checksum", np.empty(0)).tobytes()
        require(
            expected == checksum(self.text, arrays),
            "it has been altered or damaged: its checksum does not match.",
        )
        return {name: _native(array) for name, array in arrays.items()}

    def _read(self, name: str) -> np.ndarray:
        try:
            member = self._zip.getinfo(f"{name}.npy")
            with self._zip.open(member) as entry:
                return _read_array(entry, member.file_size, name)
        except (zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError) as error:
            raise ValueError(f"it has been altered or damaged ({error}).") from None


def _read_array(entry: Any, n_bytes: int, name: str) -> np.ndarray:
    start = entry.read(10)  # the last two bytes are the length of the rest of the header
    header = HEADER.fullmatch(start + entry.read(int.from_bytes(start[8:], "little")))
    if header is None:
        raise ValueError(f"its entry {name!r} is not an array of numbers, text or dates.")
    dtype, shape = np.dtype(header[1].decode()), list(map(int, re.findall(rb"\d+", header[3])))
    require(
        math.prod(shape) * dtype.itemsize == n_bytes - header.end(),
        f"the size of its array {name!r} does not match the shape that it claims.",
    )
    cells = np.zeros(n_bytes - header.end(), np.uint8)
    for at in range(0, len(cells), PIECE):
        entry.readinto(cells[at : at + PIECE].data)
    order: Any = "F" if header[2] == b"True" else "C"
    return cells.view(dtype).reshape(shape, order=order)


def _native(array: np.ndarray) -> np.ndarray:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.kind == "U":
        require(array.ravel().view(np.uint32).max(initial=0) <= sys.maxunicode, "it has bad text.")
    return array
