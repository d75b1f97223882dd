"""The command line, from a user's side."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.support.programs import run
from tests.support.slides import GLASS, write_svs


def test_the_starter_scores_a_real_slide(real_slide, triton, tmp_path):
    run("score", real_slide, "--out", tmp_path)
    name = real_slide.stem
    expected = {f"{name}{suffix}" for suffix in (".json", ".h5", ".geojson", ".heatmap.png")}
    assert {path.name for path in tmp_path.iterdir()} == expected | {
        "summary.csv",
        "index.html",
        "previews",
        "stamp",
        ".siteblind-score",
    }
    record = json.loads((tmp_path / f"{name}.json").read_text())
    assert (record["status"], record["provenance"]["engine"]) == ("scored", triton.engine)
    assert "not for diagnosis" in record["model"]["notice"]
    assert record["tissue_scored"] > 0.9
    assert record["probabilities"]["non-cancer"] > 0.5  # Normal skin.


def test_a_folder_run_goes_on_past_bad_slides_and_says_so(triton, slide, tmp_path):
    write_svs(tmp_path / "in/glass.svs", np.full((600, 600, 3), GLASS, np.uint8))
    write_svs(tmp_path / "in/no scale.svs", np.full((600, 600, 3), GLASS, np.uint8), mpp=None)
    (tmp_path / "in/broken.svs").write_text("not a slide")
    shutil.copy(slide, tmp_path / "in/[red]切片.svs")
    finished = run("score", tmp_path / "in", "--server", triton.address, "--out", tmp_path / "out", check=False)
    rows = {row["slide"]: row for row in csv.DictReader((tmp_path / "out/summary.csv").read_text().splitlines())}
    statuses = {name: row["status"] for name, row in rows.items()}
    assert statuses == {"[red]切片": "scored", "broken": "failed", "glass": "no_tissue", "no scale": "failed"}
    assert rows["glass"]["p_cancer"] == rows["broken"]["p_cancer"] == ""
    assert "no scale: failed. It states no scale; give its µm per pixel with --mpp.\n" in finished.stderr
    assert [path.name for path in (tmp_path / "out").glob("*.h5")] == ["[red]切片.h5"]


def test_an_unreachable_server_is_one_line_and_no_result(slide, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        finished = run(
            "score",
            slide,
            "--server",
            f"127.0.0.1:{unused.getsockname()[1]}",
            "--wait",
            0,
            "--out",
            tmp_path,
            check=False,
        )
    (line,) = finished.stderr.splitlines()
    assert "Cannot reach Triton" in line
    assert "siteblind serve" in line
    assert not list(tmp_path.iterdir())


def test_tiles_do_not_go_through_a_proxy(triton, slide, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        environment = {**os.environ, "https_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_proxy": ""}
        run("score", slide, "--server", triton.address, "--out", tmp_path, env=environment)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_help_loads_no_heavy_library():
    code = "import sys, siteblind.cli.app; print(*{'numpy', 'torch', 'grpc', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
