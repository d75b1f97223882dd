"""`NAME.h5`, laid out for the readers of TRIDENT and CLAM."""

import io
from pathlib import Path

import h5py

from siteblind.results.result import ScoredResult

FORMAT_VERSION = 2
MPP_AT_1X = 10.0


def write_hdf5(path: Path, result: ScoredResult) -> None:
    record, tiles = result.record, result.tiles
    geometry, tiling = record.geometry, record.provenance.tiling
    # The HDF5 library crashes if a disk fills under it, so the file is put together in memory.
    with h5py.File(content := io.BytesIO(), "w") as file:
        file.attrs.update(
            format_version=FORMAT_VERSION,
            model=record.model.name,
            model_id=record.model.id,
            source_id=record.provenance.source_id,
        )
        features = file.create_dataset("features", data=tiles.embeddings)
        features.attrs.update(name=record.name, encoder=f"{record.model.encoder}+{record.model.name}")
        file.create_dataset("probabilities", data=tiles.probabilities).attrs["classes"] = list(record.probabilities)
        file.create_dataset("distance", data=tiles.distances)
        file.create_dataset("coords", data=tiles.coords).attrs.update(
            name=record.name,
            patch_size=tiling.tile_px,
            patch_size_level0=geometry.tile_width,
            # Not rounded to 20x or 40x: TRIDENT derives the tile's extent from the ratio of the two.
            level0_magnification=MPP_AT_1X / geometry.mpp_x,
            target_magnification=MPP_AT_1X / tiling.mpp,
            overlap=0,
            level0_width=geometry.scan_origin[0] + geometry.width,
            level0_height=geometry.scan_origin[1] + geometry.height,
        )
        # CLAM reads `patch_size` pixels at `patch_level`. Where that is not our tile, it must fail for lack of the key.
        if geometry.tile_width == geometry.tile_height == tiling.tile_px:
            file["coords"].attrs["patch_level"] = 0
        if record.mask:
            file.attrs["mask"] = record.mask
        if tiles.raw_features is not None:
            file.create_dataset("raw_features", data=tiles.raw_features).attrs["encoder"] = record.model.encoder
    path.write_bytes(content.getbuffer())


def stored_tiles(path: Path) -> int | None:
    """Return how many tiles an existing file holds, or None if it is not whole."""
    try:
        with h5py.File(path, locking=False) as file:
            return min(len(file[name]) for name in ("features", "probabilities", "distance", "coords"))
    except (OSError, KeyError):
        return None


def stored_source_id(path: Path) -> str | None:
    """Return the source id in an existing file, or None if we did not write it."""
    try:
        with h5py.File(path, locking=False) as file:
            return str(file.attrs["source_id"])
    except (OSError, KeyError):
        return None
