"""Media as the user holds it. Pillow, NumPy and torch are used only on their own objects."""

from __future__ import annotations

import array
import ctypes
import dataclasses
import json
import numbers
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenon._core import Media
from tenon.errors import RequestError
from tenon.sequence import MultiModalData

_USUAL_SAMPLE_RATE = 16_000
_CHANNEL_COUNTS = (1, 2, 3, 4)
_USUAL_FORMS = {"image": "a PIL image, an array", "video": "its frames", "audio": "(samples, rate)"}


def _refusal(reason: str) -> RequestError:
    return RequestError(f"multi_modal_data {reason}", "multi_modal_data")


def _is(value: Any, module: str, name: str) -> bool:
    """A package that nobody has imported has no objects."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_array(value: Any) -> bool:
    return _is(value, "numpy", "ndarray") or _is(value, "torch", "Tensor")


def _type_of(values: Any) -> str:
    return str(values.dtype).removeprefix("torch.")


def _cast(values: Any, dtype: str) -> Any:
    if _is(values, "torch", "Tensor"):
        return values.detach().to("cpu", getattr(sys.modules["torch"], dtype)).contiguous()
    return values.astype(dtype, copy=False)


def _bytes_of(values: Any, dtype: str) -> bytes:
    values = _cast(values, dtype)
    if _is(values, "torch", "Tensor"):  # Without NumPy, which torch does not need.
        return ctypes.string_at(values.data_ptr(), values.numel() * values.element_size())
    return bytes(values.tobytes())


def _from_pillow(image: Any) -> Media:
    from PIL import Image, ImageOps

    try:
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):  # Pillow would clip it to white.
            high = 0 if image.mode == "I;16B" else 1
            image = Image.frombytes("L", image.size, image.tobytes()[high::2])
        mode = "RGBA" if {"A", "a"} & set(image.getbands()) or "transparency" in image.info else "RGB"
        pixels = (image if image.mode == mode else image.convert(mode)).tobytes()
    except (OSError, ValueError) as error:
        raise _refusal(f"has an image that cannot be decoded: {error}") from error
    return Media.pixels(pixels, image.width, image.height, len(mode))


def _from_pixel_array(pixels: Any) -> list[Media]:
    shape, dtype = tuple(pixels.shape), _type_of(pixels)
    if len(shape) == 4 and shape[1] == 3 and "float" in dtype:
        return [Media.values(_bytes_of(one, "float32")) for one in pixels]
    if dtype == "uint8":
        if len(shape) == 4:
            return [media for one in pixels for media in _from_pixel_array(one)]
        if len(shape) == 2:
            return _from_pixel_array(pixels[:, :, None])
        if len(shape) == 3 and shape[2] in _CHANNEL_COUNTS:
            return [Media.pixels(_bytes_of(pixels, "uint8"), shape[1], shape[0], shape[2])]
        if len(shape) == 3 and shape[0] in _CHANNEL_COUNTS:
            return _from_pixel_array(pixels.swapaxes(0, 1).swapaxes(1, 2))
    raise _refusal(
        f"has an image of {dtype} {list(shape)}. Give uint8 [height, width, channels] or "
        "[channels, height, width], or LLaVA's normalised floats as [1, 3, height, width]"
    )


def _from_file(file: Any, modality: str) -> Media:
    if isinstance(file, (bytes, bytearray, memoryview)):
        return Media.file(bytes(file), modality)
    if isinstance(file, os.PathLike):
        return Media.file(Path(file).read_bytes(), modality)
    usual = _USUAL_FORMS[modality]
    raise _refusal(
        f"has a {type(file).__name__} as {modality}. Give {usual}, a file's bytes or a pathlib.Path"
    )


def read_images(given: Any) -> list[Media]:
    if isinstance(given, (list, tuple)):
        return [media for one in given for media in read_images(one)]
    if _is(given, "PIL.Image", "Image"):
        return [_from_pillow(given)]
    return _from_pixel_array(given) if _is_array(given) else [_from_file(given, "image")]


def _is_metadata(value: Any) -> bool:
    """vLLM's dict, or transformers' VideoMetadata."""
    return isinstance(value, Mapping) or dataclasses.is_dataclass(value)


def _metadata_as_json(metadata: Any) -> bytes:
    if metadata is None:
        return b""
    fields = dict(metadata) if isinstance(metadata, Mapping) else vars(metadata)
    try:
        return json.dumps(fields, allow_nan=False, default=_plain).encode()
    except (TypeError, ValueError) as error:
        raise _refusal(f"has a video's metadata that cannot be read: {error}") from None


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return float(value) if isinstance(value, numbers.Real) else list(value)


def _is_frame(value: Any) -> bool:
    return _is(value, "PIL.Image", "Image") or (_is_array(value) and value.ndim < 4)


def _read_frame(frame: Any) -> list[Media]:
    if not _is_array(frame) or "float" not in _type_of(frame):
        return read_images(frame)
    # qwen-vl-utils gives levels as floats. Those from 0 to 1 would pass for a black picture.
    rounded = frame.round()
    if not (frame.max() > 1 or (rounded == frame).all()) or not (rounded == rounded).all():
        raise _refusal("has a video of floats that are not levels from 0 to 255. Give those, or uint8")
    return _from_pixel_array(_cast(rounded.clip(0, 255), "uint8"))


def _from_frames(frames: Any, metadata: Any) -> Media:
    if not isinstance(frames, (list, tuple)) and not (_is_array(frames) and frames.ndim == 4):
        shown = f"shape {list(frames.shape)}" if _is_array(frames) else f"type {type(frames).__name__}"
        raise _refusal(f"has frames of {shown}. Give a list of images, or [frames, height, width, channels]")
    return Media.frames([one for frame in frames for one in _read_frame(frame)], _metadata_as_json(metadata))


def read_videos(given: Any) -> list[Media]:
    if _is_array(given):
        return [_from_frames(one, None) for one in (given if given.ndim == 5 else [given])]
    if not isinstance(given, (list, tuple)):
        return [_from_file(given, "video")]
    if len(given) == 2 and (given[1] is None or _is_metadata(given[1])):
        return [_from_frames(*given)]
    if given and _is_frame(given[0]):
        return [_from_frames(given, None)]
    return [media for one in given for media in read_videos(one)]


def _mono(samples: Any) -> bytes:
    if not _is_array(samples):
        try:
            return array.array("f", iter(samples)).tobytes()
        except TypeError as error:
            raise _refusal(f"has samples that are not numbers: {error}") from None
    dtype, shape = _type_of(samples), tuple(samples.shape)
    full_scale = 1 if "float" in dtype else {"int16": 2**15, "int32": 2**31}.get(dtype)
    if full_scale is None or len(shape) not in (1, 2):
        raise _refusal(
            f"has samples of {dtype} {list(shape)}. Give floats, int16 or int32, in one or two dimensions"
        )
    samples = _cast(samples, "float32") / full_scale
    if len(shape) == 2 and min(shape) > 0:  # Libraries differ on which side the channels are.
        samples = samples.mean(shape.index(min(shape)))
    return _bytes_of(samples, "float32")


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) or _is(value, "numpy", "number")


def read_clips(given: Any) -> list[Media]:
    is_sequence = isinstance(given, (list, tuple))
    if _is_array(given) or (is_sequence and given and _is_number(given[0])):
        return [Media.samples(_mono(given), _USUAL_SAMPLE_RATE)]
    if not is_sequence:
        return [_from_file(given, "audio")]
    if len(given) != 2 or not _is_number(given[1]):
        return [media for one in given for media in read_clips(one)]
    samples, rate = given
    if not 0 < rate < 2**31 or rate != int(rate):
        raise _refusal(f"has a sample rate of {rate}, which must be a whole number above zero")
    return [Media.samples(_mono(samples), int(rate))]


READERS = {"image": read_images, "video": read_videos, "audio": read_clips}


def read_media(data: Any) -> list[Media]:
    """A prompt's `multi_modal_data`."""
    if data is None:
        return []
    if isinstance(data, MultiModalData):
        return read_images(data.data)
    if not isinstance(data, Mapping):
        raise _refusal(f'must be a dict such as {{"image": image}}, not a {type(data).__name__}')
    media = []
    for modality, given in data.items():
        if modality not in READERS:
            raise _refusal(f'has {modality!r}, and Tenon takes "image", "video" and "audio"')
        if given is not None:
            media += READERS[modality](given)
    return media
