"""From a table of slides or patches to a served model."""

import json
import shutil
import subprocess

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from siteblind.errors import CohortError
from siteblind.slides.resampling import resample
from siteblind_deploy import local_triton
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from siteblind_training.cohort.features import open_features
from siteblind_training.embedding.sources import list_sources
from siteblind_training.model_folder import read_card
from tests.support.programs import PROGRAM, run, wait_until
from tests.support.slides import mosaic, tissue, write_svs
from tests.support.small_models import clip_folder, timm_folder

STAINS = {"north": (1, 1, 1), "south": (0.8, 0.9, 1.1), "east": (1.2, 1.1, 0.9), "west": (0.9, 1.1, 1.1)}


def write_slide(path, site, label, seed):
    """Six tiles, from the sparse or the dense end of the probe's range, in the hospital's stain."""
    tiles = synthetic_tiles(256, 18, seed)[slice(6) if label == "sparse" else slice(12, 18)]
    return write_svs(path, (255 * (mosaic(tiles, 3) / 255) ** np.array(STAINS[site])).astype(np.uint8), 0.5)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    rows = [(site, label) for site in list(STAINS)[:3] for label in ("sparse", "dense") for _ in range(2)]
    lines = [f"{write_slide(folder / f'{n}.svs', *row, n).name};{row[0]};{row[1]}" for n, row in enumerate(rows)]
    (folder / "slides.csv").write_text("\n".join(["Our slides", "Path;Site;Label", *lines]))
    return folder / "slides.csv"


def test_slides_of_three_hospitals_become_a_served_model_that_is_right_at_a_fourth(table, tmp_path):
    features, model, out = tmp_path / "features", tmp_path / "a model", tmp_path / "out"
    run(
        "embed",
        table,
        "--encoder",
        "resnet50",
        "--out",
        features,
        "--tiles",
        5,
        "--stain",
        "reinhard",
        "--engine",
        "onnxruntime",
    )
    run("train", features / "cohort.csv", "--features", features / "features.npy", "--out", model, "--steps", 20)
    run("export", model, "--out", tmp_path / "repository", "--engine", "onnxruntime")
    new = [write_slide(tmp_path / f"{label}.svs", "west", label, 99) for label in ("sparse", "dense")]
    with local_triton(tmp_path / "repository") as triton:
        run("score", *new, table.with_name("3.svs"), "--server", triton.address, "--out", out, "--raw-features")
    for label in ("sparse", "dense"):
        assert json.loads((out / f"{label}.json").read_text())["probabilities"][label] > 0.7
    card = read_card(model)
    assert (card.tiling.stain, card.licence, card.training.rows) == ("reinhard", "BSD-3-Clause", 60)
    rows = pd.read_csv(features / "cohort.csv").query("slide == '3.svs'")
    with h5py.File(out / "3.h5") as file:
        served = dict(zip(map(tuple, file["coords"][:]), file["raw_features"][:], strict=True))
    trained_on = np.load(features / "features.npy")[rows.index]
    np.testing.assert_allclose([served[xy] for xy in zip(rows.x, rows.y, strict=True)], trained_on, atol=1e-4)


def test_embed_resumes_after_a_kill_and_goes_on_past_a_bad_slide(table, triton, tmp_path):
    folder = shutil.copytree(table.parent, tmp_path / "in")
    (folder / "5.svs").write_text("not a slide")
    command = ["embed", folder / table.name, "--server", triton.address, "--tiles", "2", "--out"]
    assert "line 8" in run(*command, tmp_path / "unbroken", check=False).stderr
    with subprocess.Popen([PROGRAM, *command, tmp_path / "out"]) as running:
        wait_until(lambda: len(list(tmp_path.glob("out/parts/*.npz"))) > 2)
        running.kill()
    done = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/parts/*.npz")}
    run(*command, tmp_path / "out", check=False)
    assert done == {path: path.stat().st_mtime_ns for path in done}
    for name in ("features.npy", "cohort.csv", "failed.csv"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()
    assert pd.read_csv(tmp_path / "out/failed.csv").path.tolist() == ["5.svs"]
    shutil.copy(table.with_name("5.svs"), folder)
    run(*command, tmp_path / "out")
    assert (len(np.load(tmp_path / "out/features.npy")), (tmp_path / "out/failed.csv").exists()) == (24, False)


def write_patches(folder, tiles):
    for index, tile in enumerate(tiles):
        Image.fromarray(tile).save(folder / f"{index}.png")
    (folder / "cohort.csv").write_text(
        "\n".join(["path,site,label,mpp", *(f"{n}.png,x,a,0.5" for n in range(len(tiles)))])
    )
    return folder / "cohort.csv"


def test_patches_give_the_features_of_the_same_tiles_in_a_slide_and_bad_ones_are_listed(triton, tmp_path):
    tiles = synthetic_tiles(256, 6)
    table = write_patches(tmp_path, tiles)
    (tmp_path / "1.png").write_text("text")
    Image.new("RGB", (64, 32)).save(tmp_path / "2.png")
    Image.new("RGB", (128, 128)).save(tmp_path / "4.png")
    run("embed", table, "--server", triton.address, "--out", tmp_path / "out", check=False)
    faults = pd.read_csv(tmp_path / "out/failed.csv", index_col="line").error
    assert all(
        cause in faults[line] for line, cause in ((3, "not a slide or picture"), (4, "square"), (6, "field of view"))
    )
    slide = write_svs(tmp_path / "all.svs", mosaic(tiles, 3))
    run("score", slide, "--server", triton.address, "--out", tmp_path / "scores", "--raw-features")
    with h5py.File(tmp_path / "scores/all.h5") as file:
        np.testing.assert_allclose(np.load(tmp_path / "out/features.npy"), file["raw_features"][[0, 3, 5]], atol=1e-4)
    assert "another --out" in run("embed", table, "--server", triton.address, "--out", tmp_path, check=False).stderr


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,a.svs,x,IDC\nb,gone.svs,x,IDC", "line 3: no such file"),
        ("a,a.svs,x,IDC\nb,./a.svs,x,ILC", "line 3: the file of line 2 is listed under another label"),
        ("a,a.svs,x,IDC\na,b.svs,x,ILC", "line 3: this slide has another label"),
    ],
)
def test_a_faulty_list_of_slides_is_refused_by_its_line(tmp_path, rows, message):
    for name in ("a.svs", "b.svs"):
        (tmp_path / name).touch()
    (tmp_path / "c.csv").write_text(f"slide,path,site,label\n{rows}")
    with pytest.raises(CohortError, match=message):
        list_sources(tmp_path / "c.csv")


def test_the_zero_shot_filter_marks_what_clip_itself_would(table, triton, tmp_path):
    model, tokenizer = clip_folder(tmp_path / "clip")
    tiles = synthetic_tiles(256, 8, 5) // np.random.default_rng(0).integers(1, 3, (8, 1, 1, 3), np.uint8)
    tiles = np.concatenate([tiles, tiles])
    lines = [
        f"{write_svs(tmp_path / f'{label}.svs', mosaic(tiles[:8], 4), 0.5).name},x,{label},all.png" for label in "ab"
    ]
    Image.new("L", (40, 20), 255).save(tmp_path / "all.png")
    (tmp_path / "c.csv").write_text("\n".join(["path,site,label,mask", *lines]))
    (tmp_path / "prompts.csv").write_text("Label;Prompt\nA;ductal\nB;lobular")
    pixels = torch.tensor(np.stack([resample(tile, (32, 32)) for tile in tiles])).permute(0, 3, 1, 2) / 255
    texts = tokenizer(["ductal", "lobular"], padding=True, return_tensors="pt")
    own = model(pixel_values=(pixels - 0.5) / 0.25, **texts).logits_per_image.softmax(1)[range(16), [0] * 8 + [1] * 8]
    threshold = float(own.sort().values[-4:-2].mean())
    options = ["--prompts", tmp_path / "prompts.csv", "--filter", tmp_path / "clip", "--confidence", threshold]
    run(
        "embed",
        tmp_path / "c.csv",
        "--server",
        triton.address,
        "--out",
        tmp_path / "out",
        *options,
        "--engine",
        "onnxruntime",
    )
    assert (pd.read_csv(tmp_path / "out/cohort.csv").zero_shot == "kept").tolist() == (own > threshold).tolist()


def test_a_sorted_table_still_meets_its_features(tmp_path):
    np.save(tmp_path / "features.npy", np.zeros((3, 2)))
    (tmp_path / "c.csv").write_text("slide,site,label,feature_row\nc,x,a,2\na,x,a,0\nb,x,a,1")
    with open_features(tmp_path / "c.csv", tmp_path) as features:
        assert list(features.cohort.slide) == ["a", "b", "c"]


def test_a_folder_of_hdf5_features_trains_and_is_served_once_its_encoder_is_named(tmp_path):
    random, lines = np.random.default_rng(0), ["slide,site,label"]
    (tmp_path / "h5_files").mkdir()
    for number in range(12):
        lines.append(f"s.{number}{'.svs' * (number % 2)},site {number % 3},{'ab'[number // 6]}")
        with h5py.File(tmp_path / f"h5_files/s.{number}.h5", "w") as file:
            file["features"] = random.normal(number // 6, size=(number + 1, 48)).astype(np.float16)
    (tmp_path / "c.csv").write_text("\n".join(lines))
    with (
        open_features(tmp_path / "c.csv", tmp_path / "h5_files") as features,
        h5py.File(tmp_path / "h5_files/s.2.h5") as file,
    ):
        assert np.array_equal(features.values[np.asarray(features.cohort.slide == "s.2")], file["features"])
    train = ["train", tmp_path / "c.csv", "--features", tmp_path, "--out", tmp_path / "model", "--steps", 5]
    train += ["--encoder", timm_folder(tmp_path / "small")]
    assert "--tile-px" in run(*train, check=False).stderr
    run(*train, "--tile-px", 128, "--tile-mpp", 1)
    run(
        "score",
        write_svs(tmp_path / "a.svs", tissue(1, 1), 1),
        "--model",
        tmp_path / "model",
        "--out",
        tmp_path / "out",
        "--engine",
        "onnxruntime",
    )
    assert json.loads((tmp_path / "out/a.json").read_text())["tiles"] == 4
    (tmp_path / "h5_files/s.4.h5").unlink()
    with pytest.raises(CohortError, match="line 6"), open_features(tmp_path / "c.csv", tmp_path):
        pass
