"""Reading a file of `torch.save`, zipped or in the legacy format, as mere data.

Nothing that the pickle names is imported or called. `torch.load` can't do that: with `weights_only` it
refuses a file for one subclass of dict among a training's notes, and without it runs the file's code.
"""

import io
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import torch
from torch import Tensor

_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "UntypedStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}


class _Record(dict[Any, Any]):
    """Stands in for any object, or a function's result. It keeps the arguments, the items and the state."""

    args: tuple[Any, ...]
    state: Any = None
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, *args: Any, **_options: Any) -> Self:
        record = super().__new__(cls)
        record.args = args
        return record

    def __init__(self, *args: Any, **_options: Any) -> None:
        if len(args) == 1 and isinstance(args[0], dict):  # As mmengine pickles a ConfigDict.
            self.update(args[0])

    def __call__(self, *args: Any) -> "_Record":
        return _Record(*args)

    def _ignore(self, _value: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    append = extend = add = _ignore


class _Storage(NamedTuple):
    key: str
    dtype: torch.dtype


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="latin1")
        self.storages: dict[str, _Storage] = {}
        self.named: set[str] = set()

    def find_class(self, module: str, name: str) -> type:
        self.named.add(f"{module}.{name}")
        return type(name, (_Record,), {})

    def persistent_load(self, saved: Any) -> Any:
        role, kind, key, *_ = saved
        if role != "storage":  # The class of a whole module.
            return kind
        return self.storages.setdefault(key, _Storage(key, _DTYPES[kind.__name__]))


class TorchFile:
    def __init__(self, content: Any, named: set[str], read: Callable[[str], bytes]) -> None:
        self.content = content
        """Plain values are as they were saved. Any other object is a dict, with its attributes as `state`."""
        self.named = named
        """The classes and functions that unpickling it would have imported."""
        self._buffer = cache(lambda key: bytearray(read(key)))

    def tensor(self, value: Any) -> Tensor | None:
        """The tensor that a part of `content` stands for, if any. Only now are its numbers read."""
        match type(value).__name__, getattr(value, "args", ()):
            case "_rebuild_parameter" | "_rebuild_parameter_with_state", (data, *_):
                return self.tensor(data)
            case "_rebuild_from_type_v2", (rebuild, _, args, _):  # It has attributes of its own.
                return self.tensor(rebuild(*args))
            case "_rebuild_tensor" | "_rebuild_tensor_v2", (_Storage(key, dtype), offset, shape, strides, *_):
                buffer = self._buffer(key)
                numbers = torch.frombuffer(buffer, dtype=dtype) if buffer else torch.empty(0, dtype=dtype)
                return numbers.as_strided(shape, strides, offset)
        return None


@contextmanager
def opened(file: Path) -> Iterator[TorchFile]:
    """A damaged file may raise nearly any error, as with `pickle`."""
    with file.open("rb") as stream:
        is_zip = stream.read(4) == b"PK\x03\x04"
        stream.seek(0)
        yield _zipped(zipfile.ZipFile(stream)) if is_zip else _legacy(stream)


def _zipped(archive: zipfile.ZipFile) -> TorchFile:
    """One folder, with the pickle and a file for each storage."""
    root = archive.namelist()[0].partition("/")[0]

    def read(name: str) -> bytes:
        member = archive.getinfo(f"{root}/{name}")
        if not member.CRC:  # torch can be told to compute no checksums.
            del member.CRC
        return archive.read(member)

    if f"{root}/byteorder" in archive.namelist() and read("byteorder") != b"little":
        raise ValueError("its numbers are big-endian")
    unpickler = _Unpickler(io.BytesIO(read("data.pkl")))
    return TorchFile(unpickler.load(), unpickler.named, lambda key: read(f"data/{key}"))


def _legacy(stream: IO[bytes]) -> TorchFile:
    """Three pickles of header, the content, and the storages' keys. Then each one's length and numbers."""
    if _Unpickler(stream).load() != torch.serialization.MAGIC_NUMBER:
        raise ValueError("torch didn't write it")
    for _ in ("version", "machine"):
        _Unpickler(stream).load()
    content, places = (unpickler := _Unpickler(stream)).load(), {}
    for key in _Unpickler(stream).load():
        (length,) = struct.unpack("<Q", stream.read(8))
        places[key] = stream.tell(), length * unpickler.storages[key].dtype.itemsize
        stream.seek(sum(places[key]))
    if stream.tell() > stream.seek(0, io.SEEK_END):
        raise EOFError("it is cut off")

    def read(key: str) -> bytes:
        stream.seek(places[key][0])
        return stream.read(places[key][1])

    return TorchFile(content, unpickler.named, read)
