"""Pooling, and `train`, `adapt`, `validate` and `debias` as whole processes, on generated features."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from siteblind.model.card import Pooling, PoolingStatistic
from siteblind.model.pooling import TileScores, pool
from tests.support.cohorts import feature_cohort
from tests.support.programs import PROGRAM

WIDTH, TILES = 1024, 25


def timed(folder: Path, *arguments: object) -> tuple[float, float]:
    """Return the seconds that a command takes, and its peak memory in MB."""
    start = time.perf_counter()
    with subprocess.Popen([PROGRAM, *map(str, arguments)], cwd=folder, stderr=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
            time.sleep(0.05)
    assert not process.returncode, arguments
    return time.perf_counter() - start, peak / 1e3


def save(folder: Path, name: str, cohort: pd.DataFrame, features: np.ndarray, copies: int = 1) -> list[str]:
    pd.concat([cohort] * copies).to_csv(folder / f"{name}.csv", index=False)
    matrix = np.lib.format.open_memmap(folder / f"{name}.npy", "w+", np.float32, (copies * len(features), WIDTH))
    matrix.reshape(copies, -1, WIDTH)[:] = features
    os.sync()
    return [f"{name}.csv", "--features", f"{name}.npy"]


def time_pooling() -> None:
    random, places = np.random.default_rng(0), 2 * np.indices((400, 250)).reshape(2, -1).T
    tiles = TileScores(random.dirichlet([0.2, 2], len(places)), random.normal(size=(len(places), 2)), places)
    for statistic in get_args(PoolingStatistic):
        start = time.perf_counter()
        pool(tiles, Pooling(statistic=statistic, scale=1, bias=[0, 0]))
        print(f"pooling of {len(places):,} tiles by {statistic}: {time.perf_counter() - start:.3f} s")


def main() -> None:
    time_pooling()
    cohort, features = feature_cohort(sites=5, patients=35, tiles=TILES, width=WIDTH)
    is_late = cohort.site == "hospital 4"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds, _ = timed(folder, "train", *save(folder, "a", cohort[~is_late], features[~is_late]), "--out", "model")
        print(f"train on {(~is_late).sum():,} rows of {WIDTH:,} features: {seconds:.1f} s")
        joining = save(folder, "a", cohort[is_late][: 20 * TILES], features[is_late][: 20 * TILES])
        print(
            f"adapt from 20 slides: {timed(folder, 'adapt', *joining, '--model', 'model', '--out', 'joined')[0]:.1f} s"
        )
        new = save(folder, "a", cohort[is_late], features[is_late])
        print(f"validate of 70 slides: {timed(folder, 'validate', *new, '--model', 'model', '--out', 'v')[0]:.1f} s")
        for copies in (12, 120):
            arguments, rows = save(folder, "a", cohort, features, copies), copies * len(cohort)
            seconds, memory = timed(folder, "debias", *arguments, "--model", "joined", "--out", "z.npy")
            print(f"debias of {rows:,} rows: {seconds:.1f} s, {rows / seconds:,.0f} rows/s, {memory:.0f} MB")


if __name__ == "__main__":
    main()
