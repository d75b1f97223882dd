"""Runs over folders: reruns, kills, and the page in a real browser."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import h5py
import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from siteblind import ResultFolder
from tests.support.programs import PROGRAM, need_program, run, wait_until
from tests.support.results import made_up_result
from tests.support.slides import tissue, write_svs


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
                pass
            running.kill()
    run(*command, out)
    assert contents(out) == contents(tmp_path / "unbroken")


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
        assert browser.execute_script("return [...document.images].map(image => image.naturalWidth)") == [1024] * 3 + [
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
