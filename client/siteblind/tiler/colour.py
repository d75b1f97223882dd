"""The colour handling that a model card can ask for: the slide's ICC profile, then stain normalisation."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from siteblind.errors import SlideError
from siteblind.model.choices import Colour, Stain
from siteblind.slides.source import SlideSource
from siteblind.types import Pixels

REINHARD_MEANS, REINHARD_SPREADS = (165.0, 153.0, 112.0), (38.0, 8.0, 7.0)
"""These describe a typical H&E tile in 8-bit Lab. Models record only the method's name, so never change them."""


class Recolour:
    def __init__(self, source: SlideSource | None, colour: Colour, stain: Stain | None) -> None:
        profile = source.icc_profile() if source and colour == "srgb" else None  # Otherwise pixels are sRGB already.
        self._transform = _to_srgb(profile) if profile else None
        self._stain, self._normaliser = stain, _normaliser(stain) if stain else None

    def __call__(self, tile: Pixels) -> Pixels | None:
        """Return the recoloured tile, or None if it has too little stain to normalise."""
        if self._transform:
            tile = np.asarray(self._transform.apply(Image.fromarray(tile)))
        if self._normaliser is None:
            return tile
        try:
            with np.errstate(divide="raise", invalid="raise"):
                if self._stain == "macenko":
                    return np.ascontiguousarray(self._normaliser.normalize(tile, stains=False)[0])
                return np.asarray(self._normaliser.normalize(tile))
        except FloatingPointError, IndexError, np.linalg.LinAlgError:
            return None


def _to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform:
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except ImageCms.PyCMSError as error:
        raise SlideError("The model needs its ICC profile, which is not valid; export the slide again.") from error


def _normaliser(stain: Stain) -> Any:
    from torchstain.numpy import normalizers

    if stain == "macenko":
        return normalizers.NumpyMacenkoNormalizer()  # With the library's own reference stains.
    normaliser = normalizers.NumpyReinhardNormalizer()
    normaliser.target_means, normaliser.target_stds = REINHARD_MEANS, REINHARD_SPREADS
    return normaliser
