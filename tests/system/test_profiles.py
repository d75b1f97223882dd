"""Hospital profiles from slides to results: inside real Triton, through `score` and the gateway."""

import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient import grpc
from tritonclient.utils import InferenceServerException

from siteblind import Scorer, SiteblindError
from siteblind_deploy import local_triton
from siteblind_training import cached_repository
from siteblind_training.model_folder import read_card
from tests.support.cohorts import graph_output
from tests.support.dicom import content, write_dicom
from tests.support.programs import run, wait_until
from tests.support.services import Gateway, Orthanc, metric, storescu
from tests.support.slides import STARTER_MPP, tissue, write_svs
from tests.support.small_models import timm_folder

GAMMAS = {"north": (1, 1, 1), "south": (1.1, 1.1, 1.1), "west": (1.1, 2, 0.8)}


def pixels(site, number):
    return (255 * (tissue(2, 2, seed=number + 100 * list(GAMMAS).index(site)) / 255) ** GAMMAS[site]).astype(np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model without labels of two hospitals, and the slides of a third."""
    folder = tmp_path_factory.mktemp("profiles")
    for table, sites in {"train": ("north", "south"), "west": ("west",)}.items():
        paths = [write_svs(folder / site / f"{n}.svs", pixels(site, n)) for site in sites for n in range(20)]
        (folder / f"{table}.csv").write_text("path,site\n" + "".join(f"{path},{path.parent.name}\n" for path in paths))
    tiling = ["--tile-px", 256, "--tile-mpp", STARTER_MPP]
    run(
        "embed", folder / "train.csv", "--encoder", timm_folder(folder / "small"), *tiling, "--out", folder / "features"
    )
    run(
        "train",
        folder / "features/cohort.csv",
        "--features",
        folder / "features",
        "--out",
        folder / "model",
        "--steps",
        20,
    )
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with local_triton(cached_repository(folder / "model"), engine="onnxruntime-cpu") as triton:
        yield triton


def test_each_client_gets_its_own_profile_from_one_server(folder, server):
    with Scorer(server.address) as scorer, ThreadPoolExecutor(3) as pool:
        sites = [None, "north", "SOUTH"] * 3
        results = list(pool.map(lambda site: scorer.score(folder / "north/0.svs", site=site, raw_features=True), sites))
        with pytest.raises(SiteblindError, match="no profile of west"):
            scorer.score(folder / "north/0.svs", site="west")
    assert [result.record.profile for result in results[:3]] == [None, "north", "south"]
    embed = graph_output(folder / "model", "embedding")
    for number, result in enumerate(results):
        np.testing.assert_allclose(result.tiles.embeddings, embed(result.tiles.raw_features, number % 3), atol=1e-4)


def test_the_ensemble_runs_on_tiles_alone_and_refuses_a_profile_that_it_lacks(server):
    client, tiles = grpc.InferenceServerClient(server.address), grpc.InferInput("tiles", [1, 64, 64, 3], "UINT8")
    tiles.set_data_from_numpy(tissue(1, 1, 64)[None])

    def embed(*numbers):
        sites = [grpc.InferInput("site", [1, 1], "INT32").set_data_from_numpy(np.int32([[n]])) for n in numbers]
        return client.infer("siteblind", [tiles, *sites]).as_numpy("embedding")

    assert np.array_equal(embed(), embed(0))
    for number in (-1, 3):
        with pytest.raises(InferenceServerException, match="between 0 and 2"):
            embed(number)


def test_a_run_notices_a_shifted_hospital_which_then_joins_from_its_slides(folder, server, tmp_path):
    def shifted(slides, *options):
        said = run("score", folder / slides, "--out", tmp_path / slides, *options).stderr
        rows = list(csv.DictReader((tmp_path / slides / "summary.csv").open()))
        assert ("siteblind adapt" in said) == ("siteblind adapt" in (tmp_path / slides / "index.html").read_text())
        return "siteblind adapt" in said, {(row["status"], row["profile"], row["site_shifted"]) for row in rows}

    assert shifted("north", "--server", server.address, "--site", "north") == (False, {("scored", "north", "False")})
    assert shifted("west", "--server", server.address) == (True, {("scored", "", "True")})
    run(
        "adapt",
        folder / "west.csv",
        "--model",
        folder / "model",
        "--out",
        tmp_path / "joined",
        "--server",
        server.address,
    )
    assert shifted("west.csv", "--model", tmp_path / "joined") == (False, {("scored", "west", "False")})


def test_the_gateway_names_the_profile_reports_a_shift_and_keeps_what_adapt_needs(folder, server, tmp_path):
    with Orthanc(tmp_path) as orthanc:
        settings = {
            "pacs": {"PACS": orthanc.web_settings(senders=["NORTH", "WEST"])},
            "rules": [{"model": "default", "sender": "WEST", "site": "west"}, {"model": "default"}],
        }
        options = ["--dicom-port", orthanc.gateway_port, "--send-to", orthanc.peer, "--server", server.address]
        with Gateway(tmp_path, settings, *options) as gateway:
            for site, series in {"north": range(20, 28), "west": range(1, 17)}.items():
                files = [
                    write_dicom(
                        tmp_path / site, pixels(site, n), series=f"1.2.{n}", PatientID=f"p{n % 9 * (site == 'west')}"
                    )[0]
                    for n in series
                ]
                storescu(orthanc.gateway_port, files, sender=site.upper())
            for number in (*range(20, 28), *range(1, 17)):
                gateway.finished(f"1.2.{number}")
            wait_until(lambda: metric(gateway.metrics_port, "siteblind_site_shift", site="west") > 1, 10)
        profiles = [content(*orthanc.find(series, "SR"))["Hospital profile"] for series in ("1.2.20", "1.2.1")]
    assert profiles == ["north", "none (unnamed hospital)"]
    adapt = ["adapt", "--state", gateway.state, "--model", folder / "model", "--out", tmp_path / "joined", "--site"]
    assert (
        "has kept 8 slides of north with this model's encoder and tiling. They count as 1 patients"
        in run(*adapt, "north", check=False).stderr
    )
    run(*adapt, "west")
    assert [(each.name, each.patients) for each in read_card(tmp_path / "joined").profiles][2:] == [("west", 9)]
