"""Writes torch's tensors as a checkpoint, so that they go through the same loader and checks as any other."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

from tenon.errors import ModelError

# The header comes first and is known last, since an iterator may hold only one tensor at a time.
_HEADER_BYTES = 16 << 20
_TYPES = {
    "torch.bfloat16": "BF16",
    "torch.float16": "F16",
    "torch.float32": "F32",
    "torch.float8_e4m3fn": "F8_E4M3",
    "torch.int8": "I8",
    "torch.int32": "I32",
    "torch.int64": "I64",
    "torch.uint8": "U8",
}


def _write(tensors: Iterable[tuple[str, Any]], file: IO[bytes]) -> None:
    entries: dict[str, dict[str, Any]] = {}
    file.seek(8 + _HEADER_BYTES)
    end = 0
    for name, given in tensors:
        kind = getattr(given, "dtype", type(given).__name__)
        if str(kind) not in _TYPES:
            raise ModelError(f"{name} is {kind}, and must be a tensor of one of {', '.join(_TYPES)}")
        if name in entries:
            raise ModelError(f"{name} is given twice")
        if hasattr(given, "full_tensor"):
            raise ModelError(f"{name} is a shard of a distributed tensor: give its full_tensor()")
        tensor = given.detach().cpu().contiguous()
        size = tensor.numel() * tensor.element_size()
        file.write((ctypes.c_char * size).from_address(tensor.data_ptr()))
        entries[name] = {
            "dtype": _TYPES[str(kind)],
            "shape": [*tensor.shape],
            "data_offsets": [end, end + size],
        }
        end += size
    header = json.dumps(entries).encode()
    if len(header) > _HEADER_BYTES:
        raise ModelError(
            f"{len(entries)} tensors are too many to give one by one: save them, and give weights_path"
        )
    file.seek(0)
    file.write(_HEADER_BYTES.to_bytes(8, "little") + header.ljust(_HEADER_BYTES))
    file.flush()


@contextlib.contextmanager
def folder_of_tensors(tensors: Iterable[tuple[str, Any]]) -> Iterator[str]:
    """The file has no name, so it goes with the last process that has it open, however that ends."""
    with tempfile.TemporaryFile() as file, tempfile.TemporaryDirectory(prefix="weights_iterator-") as folder:
        _write(tensors, file)
        os.symlink(f"/proc/{os.getpid()}/fd/{file.fileno()}", os.path.join(folder, "model.safetensors"))
        yield folder
