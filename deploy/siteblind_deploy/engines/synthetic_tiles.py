"""Drawn tiles that look like H&E tissue. Noise or zeros would excite an encoder unlike any slide does."""

import cv2
import numpy as np

from siteblind.types import Floats, Pixels

TRIAL_TILES = 32
HAEMATOXYLIN = np.array([0.65, 0.70, 0.29], np.float32)
EOSIN = np.array([0.07, 0.99, 0.35], np.float32)
"""These are the stains' optical densities in red, green and blue."""


def synthetic_tiles(size: int, count: int = TRIAL_TILES, seed: int = 0) -> Pixels:
    """Draw tiles that range from sparse stroma with glass to crowded nuclei, in varied stains."""
    random = np.random.default_rng(seed)
    return np.stack([_tile(size, cellularity, random) for cellularity in np.linspace(0, 1, count)])


def varied_tiles(size: int, count: int = TRIAL_TILES, seed: int = 0) -> Pixels:
    """Draw tiles as unlike as slides are: pale and dark, sharp and soft, and every other one with holes of glass."""
    tiles, random = synthetic_tiles(size, count, seed), np.random.default_rng(seed)
    for index, tile in enumerate(tiles):
        density = -np.log(tile.clip(1) / 245) * random.uniform(0.4, 1.8) * random.uniform(0.8, 1.2, 3)
        if index % 2:
            field = random.normal(size=[random.integers(2, 12)] * 2)
            field = np.asarray(cv2.resize(field, (size, size), interpolation=cv2.INTER_CUBIC))
            density *= (4 * (field + 0.7 * random.normal())).clip(0, 1)[..., None]
        light = (245 * np.exp(-density)).clip(0, 255).astype(np.uint8)
        tile[:] = cv2.GaussianBlur(light, (0, 0), random.uniform(0.1, 1.2))
    return tiles


def _tile(size: int, cellularity: float, random: np.random.Generator) -> Pixels:
    tissue = (_texture(size, 12, 12, random) + random.uniform(0.5, 2.5)).clip(0, 0.3) / 0.3
    fibres = _texture(size, 1 + 6 * (1 - cellularity), 1, random)
    eosin = (random.uniform(0.3, 0.7) * (1 + 0.35 * fibres + 0.2 * _texture(size, 8, 8, random))).clip(0)
    chromatin = (1 + 0.3 * _texture(size, 0.8, 0.8, random)).clip(0)
    haematoxylin = (0.1 + 0.3 * cellularity + _nuclei(size, cellularity, random)) * chromatin
    density = (haematoxylin[..., None] * HAEMATOXYLIN + eosin[..., None] * EOSIN) * tissue[..., None]
    light = 243 * np.exp(-density * random.uniform(0.75, 1.25)) + random.normal(0, 2, density.shape)
    return np.asarray(light.clip(0, 255), np.uint8)


def _texture(size: int, along: float, across: float, random: np.random.Generator) -> Floats:
    """Draw smooth noise of unit spread, stretched in a random direction."""
    noise = cv2.GaussianBlur(random.standard_normal((size, size), np.float32), (0, 0), sigmaX=along, sigmaY=across)
    turn = cv2.getRotationMatrix2D((size / 2, size / 2), random.uniform(0, 180), 1)
    turned = np.asarray(cv2.warpAffine(noise, turn, (size, size), borderMode=cv2.BORDER_REFLECT), np.float32)
    return np.asarray(turned / turned.std(), np.float32)


def _nuclei(size: int, cellularity: float, random: np.random.Generator) -> Floats:
    canvas = np.zeros((size, size), np.float32)
    radius = 2.5 + 2.5 * cellularity
    for _ in range(int(size**2 * (0.0005 + 0.005 * cellularity))):
        centre = tuple(random.uniform(0, size, 2))
        axes = (2 * radius * random.uniform(0.9, 1.6), 2 * radius * random.uniform(0.6, 1.0))
        cv2.ellipse(canvas, (centre, axes, random.uniform(0, 180)), (random.uniform(0.6, 1.6),), cv2.FILLED)
    return np.asarray(cv2.GaussianBlur(canvas, (0, 0), 0.7), np.float32)
