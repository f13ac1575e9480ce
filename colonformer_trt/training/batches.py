"""Decoded training images and their targets, kept on disk or on the GPU, and served in batches."""

import hashlib
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.core.progress import track
from colonformer_trt.data.images import read_image
from colonformer_trt.data.iteration import read_ahead
from colonformer_trt.data.masks import HALF
from colonformer_trt.data.pixels import resize
from colonformer_trt.data.samples import Sample
from colonformer_trt.runtime.segmenter import Segmenter
from colonformer_trt.training.data import TrainingData
from colonformer_trt.training.distributed import ProcessGroup


class Teacher:
    """A model whose probabilities are targets. It runs once, so no step costs more."""

    def __init__(self, segment: Segmenter, share: float) -> None:
        self._segment, self._share = segment, share
        self.sha256, self.licence = str(segment.sha256), segment.weights.licence

    def label(self, data: TrainingData, masks: NDArray[np.uint8], group: ProcessGroup) -> None:
        """Fill the unlabelled images' masks, and blend into the polyp masks that are trained on.

        The share is under a half, so a label always outweighs the teacher.
        """
        unlabelled = set(data.unlabelled.tolist())
        numbers = [n for n in data.others if n in unlabelled or (self._share and masks[n].any())]
        images = read_ahead(read_image, (data.samples[number].image for number in numbers))
        results = zip(numbers, self._segment.images(images), strict=True)
        for number, result in (
            track(results, "Asking the teacher", len(numbers)) if group.is_rank_zero else results
        ):
            share = 1 if number in unlabelled else self._share
            taught = 255 * resize(result.probability, Size.of(masks[number]))
            masks[number] = np.rint(share * taught + (1 - share) * masks[number])


GPU_MEMORY_SHARE = 0.25


class ImageStore:
    """Decodes each sample once, to H×W×4 uint8 (RGB and mask) in a nameless file in `folder`.

    If any set has ignored pixels, a fifth plane marks them.
    """

    def __init__(
        self,
        data: TrainingData,
        size: Size,
        group: ProcessGroup,
        folder: Path,
        teacher: Teacher | None,
    ) -> None:
        samples = data.samples
        self._device = device = group.device
        digest, ignoring = hashlib.sha256(), any(sample.may_ignore for sample in samples)
        decoded = read_ahead(partial(_decode, size=size, ignoring=ignoring), samples)
        if group.is_rank_zero:
            decoded = track(decoded, "Reading images", len(samples))
        with tempfile.TemporaryFile(dir=folder if group.is_rank_zero else None) as file:
            for pixels, own_digest in decoded:
                file.write(pixels.data)
                digest.update(own_digest)
            file.flush()
            shape = len(samples), size.height, size.width, 4 + ignoring
            mapped = np.memmap(file, np.uint8, "r+", shape=shape)
        if any(data.counts[1:]):  # an unlabelled frame is stored as a polyp-free one is
            digest.update(str(data.counts).encode())
        if teacher:
            teacher.label(data, mapped[..., 3], group)
            digest.update(teacher.sha256.encode())
        if not any(mapped[number, ..., 3].max() > HALF for number in data.others):
            raise InputError(f"No mask shows a polyp at {size}, so there is nothing to learn.")
        self.sha256 = digest.hexdigest()
        self._pixels = torch.from_numpy(mapped)
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        if mapped.nbytes < GPU_MEMORY_SHARE * free:
            self._pixels = self._pixels.to(device)

    def batches(self, order: np.ndarray, batch: int) -> Iterator[Tensor]:
        """Yield the samples that `order` numbers, on the training device."""
        for rows in torch.from_numpy(order).to(self._pixels.device).split(batch):
            pixels = self._pixels.index_select(0, rows)
            if self._device.type == "cuda" and not pixels.is_cuda:
                pixels = pixels.pin_memory().to(self._device, non_blocking=True)
            yield pixels


def _decode(sample: Sample, size: Size, ignoring: bool) -> tuple[np.ndarray, bytes]:
    """The stored pixels, and their hash. Resized as at inference: bilinear, no antialiasing."""
    levels, ignored = sample.read_labels()
    planes = np.dstack([read_image(sample.image), (levels > HALF) * np.uint8(255)])
    pixels: np.ndarray = resize(planes, size)
    if ignoring:
        plane = np.zeros_like(levels) if ignored is None else ignored * np.uint8(255)
        pixels = np.dstack([pixels, resize(plane, size)])
    return pixels, hashlib.sha256(pixels.data).digest()
