"""Videos, written and read back by PyAV, which has an FFmpeg of its own."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np

from support.pictures import picture

LOSSLESS = {"container": "matroska", "codec": "ffv1", "pixels": "bgr0"}
H264 = {"container": "mp4", "codec": "libx264"}
VP9 = {"container": "webm", "codec": "libvpx-vp9", "options": {"deadline": "realtime"}}


def footage(seed, count, width, height):
    """A pan across a picture, so that no two frames are alike."""
    wide = np.asarray(picture(seed, width + count, height))
    return np.stack([wide[:, left : left + width] for left in range(count)])


def video_file(*arguments, **settings):
    """On its own thread: under root, SVT-AV1 makes its caller real-time, and children inherit that."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_encode, *arguments, **settings).result()


def _encode(frames, fps=10, *, container, codec, pixels="yuv420p", options=(), muxing=(), prepare=None):
    file = io.BytesIO()
    with av.open(file, "w", container, options=dict(muxing)) as output:
        stream = output.add_stream(codec, Fraction(fps), dict(options))
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = pixels
        if prepare:
            prepare(stream)
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        output.mux(stream.encode())
    return file.getvalue()


def decoded(file):
    with av.open(io.BytesIO(file)) as source:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in source.decode(video=0)])


def video_part(file):
    url = file if isinstance(file, str) else f"data:video/mp4;base64,{base64.b64encode(file).decode()}"
    return {"type": "video_url", "video_url": {"url": url}}


def frame_list_part(files):
    return video_part("data:video/jpeg;base64," + ",".join(base64.b64encode(file).decode() for file in files))
