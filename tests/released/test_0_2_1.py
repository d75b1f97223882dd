"""Everything that release 0.2.1 stored still opens, and means the same."""

import csv
import hashlib
import json
import os
import shutil
import sqlite3
import tarfile
import tomllib
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pydicom
import pytest

from siteblind._util.files import short_digest
from siteblind.gateway.jobs.queue import JobQueue
from siteblind.gateway.jobs.state import State
from siteblind.results.folder import ResultFolder
from siteblind.scoring.scorer import Scorer
from siteblind.slides.identity import slide_ids
from siteblind_deploy.server.triton import local_triton
from siteblind_training.audit.findings import Report
from siteblind_training.cohort.features import open_features
from siteblind_training.export.repository import export_repository
from siteblind_training.model_folder import read_card
from tests.released.write_fixtures import MODIFIED, SLIDES
from tests.support.programs import run, wait_until
from tests.support.services import Gateway, Orthanc

STORED = Path(__file__).with_name("0.2.1")


@pytest.fixture(scope="module")
def server(cache):
    with local_triton(STORED / "repository") as triton:
        yield triton


def assert_scores_as_stored(address):
    stored = json.loads((STORED / "results/scored.json").read_text())
    with Scorer(address) as scorer, h5py.File(STORED / "results/scored.h5") as file:
        result = scorer.score(STORED / "slides/scored.svs")
        assert np.array_equal(result.tiles.coords, file["coords"])
        np.testing.assert_allclose(result.tiles.embeddings, file["features"], atol=1e-3)
    assert result.record.probabilities == pytest.approx(stored["probabilities"], abs=1e-4)
    assert result.record.model.id == stored["model"]["id"]


def test_the_exported_repository_serves_the_same_scores(server):
    assert_scores_as_stored(server.address)


def test_the_model_folder_exports_and_gives_the_same_scores(tmp_path):
    export_repository(STORED / "model", tmp_path, "onnxruntime", weights=STORED / "encoder")
    with local_triton(tmp_path) as triton:
        assert_scores_as_stored(triton.address)


def test_the_features_folder_opens_with_its_card():
    with open_features(STORED / "features/cohort.csv", STORED / "features") as features:
        assert (features.values.shape, features.cohort.patient.nunique()) == ((72, 12), 12)
        assert features.card.encoder == read_card(STORED / "model").encoder


def test_the_audit_report_reads_back_unchanged():
    text = (STORED / "audit/report.json").read_text()
    assert Report.model_validate_json(text).to_json() == text


def test_records_read_back_unchanged_and_give_the_same_summary(tmp_path):
    folder = ResultFolder(shutil.copytree(STORED / "results", tmp_path / "results"))
    assert [record.status for record in folder.records()] == ["no_tissue", "scored", "failed"]
    for record in folder.records():
        assert record.to_json() == (STORED / f"results/{record.name}.json").read_text()
    folder.write_summary()
    new, old = (list(csv.reader((each / "summary.csv").open())) for each in (folder.path, STORED / "results"))
    assert [row[: len(old[0])] for row in new] == old


def moved_results(tmp_path):
    """Copy the slides and results, as if the slides had been scored at their new path."""

    def source_id(path):
        return hashlib.sha256(repr((str(path),)).encode()).hexdigest()[:16]

    slides, out = (shutil.copytree(STORED / name, tmp_path / name) for name in ("slides", "results"))
    for slide in slides.iterdir():
        os.utime(slide, (MODIFIED, MODIFIED))
        text = (record := out / f"{slide.stem}.json").read_text()
        assert source_id(SLIDES / slide.name) in text
        record.write_text(text.replace(source_id(SLIDES / slide.name), source_id(slide.resolve())))
    return slides, out


@pytest.mark.parametrize("folder", ["slides", "moved"])
def test_a_rerun_recognises_the_results_and_brings_them_up_to_date(server, tmp_path, folder):
    slides, out = moved_results(tmp_path)
    run("score", slides.rename(tmp_path / folder), "--server", server.address, "--out", out, check=False)
    records = ResultFolder(out).records()
    assert [(record.name, record.format_version) for record in records] == [
        ("glass", 2),
        ("scored", 2),
        ("unscaled", 2),
    ]


def test_a_result_that_was_made_with_a_mask_outlives_a_rerun_without(server, tmp_path):
    slides, out = moved_results(tmp_path)
    record = json.loads((out / "scored.json").read_text())
    ids = slide_ids(slides / "scored.svs")
    record["provenance"]["inputs_id"] = short_digest(
        2, ids["files_id"], None, "a mask", False, record["provenance"]["engine"]
    )
    (out / "scored.json").write_text(text := json.dumps(record))
    run("score", slides / "scored.svs", "--server", server.address, "--out", out)
    assert ((out / "scored.json").read_text(), len(list(out.glob("scored*.json")))) == (text, 2)
    assert ResultFolder(out).records()[-2].score_kind == ("share" if record["area_mm2"] else "probability")


def stored_state(folder):
    with tarfile.open(STORED / "gateway-state.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "state"


def test_the_audit_trail_only_gains_columns(tmp_path):
    run("jobs", "audit", "--state", stored_state(tmp_path), "--out", tmp_path / "audit.csv")
    expected = (STORED / "gateway-audit.csv").read_text().splitlines()
    assert [line.rsplit(",", 2)[0] for line in (tmp_path / "audit.csv").read_text().splitlines()] == expected


def test_the_uids_of_a_stored_report_are_known_so_that_a_later_one_can_name_it(tmp_path):
    state = stored_state(tmp_path)
    report = pydicom.dcmread(state / "outbox/1.2.3-1.report.dcm")
    with closing(JobQueue(State(state))) as jobs:
        sent = jobs.get("1.2.3-1").sent
    assert (sent.series, sent.instance) == (report.SeriesInstanceUID, report.SOPInstanceUID)


def test_the_gateway_finishes_every_stored_job_once_under_the_same_uids(server, tmp_path):
    state, settings = stored_state(tmp_path), tomllib.loads((STORED / "gateway.toml").read_text())
    undelivered = {pydicom.dcmread(file).SOPInstanceUID for file in (state / "outbox").iterdir()}
    before = {row["series"]: row for row in csv.DictReader((STORED / "gateway-audit.csv").read_text().splitlines())}
    with closing(sqlite3.connect(state / "jobs.sqlite")) as database, database:
        # As after a kill between a job's last step and its end, which makes DBOS compare the names of its steps.
        database.execute("UPDATE workflow_status SET status = 'PENDING' WHERE workflow_uuid = '1.2.3-1'")
    with Orthanc(tmp_path) as orthanc:
        settings["dicom"]["port"], settings["pacs"]["main"]["dicom"] = orthanc.gateway_port, orthanc.peer
        settings["models"]["skin"]["servers"] = server.address
        with Gateway(tmp_path, settings) as gateway:
            jobs = [gateway.finished(f"1.2.{number}") for number in range(3, 8)]
            retried = gateway.finished("1.2.2", 2)
            wait_until(lambda: len(gateway.held()) == 1)
            assert [len(gateway.jobs(series)) for series in sorted(before)] == [1, 2, 1, 1, 1, 1, 1]
        found = [each.SOPInstanceUID for modality in ("SR", "SEG", "OT") for each in orthanc.find("1.2.3", modality)]
        assert [len(orthanc.find(series, "SR")) for series in sorted(before)] == [0, 1, 1, 1, 1, 1, 1]
    assert (len(found), set(found)) == (3, undelivered)
    assert [(job.state, job.outcome.tiles) for job in jobs] == [("delivered", 6)] * 5
    assert gateway.log.read_text().count("Job 1.2.3-1: delivered") == 1
    assert retried.outcome.sent.replaces.instance == before["1.2.2"]["report"]
