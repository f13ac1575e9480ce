"""One image with its truth, and a set of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.files import sha256
from colonformer_trt.data.annotations import Outlines
from colonformer_trt.data.headers import read_header
from colonformer_trt.data.images import upright
from colonformer_trt.data.masks import MaskValues, Truth, read_mask_levels


@dataclass(frozen=True, slots=True)
class Sample:
    name: str  # the image's stem
    image: Path
    mask: Path | None  # a picture or an annotation file; None stands for an empty mask
    labels: MaskValues | Outlines | None = None  # by default, the mask file decides for itself
    orientation: int = 1  # the rotation tag that the truth still needs
    group: str | None = None  # its patient, video or centre

    def read_labels(self) -> Truth:
        if isinstance(self.labels, Outlines):
            levels, ignored = self.labels.draw()
        elif self.mask:
            levels, ignored = (
                self.labels.read(self.mask) if self.labels else Truth(read_mask_levels(self.mask))
            )
        else:
            size = read_header(self.image).size
            return Truth(np.zeros((size.height, size.width), np.uint8))
        turned = None if ignored is None else upright(ignored, self.orientation)
        return Truth(upright(levels, self.orientation), turned)

    def read_truth(self) -> NDArray[np.uint8]:
        return self.read_labels().levels

    @property
    def may_ignore(self) -> bool:
        if isinstance(self.labels, Outlines):
            return bool(self.labels.ignored)
        return bool(self.labels and self.labels.ignore)

    def hashes(self) -> list[str]:
        """Of the image's contents, and of its truth's."""
        if isinstance(self.labels, Outlines):
            return [sha256(self.image), self.labels.sha256()]
        return [sha256(file) for file in (self.image, self.mask) if file]


@dataclass(frozen=True)
class DataSet:
    name: str
    samples: Sequence[Sample]
    whole: str | None = None  # the name of the set of which this is one clip

    @property
    def is_polyp_free(self) -> bool:
        return not any(sample.mask for sample in self.samples)
