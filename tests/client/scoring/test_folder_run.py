"""Runs over folders: reruns, kills, and the page in a real browser."""

import csv
import json
import os
import resource
import shutil
import subprocess
import time
from dataclasses import replace
from functools import partial

import h5py
import numpy as np
import pytest
import tifffile
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from siteblind import ResultFolder
from siteblind._util.files import file_sha256
from tests.support.programs import PROGRAM, need_program, run, wait_until
from tests.support.results import made_up_result
from tests.support.slides import STARTER_MPP, tissue, write_regions, write_svs


@pytest.fixture
def slides(tmp_path):
    for seed, name in enumerate(["a/same.svs", "b/same.svs", "c.d e.svs", "срез.svs", "z.svs"]):
        write_svs(tmp_path / "in" / name, tissue(2, 1, seed=seed))
    return tmp_path / "in"


def contents(folder):
    def read(path):
        if path.suffix == ".json":
            record = json.loads(path.read_text())
            return {**record, "provenance": {**record["provenance"], "created": None}}
        if path.suffix == ".h5":
            with h5py.File(path) as file:
                return {name: file[name][:].tolist() for name in file}
        return path.read_bytes()

    return {path.relative_to(folder): read(path) for path in folder.rglob("*") if path.is_file()}


def test_a_rerun_does_only_what_is_missing_or_changed(triton, slides, tmp_path):
    def redone(*options):
        lines = run("score", slides, "--server", triton.address, "--out", slides / "out", *options).stderr.splitlines()
        return [line.partition(":")[0] for line in lines if "(tiles" in line and "earlier run" not in line]

    assert len(set(redone())) == 5
    assert redone() == []
    (slides / "out/z.h5").unlink()
    write_svs(slides / "срез.svs", tissue(1, 1))
    record = slides / "out/c.d e.json"
    record.write_text(record.read_text().replace('"id": "', '"id": "another'))
    assert redone() == ["c.d e", "z", "срез"]
    assert len(redone("--raw-features")) == 5
    assert len(list(slides.glob("out/*.json"))) == 5


def test_a_killed_run_ends_like_an_unbroken_one(triton, slides, tmp_path):
    command = ["score", slides, "--server", triton.address, "--out"]
    run(*command, tmp_path / "unbroken")
    out = tmp_path / "killed"
    for pattern, count in ((".*.part", 1), ("*.h5", 2), ("*.json", 3), (".*.part", 2)):
        with subprocess.Popen([PROGRAM, *command, out], stderr=subprocess.DEVNULL) as running:
            while running.poll() is None and len(list(out.glob(pattern))) < count:
                time.sleep(0.001)
            running.kill()
    run(*command, out)
    assert contents(out) == contents(tmp_path / "unbroken")


@pytest.fixture
def score(idle_server, tmp_path):
    return partial(run, "score", "--server", idle_server.address, "--out", tmp_path / "out")


def listed(tmp_path):
    return {row["slide"]: row for row in csv.DictReader((tmp_path / "out/summary.csv").read_text().splitlines())}


def test_moved_or_copied_slides_are_recognised_and_can_be_traced(score, slides, tmp_path):
    score(slides)
    before, copy = contents(tmp_path / "out"), shutil.copytree(slides, tmp_path / "copy", copy_function=shutil.copyfile)
    assert score(copy).stderr.count("from an earlier run") == 5
    assert contents(tmp_path / "out") == before
    traced = dict(list(csv.reader(run("locate", copy, "--results", tmp_path / "out").stdout.splitlines()))[1:])
    assert (traced.keys(), traced["same"]) == (listed(tmp_path).keys(), str(copy / "a/same.svs"))


def test_a_rerun_that_fails_keeps_the_results_and_an_emptied_file_is_made_again(score, slides, tmp_path):
    score(slides)
    before = contents(tmp_path / "out")
    (tmp_path / "no masks").mkdir()
    score(slides, "--mask", tmp_path / "no masks", check=False)
    score(slides, "--mpp", 5, check=False)
    os.truncate(tmp_path / "out/z.h5", 2000)
    assert score(slides).stderr.count("from an earlier run") == 4
    assert contents(tmp_path / "out") == before


def test_a_file_that_was_replaced_by_a_bad_one_is_listed_as_failed_until_it_is_mended(score, tmp_path):
    score(slide := write_svs(tmp_path / "a.svs", tissue(1, 1)))
    os.truncate(slide, 5000)
    score(slide, check=False)
    assert sorted((name == "a", row["status"]) for name, row in listed(tmp_path).items()) == [
        (False, "failed"),
        (True, "scored"),
    ]
    score(write_svs(slide, tissue(2, 1)))
    assert {name: row["tiles"] for name, row in listed(tmp_path).items()} == {"a": "2"}


def test_each_region_has_a_result_of_its_own_that_names_its_mask(score, slide, tmp_path):
    masks = [write_regions(tmp_path / f"{n}.geojson", {"a": (0, 0, 256 * n, 512)}) for n in (1, 2)]
    for options in ([], *(["--mask", mask] for mask in masks * 2)):
        score(slide, *options)
    expected = {"": "6", file_sha256(masks[0]): "2", file_sha256(masks[1]): "4"}
    assert {row["mask"]: row["tiles"] for row in listed(tmp_path).values()} == expected


def test_every_scene_is_scored_as_a_slide(score, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.preview.b.ome.tif") as tiff:
        for pixels in (tissue(3, 2), tissue(1, 1, seed=1)):
            tiff.write(pixels, metadata={"PhysicalSizeX": STARTER_MPP, "PhysicalSizeY": STARTER_MPP})
    score(tmp_path)
    assert score(tmp_path).stderr.count("from an earlier run") == 2
    found = {name: (row["tiles"], row["tissue_scored"]) for name, row in listed(tmp_path).items()}
    assert found == {"a.preview.b.ome-scene1": ("6", "1.0"), "a.preview.b.ome-scene2": ("1", "1.0")}


def test_what_cannot_be_opened_fails_by_itself(idle_server, slides, tmp_path):
    os.mkfifo(slides / "pipe.svs")
    (slides / "loop.svs").symlink_to("loop.svs")
    (slides / "closed").mkdir(0)
    # Root could read the folder anyway.
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    subprocess.run([*as_user, PROGRAM, "score", slides, "--server", idle_server.address, "--out", tmp_path / "out"])
    errors = {name: row["error"] for name, row in listed(tmp_path).items()}
    assert [cause in errors.pop(name) for name, cause in CAUSES.items()] == [True] * 3
    assert list(errors.values()) == [""] * 5


CAUSES = {"pipe": "a pipe", "loop": "symbolic links", "closed": "Permission denied"}


def test_a_disk_that_fills_fails_that_slide_and_the_others_go_on(score, tmp_path):
    large = write_svs(tmp_path / "a.svs", np.tile(tissue(5, 4), (8, 7, 1)), compression="jpeg")
    small = write_svs(tmp_path / "small.svs", tissue(1, 1))
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))
    score(large, small, "--raw-features", check=False, preexec_fn=limit)
    assert "cannot be written" in listed(tmp_path)["a"]["error"]
    assert listed(tmp_path)["small"]["status"] == "scored"


@pytest.fixture
def browser():
    need_program("chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "headless",
        "disable-gpu",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
    ):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_page_sorts_and_shows_each_slide(browser, tmp_path):
    folder, names = ResultFolder(tmp_path), {"<img src=x onerror=alert(1)>": 0.5, "a #1 50%?": 0.9, "切片 'b\"": 0.1}
    for name, score in names.items():
        result = made_up_result(name, source=name, classes=("</script>", "b"))
        folder.write(
            replace(
                result, record=result.record.model_copy(update={"probabilities": {"</script>": score, "b": 1 - score}})
            )
        )
    folder.write_summary()
    browser.get((tmp_path / "index.html").as_uri())
    for descending in (False, True):
        browser.find_elements(By.CSS_SELECTOR, "th button")[3].click()
        buttons = browser.find_elements(By.CSS_SELECTOR, "td button")
        assert [button.text for button in buttons] == sorted(names, key=names.get, reverse=descending)
    for button in buttons:
        button.click()
        wait_until(lambda: browser.execute_script("return [...document.images].every(image => image.complete)"))
        assert browser.find_element(By.TAG_NAME, "h2").text == button.text
        assert browser.execute_script("return [...document.images].map(image => image.naturalWidth)") == [1000] * 3 + [
            768
        ]
    browser.find_element(By.ID, "opacity").send_keys(Keys.HOME)
    browser.find_element(By.ID, "mask").click()
    assert [browser.find_element(By.ID, layer).value_of_css_property("opacity") for layer in ("scores", "tissue")] == [
        "0",
        "1",
    ]
    assert not browser.get_log("browser")
    assert "http" not in (tmp_path / "index.html").read_text()
