"""Writing small video files as phones, dashcams and editors leave them."""

from fractions import Fraction

import av
import numpy as np

MILLISECOND = Fraction(1, 1000)


def write_clip(path, frames, stamps_ms=None, codec="libx264", audio_s=0, options=None, **encoder):
    """`options` are the container's, and `encoder` the codec's."""
    stamps_ms = stamps_ms or [40 * number for number in range(len(frames))]
    with av.open(str(path), "w", options=options or {}) as out:
        video = out.add_stream(codec, rate=25, options={"g": "10", "threads": "1"} | encoder)
        video.height, video.width = frames[0].shape[:2]
        video.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if codec == "libx264":
            video.codec_context.time_base = MILLISECOND
        audio = out.add_stream("aac", rate=8000, layout="mono") if audio_s else None
        for pixels, stamp in zip(frames, stamps_ms, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = stamp, MILLISECOND
            out.mux(video.encode(frame))
        out.mux(video.encode())
        if audio:
            silence = np.zeros((1, round(8000 * audio_s)), np.float32)
            sound = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            sound.sample_rate, sound.pts = 8000, 0
            out.mux([*audio.encode(sound), *audio.encode()])
    return path


def turn_clip(path, a, b, c, d):
    """Set an MP4's display matrix. Phones write (0, 1, -1, 0) for a quarter turn clockwise."""
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = (np.array([a, b, 0, c, d]) << 16).astype(">i4").tobytes()
    path.write_bytes(content)
    return path
