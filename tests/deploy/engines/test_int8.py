"""int8 serves where it passes the gate on the user's own tissue, and only there."""

import os
import shutil
from pathlib import Path

import pytest

from siteblind.errors import ModelError
from siteblind.scoring.runner import Sample
from siteblind.triton.engines import REFERENCE
from siteblind.triton.repository import graph_path
from siteblind_deploy.engines import selection
from siteblind_deploy.engines.calibration import calibrate_on_slides
from siteblind_deploy.engines.loading import available_engines, load_engine
from siteblind_deploy.engines.parity import mean_cosine
from siteblind_deploy.engines.selection import Gate, select_engine
from siteblind_training.export.backbone import export_backbone
from siteblind_training.export.repository import cached_backbone_repository
from tests.support.programs import run
from tests.support.slides import tissue, write_svs
from tests.support.small_models import timm_folder

INT8 = "openvino-int8"
pytestmark = pytest.mark.skipif(INT8 not in available_engines(), reason="needs a processor with VNNI or AMX")


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setenv("SITEBLIND_CACHE", str(tmp_path / "cache"))
    cached = cached_backbone_repository(export_backbone(str(timm_folder(tmp_path / "encoder"))))
    return shutil.copytree(cached, tmp_path / "repository")


@pytest.fixture(scope="module")
def fine_slide(tmp_path_factory):
    return write_svs(tmp_path_factory.mktemp("fine") / "a.svs", tissue(6, 6), mpp=0.5)


@pytest.mark.parametrize("encoder", ["resnet50", "dinov2-small"])
def test_the_open_encoders_pass_on_real_tissue(encoder, real_slide):
    repository = cached_backbone_repository(export_backbone(encoder))
    tiles, graph = Gate(repository, [Sample(real_slide)]).tissue(), graph_path(repository, "backbone")
    assert 0.998 < mean_cosine(*(load_engine(name, graph).run(tiles)["features"] for name in (INT8, REFERENCE))) < 1


def test_it_serves_once_it_has_passed_on_tissue_of_which_nothing_is_kept(small, fine_slide, tmp_path):
    assert select_engine(small).engine != INT8
    assert (
        select_engine(small, samples=[Sample(write_svs(tmp_path / "six.svs", tissue(3, 2), mpp=0.5))]).engine != INT8
    ), "six tiles prove nothing"
    earlier = set((cache := Path(os.environ["SITEBLIND_CACHE"])).rglob("*"))
    assert select_engine(small, samples=[Sample(fine_slide)]).engine == INT8
    assert sum(path.stat().st_size for path in set(cache.rglob("*")) - earlier if path.is_file()) < 1000
    assert select_engine(small).engine == INT8


def test_a_failure_on_tissue_rules_it_out(small, fine_slide, monkeypatch):
    monkeypatch.setattr(Gate, "fault_on", lambda _, engine, tiles=None: None if tiles is None else "too coarse")
    assert select_engine(small, samples=[Sample(fine_slide)]) == (chosen := select_engine(small))
    assert chosen == selection.Selection(available_engines()[available_engines().index(INT8) + 1], [])


def test_calibrate_offers_it_to_a_server_with_an_empty_cache(small, fine_slide, tmp_path, monkeypatch):
    unscaled = write_svs(tmp_path / "unscaled.svs", tissue(1, 1), mpp=None)
    assert "unscaled is left out. It states no scale" in run("calibrate", small, fine_slide, unscaled).stderr
    monkeypatch.setenv("SITEBLIND_CACHE", str(tmp_path / "another"))
    assert select_engine(small).engine == INT8


def test_calibrate_keeps_nothing_that_fails_the_gate(small, fine_slide, monkeypatch):
    monkeypatch.setattr(Gate, "fault_on", lambda *_: "too coarse")
    with pytest.raises(ModelError, match="int8 fails the parity gate"):
        calibrate_on_slides(small, [fine_slide])
    assert not (small / "backbone/1/int8").exists()


def test_with_an_adaptor_a_pass_holds_only_for_its_own_run(idle, long_slide, monkeypatch):
    monkeypatch.setattr(Gate, "fault_on", lambda *_: None)
    assert select_engine(idle, samples=[Sample(long_slide)]).engine != INT8, "the run is too small to gain"
    monkeypatch.setattr(selection, "LEAST_BYTES", 1000)
    assert select_engine(idle, samples=[Sample(long_slide)]).engine == INT8
    assert select_engine(idle).engine != INT8
