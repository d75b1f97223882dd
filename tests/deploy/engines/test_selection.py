import logging
import shutil

import numpy as np
import pytest

from siteblind.errors import ModelError
from siteblind.triton.engines import REFERENCE
from siteblind.triton.repository import graph_path
from siteblind_deploy import local_triton
from siteblind_deploy.engines import trial
from siteblind_deploy.engines.loading import available_engines, load_engine
from siteblind_deploy.engines.parity import parity_fault
from siteblind_deploy.engines.selection import select_engine
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from siteblind_deploy.engines.trial import Trials
from siteblind_deploy.server import launch


def outputs():
    random = np.random.default_rng(0)
    return {
        "features": random.normal(size=(32, 64)),
        "embedding": random.normal(size=(32, 64)),
        "probabilities": np.full((32, 2), 0.5),
    }


@pytest.mark.parametrize(
    ("name", "where", "change", "fault"),
    [
        ("features", np.s_[:], 0.01, None),
        ("probabilities", np.s_[0], 0.09, None),
        ("features", np.s_[:], 0.1, "cosine of features"),
        ("embedding", np.s_[:], 0.1, "cosine of embedding"),
        ("features", np.s_[0, 0], np.nan, "not finite"),
        ("probabilities", np.s_[:], 0.011, "probabilities differ"),
        ("probabilities", np.s_[0], 0.11, "probabilities differ"),
    ],
)
def test_the_gate_holds_each_limit(name, where, change, fault):
    changed = outputs()
    changed[name][where] += change
    found = parity_fault(changed, outputs())
    assert found is None if fault is None else fault in found


def test_the_fastest_engine_is_chosen_unless_it_is_wrong_or_broken(starter_repository, monkeypatch, caplog):
    true = Trials(graph_path(starter_repository, "backbone"), 224).of(REFERENCE)

    def choose(features_of_openvino, choice="auto"):
        def trial(_, engine):
            return true if engine.startswith("onnxruntime") else features_of_openvino()

        monkeypatch.setattr(Trials, "of", trial)
        return select_engine(starter_repository, choice).engine

    def crash():
        raise ModelError("it crashed")

    caplog.set_level(logging.WARNING)
    assert choose(lambda: true).startswith("openvino")
    assert choose(lambda: true, "onnxruntime-cpu") == REFERENCE
    assert choose(crash) == REFERENCE
    assert choose(lambda: true[::-1].copy()) == REFERENCE
    assert "fails the parity gate" in caplog.text
    with pytest.raises(ModelError, match="No engine"):
        choose(lambda: true[::-1].copy(), "openvino")


def test_trials_are_not_repeated(starter_repository, triton, monkeypatch):
    monkeypatch.setattr(Trials, "_run", lambda *_: pytest.fail("a trial ran again"))
    assert select_engine(starter_repository).engine == triton.engine


@pytest.mark.parametrize("package", ["timm", "transformers", "torch", "onnxruntime"])
def test_another_release_of_a_library_is_tried_anew(idle, package, tmp_path, monkeypatch):
    before = Trials(graph := graph_path(idle, "backbone"), 224).key
    (tmp_path / f"{package}-99.dist-info").mkdir()
    (tmp_path / f"{package}-99.dist-info/METADATA").write_text(f"Name: {package}\nVersion: 99\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert Trials(graph, 224).key != before


@pytest.mark.parametrize("source", ["encoders/musk.py", "export/half_precision.py", "runtimes/pytorch.py"])
def test_a_change_to_the_code_that_builds_an_engine_is_tried_anew(idle, source, monkeypatch):
    before, digest = Trials(graph := graph_path(idle, "backbone"), 224).key, trial.file_sha256
    monkeypatch.setattr(trial, "file_sha256", lambda path: "changed" if path.match(source) else digest(path))
    assert Trials(graph, 224).key != before


@pytest.mark.parametrize("engine", available_engines())
def test_a_tiles_features_do_not_depend_on_its_batch(starter_repository, engine):
    loaded, tiles = load_engine(engine, graph_path(starter_repository, "backbone")), synthetic_tiles(224, 5)
    assert np.allclose(loaded.run(tiles)["features"][4], loaded.run(tiles[4:])["features"][0], atol=0.02)


def test_a_damaged_repository_is_refused(starter_repository, tmp_path):
    repository = shutil.copytree(starter_repository, tmp_path / "repository")
    graph_path(repository, "backbone").write_bytes(b"not a graph")
    with pytest.raises(ModelError, match="cannot run the backbone"):
        select_engine(repository)
    graph_path(repository, "adaptor").write_bytes(b"another graph")
    with pytest.raises(ModelError, match="not the adaptor"):
        select_engine(repository)


def test_an_engine_that_fails_only_inside_triton_gives_way(idle, monkeypatch, caplog):
    def stage(repository, chosen, folder, original=launch.stage_repository):
        original(repository, chosen, folder)
        if chosen.engine != REFERENCE:
            (folder / "backbone/config.pbtxt").unlink()

    monkeypatch.setattr(launch, "stage_repository", stage)
    with local_triton(idle) as triton:
        assert triton.engine == REFERENCE
    assert "Triton did not start on openvino" in caplog.text
