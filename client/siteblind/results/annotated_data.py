"""Reads the tiles of a folder of results into AnnData."""

from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd

from siteblind.errors import SiteblindError
from siteblind.status import Status


def annotated_tiles(folder: Path, summary: pd.DataFrame) -> anndata.AnnData:
    """`summary` has a row for each slide. Its scores get the prefix `slide_`, to tell them from the tiles' own."""
    if summary.empty or (slides := summary[summary.status == Status.SCORED]).empty:
        raise SiteblindError(f"{folder} holds no scored slide; check the path.")
    if slides.model_id.nunique() > 1:
        raise SiteblindError(f"{folder} holds embeddings of several models, which do not compare; score it with one.")
    embeddings, tables = [], []
    for name in slides.slide:
        with h5py.File(folder / f"{name}.h5", locking=False) as file:
            embeddings.append(file["features"][:])
            classes = [f"p_{each}" for each in file["probabilities"].attrs["classes"]]
            table = pd.DataFrame(file["probabilities"][:], columns=classes)
            x, y = file["coords"][:].T
            tables.append(table.assign(slide=name, x=x, y=y, distance=file["distance"][:]))
    slides = slides.dropna(axis="columns", how="all").infer_objects()
    slides = slides.astype(dict.fromkeys(slides.select_dtypes(exclude=["number", "bool"]), "category"))
    tiles = pd.concat(tables).astype({"slide": slides.slide.dtype})
    slides = slides.rename(columns=lambda name: f"slide_{name}" if name in tiles and name != "slide" else name)
    tiles = tiles.merge(slides, on="slide")
    tiles.index = tiles.index.astype(str).astype(object)
    return anndata.AnnData(np.concatenate(embeddings), obs=tiles, obsm={"spatial": tiles[["x", "y"]].to_numpy()})
