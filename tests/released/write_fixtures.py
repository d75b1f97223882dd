"""Stores a small example of every format, using only the installed release's commands.

Run it once for each release: `python -m tests.released.write_fixtures NAME`. The encoder has random weights and the
slides are drawn, so that the files stay small and hold nobody's data.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from tests.support.dicom import corrected, write_dicom
from tests.support.programs import run, wait_until
from tests.support.services import Gateway, Orthanc, Triton, storescu
from tests.support.slides import glass, mosaic, write_svs
from tests.support.small_models import timm_folder

SLIDES = Path("/tmp/siteblind-released")
"""Results record a digest of each slide's path, so the slides are scored at a known one."""
MODIFIED = 1_700_000_000
MPP, TILE_PX = 2, 64


def strip(seed, dense=False):
    """Six tiles in a row."""
    return mosaic(synthetic_tiles(TILE_PX, 18, seed)[12:] if dense else synthetic_tiles(TILE_PX, 18, seed)[1:7], 6)


def write_slides():
    write_svs(SLIDES / "scored.svs", strip(99, dense=True), MPP, compression="jpeg")
    write_svs(SLIDES / "glass.svs", glass(128, 64), MPP, compression="jpeg")
    write_svs(SLIDES / "unscaled.svs", strip(98), None, compression="jpeg")
    for path in SLIDES.iterdir():
        os.utime(path, (MODIFIED, MODIFIED))


def write_features(folder, work, encoder, sites):
    """Embed one drawn slide for each of the `sites`, which are keyed by its seed."""
    rows = [
        f"{write_svs(work / f'{n}.svs', strip(n, n % 2), MPP).name},p{n},{site},{'ab'[n % 2]}"
        for n, site in sites.items()
    ]
    (work / "slides.csv").write_text("\n".join(["path,patient,site,label", *rows]))
    tiling = ["--tile-px", TILE_PX, "--tile-mpp", MPP, "--engine", "onnxruntime"]
    run("embed", work / "slides.csv", "--encoder", encoder, *tiling, "--out", work / folder.name)
    shutil.copytree(work / folder.name, folder, ignore=shutil.ignore_patterns("parts"))
    return [folder / "cohort.csv", "--features", folder]


def write_model(out, work):
    """North and south train the model, and east joins it."""
    encoder = timm_folder(out / "encoder", embed_dim=12, img_size=32)
    cohort = write_features(out / "features", work, encoder, {n: "north" if n < 12 else "south" for n in range(24)})
    east = write_features(out / "east-features", work, encoder, dict.fromkeys(range(30, 40), "east"))
    settings, calls = ["--steps", 20, "--width", 4], ["--positive", "b", "--sensitivity", 0.75]
    run("train", *cohort, *settings, *calls, "--out", out / "trained", "--name", "released")
    run("adapt", *east, "--model", out / "trained", "--out", out / "model")
    run("export", out / "model", "--out", out / "repository", "--engine", "onnxruntime")
    run("debias", *east, "--model", out / "model", "--out", out / "east-embeddings.npy")
    run("evaluate", *cohort, *settings, "--folds", 2, "--out", work / "audit")
    run("validate", *east, "--model", out / "trained", "--out", work / "validation")
    for name in ("audit", "validation"):
        (out / name).mkdir()
        shutil.copy(work / name / "report.json", out / name)


def write_gateway_state(out, work, triton):
    """Series 1.2.1 to 1.2.7 end as delivered and corrected, failed, undelivered, three being scored, and queued."""

    def send(series, mpp=MPP, **changes):
        files = write_dicom(work / series, strip(int(series[-1])), "jpeg", (mpp, mpp), series)
        storescu(orthanc.gateway_port, corrected(files, **changes), "-xy").check_returncode()

    def reach(series, *states):
        wait_until(lambda: tuple(job.state for job in gateway.jobs(series)) == states)

    with Orthanc(work) as orthanc:
        settings = {
            "dicom": {"port": orthanc.gateway_port},
            "pacs": {"main": {"dicom": orthanc.peer, "senders": ["SCANNER"]}},
            "models": {"skin": {"servers": triton.address}},
            "rules": [{"model": "skin", "stain": "*eosin*", "site": "north"}],
            "intake": {"patience_s": 1},
            "retention": {"unscored_days": 36_500, "results_days": 36_500},
        }
        with Gateway(work, settings) as gateway:
            for series, mpp in (("1.2.1", MPP), ("1.2.2", 4 * MPP)):
                send(series, mpp)
                reach(series, "delivered")
            send("1.2.1", PatientID="CORRECTED")
            reach("1.2.1", "delivered", "delivered")
            orthanc.kill()
            send("1.2.3")
            reach("1.2.3", "delivering")
            triton.server().suspend()
            for series in ("1.2.4", "1.2.5", "1.2.6"):
                send(series)
                reach(series, "scoring")
            send("1.2.7")
            reach("1.2.7", "queued")
    run("jobs", "retry", "1.2.2", "--state", gateway.state)  # With no gateway running, the request waits too.
    run("jobs", "audit", "--state", gateway.state, "--out", out / "gateway-audit.csv")
    shutil.copy(gateway.config, out / "gateway.toml")
    with tarfile.open(out / "gateway-state.tar.xz", "w:xz") as archive:
        archive.add(gateway.state, "state")


def main(out):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        write_model(out, work)
        write_slides()
        with Triton(out / "repository", work) as triton:
            server = ["--server", triton.address]
            run("score", SLIDES, *server, "--out", out / "results", check=False)
            run("score", SLIDES / "scored.svs", *server, "--site", "east", "--out", out / "east-results")
            shutil.move(SLIDES, out / "slides")
            write_gateway_state(out, work, triton)


if __name__ == "__main__":
    main(Path(__file__).with_name(sys.argv[1]))
