"""The Python API against real Triton."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from tritonclient.grpc import InferenceServerClient

from siteblind import Scorer, SlideError
from siteblind.slides.resampling import resample
from siteblind.triton import connection, version
from siteblind_deploy import local_triton
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from siteblind_training.model_folder import STARTER
from tests.support.slides import GLASS, STARTER_MPP, mosaic, tissue, write_svs


@pytest.fixture(scope="module")
def two_slides(tmp_path_factory):
    """Each slide's path, with the features and embeddings of its tiles from timm's own loader in PyTorch."""
    encoder = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()
    mean, spread = (torch.tensor(encoder.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    adaptor = onnxruntime.InferenceSession(STARTER / "adaptor.onnx")
    slides = []
    for seed in (1, 2):
        tiles = synthetic_tiles(256, 20, seed)
        pixels = torch.from_numpy(np.stack([resample(tile, (224, 224)) for tile in tiles])).permute(0, 3, 1, 2)
        with torch.no_grad():
            features = encoder((pixels / 255 - mean) / spread).numpy()
        path = write_svs(tmp_path_factory.mktemp("pair") / "a.svs", mosaic(tiles, 5))
        slides.append((path, features, adaptor.run(["embedding"], {"features": features})[0]))
    return slides


def score_at_once(address, slides, monkeypatch):
    monkeypatch.setattr(version, "BATCH_SIZE", 3)  # Many requests, so that Triton merges those of both clients.

    def score(path):
        with Scorer(address) as scorer:
            return scorer.score(path, raw_features=True).tiles

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(score, [path for path, *_ in slides]))


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_fp32_serving_equals_pytorch_in_order_for_two_clients(starter_repository, two_slides, monkeypatch):
    with local_triton(starter_repository, engine="onnxruntime-cpu") as triton:
        results = score_at_once(triton.address, two_slides, monkeypatch)
    for found, (_, features, embeddings) in zip(results, two_slides, strict=True):
        assert found.coords.tolist() == [[256 * x, 256 * y] for y in range(4) for x in range(5)]
        np.testing.assert_allclose(found.raw_features, features, atol=1e-3)
        np.testing.assert_allclose(found.embeddings, embeddings, atol=1e-3)


def test_the_tuned_engine_matches_pytorch_tile_for_tile_for_two_clients(triton, two_slides, monkeypatch):
    results = score_at_once(triton.address, two_slides, monkeypatch)
    found = unit(np.vstack([result.embeddings for result in results]))
    cosines = found @ unit(np.vstack([embeddings for *_, embeddings in two_slides])).T
    assert cosines.argmax(axis=1).tolist() == list(range(40))
    assert cosines.diagonal().mean() > 0.998


def test_a_picture_scores_like_the_same_pixels_in_a_slide(triton, slide, tmp_path):
    Image.fromarray(tissue(3, 2)).save(tmp_path / "a.png")
    steps = []
    with Scorer(triton.address) as scorer:
        picture = scorer.score(tmp_path / "a.png", mpp=STARTER_MPP, progress=lambda *step: steps.append(step))
        assert picture.record.probabilities == pytest.approx(scorer.score(slide).record.probabilities)
    assert (steps[0], steps[-1], picture.tiles.raw_features) == ((0, 6), (6, 6), None)


@pytest.mark.parametrize("pixels", [np.full((600, 600, 3), GLASS, np.uint8), tissue(1, 1, size=100)])
def test_glass_or_less_than_a_tile_has_no_score(triton, tmp_path, pixels):
    with Scorer(triton.address) as scorer:
        result = scorer.score(write_svs(tmp_path / "a.svs", pixels))
    assert (result.record.status, result.record.probabilities, result.tiles) == ("no_tissue", None, None)


def test_a_non_finite_reply_fails_the_slide(triton, slide, monkeypatch):
    stream = connection.Connection.stream

    def poisoned(*arguments):
        for reply in stream(*arguments):
            yield {**reply, "embedding": reply["embedding"] * np.nan}

    monkeypatch.setattr(connection.Connection, "stream", poisoned)
    with Scorer(triton.address) as scorer, pytest.raises(SlideError, match="non-finite"):
        scorer.score(slide)


def regions(address):
    return set(InferenceServerClient(address).get_system_shared_memory_status().regions)


def test_shared_memory_changes_no_result_and_is_given_back(triton, slide):
    with Scorer(triton.address) as scorer:
        shared = scorer.score(slide).tiles.embeddings
        (region,) = regions(triton.address)
        InferenceServerClient(triton.address).unregister_system_shared_memory(region)  # As after a restart.
        assert np.array_equal(scorer.score(slide).tiles.embeddings, shared)
        scorer.score(slide)
    assert not regions(triton.address)
    assert not list(Path("/dev/shm").glob(f"siteblind_tiles-*-{os.getpid()}-*"))


def test_a_killed_clients_shared_memory_is_cleared_by_the_next(triton, slide):
    code = f"import os, siteblind; s = siteblind.Scorer('{triton.address}'); s.score('{slide}'); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert regions(triton.address)
    with Scorer(triton.address) as scorer:
        scorer.score(slide)
    assert not regions(triton.address)
