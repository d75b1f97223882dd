"""`NAME.h5`, laid out as TRIDENT's and CLAM's own."""

import io
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from siteblind._util.files import short_digest
from siteblind.model.card import ModelCard
from siteblind.model.names import name_key
from siteblind.model.shift import Signature
from siteblind.results.result import ScoredResult
from siteblind.types import Floats

FORMAT_VERSION = 2
MPP_AT_1X = 10.0


class StoredSignature(NamedTuple):
    model: str
    model_id: str
    site: str | None
    signature: Signature


class KeptTiles(NamedTuple):
    features: Floats
    patient: str | None
    """This digest tells one patient's slides from another's."""


def write_hdf5(path: Path, result: ScoredResult, patient: str | None = None) -> None:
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
            overlap=tiling.tile_px - tiling.tile_px // geometry.steps,
            level0_width=geometry.scan_origin[0] + geometry.width,
            level0_height=geometry.scan_origin[1] + geometry.height,
        )
        # CLAM reads `patch_size` pixels at `patch_level`. Where that is not our tile, it must fail for lack of the key.
        if geometry.tile_width == geometry.tile_height == tiling.tile_px:
            file["coords"].attrs["patch_level"] = 0
        file.attrs.update({key: text for key in ("mask", "site", "profile") if (text := getattr(record, key))})
        if result.signature is not None:
            file.create_dataset("signature", data=result.signature.values).attrs["baseline"] = result.signature.baseline
        if result.reference is not None:
            about = {"made_by": _feature_source(result.card)} | ({"patient": patient} if patient else {})
            file.create_dataset("reference", data=result.reference).attrs.update(about)
        for name in ("evidence", "on_grid"):
            if (values := getattr(tiles, name)) is not None:
                file[name] = values
        if tiles.raw_features is not None:
            file.create_dataset("raw_features", data=tiles.raw_features).attrs["encoder"] = record.model.encoder
    path.write_bytes(content.getbuffer())


def write_stamp_hdf5(path: Path, result: ScoredResult) -> None:
    """Write the embeddings for STAMP. It needs a file of its own, as it wants µm in `coords` and TRIDENT pixels."""
    record, geometry, tiling = result.record, result.record.geometry, result.record.provenance.tiling
    with h5py.File(content := io.BytesIO(), "w") as file:
        file["feats"] = result.tiles.embeddings
        file["coords"] = (result.tiles.coords * (geometry.mpp_x, geometry.mpp_y)).astype(np.float32)
        file.attrs.update(format_version=1, model_id=record.model.id, feat_type="tile", unit="um")
        file.attrs.update(tile_size_um=tiling.side_um, tile_size_px=tiling.tile_px)
        file.attrs["extractor"] = f"{record.model.encoder}+{record.model.name}"
    path.write_bytes(content.getbuffer())


def read_signature(path: Path) -> StoredSignature | None:
    with suppress(OSError, KeyError), h5py.File(path, locking=False) as file:
        signature = Signature(file["signature"][:], file["signature"].attrs["baseline"])
        return StoredSignature(file.attrs["model"], file.attrs["model_id"], file.attrs.get("site"), signature)
    return None


def read_reference(path: Path, site: str, card: ModelCard) -> KeptTiles | None:
    """Return the raw features that a result kept, if they are of this site and fit this model."""
    with suppress(OSError, KeyError), h5py.File(path, locking=False) as file:
        kept = file["reference"]
        if name_key(file.attrs["site"]) == name_key(site) and kept.attrs["made_by"] == _feature_source(card):
            return KeptTiles(np.asarray(kept), kept.attrs.get("patient"))
    return None


def _feature_source(card: ModelCard) -> str:
    encoder = card.encoder and (card.encoder.weights_sha256, card.encoder.input_px, card.encoder.config_id)
    return short_digest(encoder, card.tiling and card.tiling.model_dump_json(exclude_defaults=True))


def stored_tiles(path: Path) -> int | None:
    """Return how many tiles an existing file holds, or None if it is not whole."""
    try:
        with h5py.File(path, locking=False) as file:
            return min(len(file[name]) for name in ("features", "probabilities", "distance", "coords"))
    except OSError, KeyError:
        return None


def stored_source_id(path: Path) -> str | None:
    """Return the source id in an existing file, or None if we did not write it."""
    try:
        with h5py.File(path, locking=False) as file:
            return str(file.attrs["source_id"])
    except OSError, KeyError:
        return None
