"""A stand-in model whose right answer is known, and small pictures and videos for it."""

import av
import cv2
import numpy as np

from colonformer_trt import Segmenter
from colonformer_trt.core.frames import Box, Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.data.picture import thumbnail_of
from colonformer_trt.data.pixels import resize
from colonformer_trt.runtime import segmenter
from colonformer_trt.runtime.backend import Outputs
from colonformer_trt.runtime.loader import Loaded

INFO = WeightsInfo(Architecture("XXS"), "", "", Size(64, 64))
SIZE, SPOT = Size(160, 120), Box(80, 30, 40, 50)
# RGB. With red and blue swapped, the model would mark all but the spot.
MUCOSA, POLYP, POISON = (200, 100, 40), (40, 100, 200), (0, 255, 0)


class BlueFinder:
    """Marks what is more blue than red, and gives NaN for a frame whose middle is POISON."""

    name = hardware = description = "a stand-in"

    def __init__(self, before_each=None, **contract):
        self.contract = make_contract(INFO, **contract)
        self.before_each = before_each or (lambda: None)

    def submit(self, frames):
        self.before_each()
        taken = self.contract.frame
        view = np.stack([frame[taken.view.slices] for frame in frames]).astype(np.float32)
        red, green, blue = (view[..., taken.pixel_format.index(channel)] for channel in "rgb")
        full = (blue - red - 1) / 20
        full[green[:, taken.view.height // 2, taken.view.width // 2] > 220] = np.nan
        mask = np.zeros((len(frames), taken.size.height, taken.size.width), np.uint8)
        mask[(..., *taken.view.slices)] = full >= 0
        logits = np.stack([resize(each, INFO.size) for each in full])[:, None]
        score = 1 / (1 + np.exp(-full.max((1, 2))))
        thumbnails = np.stack([thumbnail_of(each[..., :3]) for each in view])
        return lambda: Outputs(mask, logits, score, mask.sum((1, 2), np.int32), thumbnails)

    def close(self):
        pass


def blue_finder(**options):
    return Segmenter(Loaded(BlueFinder(**options), INFO))


def use_blue_finder(monkeypatch, sha256="0" * 64, **options):
    """Make it the model that every command loads."""
    loaded = Loaded(BlueFinder(**options), INFO, None, sha256)
    monkeypatch.setattr(segmenter, "load_model", lambda *_, **__: loaded)


def picture(spot=SPOT, size=SIZE, view=None, colour=MUCOSA):
    """RGB, shaded like tissue, and black outside `view`."""
    pixels = np.zeros((size.height, size.width, 3), np.uint8)
    view = view or size.whole
    down, across = (np.sin(np.linspace(0, 36, side)) for side in (view.height, view.width))
    pixels[view.slices] = (colour + 12 * np.outer(down, across)[..., None]).clip(0, 255)
    if spot:
        pixels[spot.slices] = POLYP
    return pixels


def pictures(script, **options):
    """A frame for each character: "." is clear, "P" has a polyp, and "x" makes the model fail.

    "-" is a screen in the colour of a polyp.
    """
    kinds = {
        ".": picture(None, **options),
        "P": picture(**options),
        "x": picture(None, colour=POISON, **options),
    }
    kinds["-"] = np.full_like(kinds["."], POLYP)
    return [kinds[character] for character in script]


def save_video(path, frames, fps=10, codec="mp4v"):
    path.parent.mkdir(parents=True, exist_ok=True)
    sides = frames[0].shape[1::-1]
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), fps, sides)
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def encode(path, frames, codec="libx264", fps=25, options=None, title=None, **settings):
    """Through PyAV, for codecs and tags that OpenCV cannot write. Frames are RGB, or PyAV's own."""
    frames = [
        av.VideoFrame.from_ndarray(each, "rgb24") if isinstance(each, np.ndarray) else each
        for each in frames
    ]
    with av.open(str(path), "w") as container:
        if title:
            container.metadata["title"] = title
        stream = container.add_stream(codec, fps, options or {})
        sides = {"width": frames[0].width, "height": frames[0].height, "pix_fmt": "yuv420p"}
        for name, value in (sides | settings).items():
            setattr(stream.codec_context, name, value)
        for number, frame in enumerate(frames):
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def y4m(frames, rate="10:1"):
    """Uncompressed 4:4:4 video, which can have an odd size and can go down a pipe."""
    height, width = frames[0].shape[:2]
    header = f"YUV4MPEG2 W{width} H{height} F{rate} Ip A1:1 C444 XCOLORRANGE=FULL\n".encode()
    planes = (cv2.cvtColor(frame, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]] for frame in frames)
    return header + b"".join(b"FRAME\n" + each.transpose(2, 0, 1).tobytes() for each in planes)


def near(box, expected, pixels=3):
    expected = expected.x, expected.y, expected.width, expected.height
    found = (box.x, box.y, box.width, box.height) if isinstance(box, Box) else box
    return np.abs(np.subtract(found, expected)).max() <= pixels
