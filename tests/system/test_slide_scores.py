"""What `score` says of a slide, through real Triton: calls, attention, annotations, overlap, and the user's table."""

import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from siteblind import ResultFolder, Scorer, SiteblindError
from siteblind.cli import _terminal
from siteblind.model.card import Familiarity
from siteblind_deploy import local_triton
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from siteblind_training import SiteBlind, cached_repository
from tests.support.cohorts import focus_cohort
from tests.support.idle_model import idle_repository, idle_triton
from tests.support.programs import run, wait_until
from tests.support.slides import STARTER_MPP, mosaic, tissue, write_svs
from tests.support.small_models import timm_folder


@pytest.fixture(scope="module")
def scorer(idle_server):
    with Scorer(idle_server.address) as scorer:
        yield scorer


def test_overlap_adds_tiles_and_changes_no_score_or_area(scorer, slide):
    plain, half, quarter = (scorer.score(slide, overlap=overlap) for overlap in (0, 0.5, 0.75))
    assert [each.record.tiles for each in (plain, half, quarter)] == [6, 5 * 3, 9 * 5]
    for finer in (half, quarter):
        assert np.array_equal(finer.tiles.coords[finer.tiles.on_grid], plain.tiles.coords)
        assert finer.record.area_mm2 == pytest.approx(plain.record.area_mm2)
        assert finer.record.probabilities == pytest.approx(plain.record.probabilities, abs=1e-5)
        assert finer.record.tissue_scored == plain.record.tissue_scored
    geometry, ones = quarter.record.geometry, np.ones((45, 1))
    assert geometry.painted(quarter.tiles.coords, ones).sum() == 6 * 16
    with pytest.raises(SiteblindError, match="share of a tile's side"):
        scorer.score(slide, overlap=128)


def test_each_annotation_gets_the_score_that_it_gets_alone(scorer, slide, tmp_path):
    def box(name, left, top, right, bottom):
        ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        return {"type": "Feature", "properties": {"name": name}, "geometry": {"type": "Polygon", "coordinates": [ring]}}

    def scored(*features):
        (tmp_path / "mask.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
        return scorer.score(slide, mask=tmp_path / "mask.geojson")

    x, y = scorer.score(slide).tiles.coords.min(axis=0).tolist()
    drawn = [
        box("=left", x, y, x + 256, y + 512),
        box("right", x + 256, y, x + 768, y + 512),
        box("dot", x, y, x + 9, y + 9),
    ]
    left, right, dot = (result := scored(*drawn)).record.annotations
    assert (left.findings.tiles, right.findings.tiles, dot.findings) == (2, 4, None)
    assert left.findings.probabilities == pytest.approx(scored(drawn[0]).record.probabilities, abs=1e-5)
    (folder := ResultFolder(tmp_path / "out")).write(result)
    folder.write_summary()
    assert list(pd.read_csv(tmp_path / "out/annotations.csv").name) == ["'=left", "right", "dot"]


def test_an_array_of_tiles_scores_as_the_same_tiles_in_a_slide(scorer, tmp_path):
    tiles = synthetic_tiles(256, 6, 0)
    expected = scorer.score(write_svs(tmp_path / "a.svs", mosaic(tiles, 3))).tiles
    assert np.allclose(scorer.score_tiles(tiles).probabilities, expected.probabilities, atol=1e-5)
    assert np.allclose(scorer.embed_tiles(list(tiles), mpp=STARTER_MPP), expected.embeddings, atol=1e-5)
    for wrong, error in ((tiles / 255, TypeError), (tiles[0], ValueError), (tiles[:, :99, :99], ValueError)):
        with pytest.raises(error, match="iles"):
            scorer.score_tiles(wrong)
    with pytest.raises(TypeError, match="score_tiles"):
        scorer.score(tiles)


def test_a_table_of_slides_is_scored_with_its_columns_and_validated(slide, tmp_path):
    shutil.copy(slide, tmp_path / "a.svs")
    write_svs(tmp_path / "b.svs", tissue(2, 2))
    (tmp_path / "c.svs").write_bytes(b"damaged")
    table = "Path;Patient;Label;Status\na.svs;007;cancer;=old\nb.svs;008;non-cancer;new\nc.svs;009;cancer;new\n"
    (tmp_path / "slides.csv").write_text(table)
    lenient = idle_repository(tmp_path / "repository", familiarity=Familiarity(threshold=1e9, false_alarm_rate=0))
    with idle_triton(lenient) as server:
        said = run("score", tmp_path / "slides.csv", "--server", server.address, "--out", tmp_path / "out", check=False)
        run("score", tmp_path / "a.svs", "--server", server.address, "--out", tmp_path / "out")
    summary = pd.read_csv(tmp_path / "out/summary.csv", dtype=str)
    assert (list(summary.patient), list(summary.cohort_status)) == (["007", "008", "009"], ["'=old", "new", "new"])
    for text in (said.stderr, (tmp_path / "out/index.html").read_text()):
        assert "no call, as it has too little or too much tissue" in text
    assert list(summary.no_call[:2]) == ["tissue"] * 2
    tiles = ResultFolder(tmp_path / "out").to_anndata()
    assert (tiles.shape, list(tiles.obs.patient)) == ((10, 48), ["007"] * 6 + ["008"] * 4)
    tiles.write_h5ad(tmp_path / "tiles.h5ad")


def test_validate_scores_slide_files_and_leaves_none_out_unsaid(idle_server, slide, tmp_path):
    write_svs(tmp_path / "b.svs", tissue(2, 2))
    (tmp_path / "c.svs").write_bytes(b"damaged")
    (tmp_path / "c.csv").write_text(f"path,site,label\n{slide},New,cancer\nb.svs,New,non-cancer\nc.svs,New,cancer\n")
    run("validate", tmp_path / "c.csv", "--server", idle_server.address, "--out", tmp_path / "v", check=False)
    report, slides = json.loads((tmp_path / "v/report.json").read_text()), pd.read_csv(tmp_path / "v/slides.csv")
    assert (report["left_out"], report["overall"]["slides"]["count"]) == ({"not scored": 1}, 2)
    assert slides.cancer[0] == pytest.approx(ResultFolder(tmp_path / "v/results").to_pandas().p_cancer[2])
    assert list(slides.error.notna()) == [False, False, True]


def test_a_client_gets_an_attention_models_slide_score_by_the_manual(slide, tmp_path):
    cohort, features = focus_cohort(patients=12, tiles=20)
    model = SiteBlind(steps=5, positive="tumour", encoder=str(timm_folder(tmp_path / "encoder", 24)))
    model.set_params(tile_px=256, tile_mpp=STARTER_MPP).fit(
        features, cohort.label, site=cohort.site, slide=cohort.slide
    )
    model.save(tmp_path / "model")
    with (
        local_triton(cached_repository(tmp_path / "model"), engine="onnxruntime-cpu") as triton,
        Scorer(triton.address) as scorer,
    ):
        ResultFolder(tmp_path).write(result := scorer.score(slide, raw_features=True))
    with h5py.File(tmp_path / "six.h5") as file:
        evidence, pooling = file["evidence"][:], model.card_.pooling
    by_manual = softmax(pooling.scale * (softmax(evidence, axis=0) * evidence).sum(axis=0) + pooling.bias)
    assert list(result.record.probabilities.values()) == pytest.approx(by_manual, abs=1e-5)
    assert model.predict_slides(result.tiles.raw_features, slide="a").tumour.item() == pytest.approx(
        by_manual[1], abs=1e-4
    )
    influences = [
        each["properties"]["measurements"]["influence: tumour"]
        for each in json.loads((tmp_path / "six.geojson").read_text())["features"]
    ]
    assert (np.argmax(result.shown[:, 1]), max(influences)) == (
        evidence[:, 1].argmax(),
        pytest.approx(by_manual[1], abs=1e-4),
    )


def test_long_work_prints_lines_without_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(_terminal, "QUIET_S", 0.01)
    with _terminal.progress_bar("Work") as progress:
        progress(1200, 5000)
        wait_until(lambda: "Work: 1,200 of 5,000" in capsys.readouterr().err, 10)
