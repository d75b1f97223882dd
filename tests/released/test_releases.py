"""Everything that a release stored still opens, and means the same."""

import csv
import hashlib
import json
import os
import shutil
import sqlite3
import tarfile
import tomllib
from collections import Counter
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
from siteblind_training import SiteBlind
from siteblind_training.audit.findings import Report
from siteblind_training.cohort.features import open_features
from siteblind_training.export.repository import export_repository
from siteblind_training.model_folder import read_card
from siteblind_training.validation.findings import ValidationReport
from tests.released.write_fixtures import MODIFIED, SLIDES
from tests.support.programs import run, wait_until
from tests.support.services import Gateway, Orthanc

FORMAT_1, FORMAT_2 = (Path(__file__).with_name(name) for name in ("0.2.1", "ae479ac"))


@pytest.fixture(scope="module", params=[FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def stored(request):
    return request.param


@pytest.fixture(scope="module")
def servers(cache):
    with local_triton(FORMAT_1 / "repository") as first, local_triton(FORMAT_2 / "repository") as second:
        yield {FORMAT_1: first, FORMAT_2: second}


@pytest.fixture
def server(servers, stored):
    return servers[stored]


def assert_scores_as_stored(address, stored):
    for results in stored.glob("*results"):
        record = json.loads((results / "scored.json").read_text())
        with Scorer(address) as scorer, h5py.File(results / "scored.h5") as file:
            result = scorer.score(stored / "slides/scored.svs", site=record.get("profile"))
            assert np.array_equal(result.tiles.coords, file["coords"])
            np.testing.assert_allclose(result.tiles.embeddings, file["features"], atol=1e-3)
        assert result.record.probabilities == pytest.approx(record["probabilities"], abs=1e-4)
        assert (result.record.model.id, result.record.call) == (record["model"]["id"], record.get("call"))


def assert_only_gains_columns(*tables):
    new, old = (list(csv.reader(each.read_text().splitlines())) for each in tables)
    assert [row[: len(old[0])] for row in new] == old


def test_the_exported_repository_serves_the_same_scores(server, stored):
    assert_scores_as_stored(server.address, stored)


def test_the_model_folder_exports_and_gives_the_same_scores(stored, tmp_path):
    export_repository(stored / "model", tmp_path, "onnxruntime", weights=stored / "encoder")
    with local_triton(tmp_path) as triton:
        assert_scores_as_stored(triton.address, stored)


def test_the_features_folder_opens_with_its_card(stored):
    patients = {FORMAT_1: 12, FORMAT_2: 24}[stored]
    with open_features(stored / "features/cohort.csv", stored / "features") as features:
        assert (features.values.shape, features.cohort.patient.nunique()) == ((6 * patients, 12), patients)
        assert features.card.encoder == read_card(stored / "model").encoder


def test_the_audit_report_reads_back_unchanged(stored):
    text = (stored / "audit/report.json").read_text()
    assert Report.model_validate_json(text).to_json() == text


def test_records_read_back_unchanged_and_give_the_same_summary(stored, tmp_path):
    folder = ResultFolder(shutil.copytree(stored / "results", tmp_path / "results"))
    assert [record.status for record in folder.records()] == ["no_tissue", "scored", "failed"]
    for record in folder.records():
        assert record.to_json() == (stored / f"results/{record.name}.json").read_text()
    folder.write_summary()
    assert_only_gains_columns(folder.path / "summary.csv", stored / "results/summary.csv")


def test_the_validation_report_reads_back_unchanged():
    text = (FORMAT_2 / "validation/report.json").read_text()
    assert ValidationReport.model_validate_json(text).to_json() == text


def test_a_model_with_profiles_debiases_validates_and_takes_a_hospital_as_before():
    folder, trained = FORMAT_2 / "east-features", SiteBlind.load(FORMAT_2 / "trained")
    with open_features(folder / "cohort.csv", folder) as east:
        for model in (SiteBlind.load(FORMAT_2 / "model"), trained.adapt(east)):
            embeddings = model.transform(east.values, site="east")
            np.testing.assert_allclose(embeddings, np.load(FORMAT_2 / "east-embeddings.npy"), atol=1e-4)
        report = trained.validate(east).report
    before = ValidationReport.model_validate_json((FORMAT_2 / "validation/report.json").read_text())
    assert (report.is_known_external, report.overall.slides.auc) == (True, before.overall.slides.auc)


def test_the_tiles_of_stored_results_open_as_anndata(stored):
    tiles = ResultFolder(stored / "results").to_anndata()
    with h5py.File(stored / "results/scored.h5") as file:
        assert np.array_equal(tiles.X, file["features"])


def test_a_stored_correction_keeps_its_lineage(tmp_path):
    with closing(JobQueue(State(stored_state(FORMAT_2, tmp_path)))) as jobs:
        first, correction = (job.sent for job in jobs.history("1.2.1"))
    assert correction.replaces == first.id != correction.id


def moved_results(stored, tmp_path):
    """Copy the slides and results, as if the slides had been scored at their new path."""

    def source_id(path):
        return hashlib.sha256(repr((str(path),)).encode()).hexdigest()[:16]

    slides, out = (shutil.copytree(stored / name, tmp_path / name) for name in ("slides", "results"))
    for slide in slides.iterdir():
        os.utime(slide, (MODIFIED, MODIFIED))
        text = (record := out / f"{slide.stem}.json").read_text()
        assert source_id(SLIDES / slide.name) in text
        record.write_text(text.replace(source_id(SLIDES / slide.name), source_id(slide.resolve())))
    return slides, out


@pytest.mark.parametrize("folder", ["slides", "moved"])
def test_a_rerun_recognises_the_results_and_brings_them_up_to_date(server, stored, tmp_path, folder):
    slides, out = moved_results(stored, tmp_path)
    run("score", slides.rename(tmp_path / folder), "--server", server.address, "--out", out, check=False)
    records = ResultFolder(out).records()
    assert [(record.name, record.format_version) for record in records] == [
        ("glass", 3),
        ("scored", 3),
        ("unscaled", 3),
    ]


def test_a_result_that_was_made_with_a_mask_outlives_a_rerun_without(servers, tmp_path):
    server = servers[FORMAT_1]
    slides, out = moved_results(FORMAT_1, tmp_path)
    record = json.loads((out / "scored.json").read_text())
    ids = slide_ids(slides / "scored.svs")
    record["provenance"]["inputs_id"] = short_digest(
        2, ids["files_id"], None, "a mask", False, record["provenance"]["engine"]
    )
    (out / "scored.json").write_text(text := json.dumps(record))
    run("score", slides / "scored.svs", "--server", server.address, "--out", out)
    assert ((out / "scored.json").read_text(), len(list(out.glob("scored*.json")))) == (text, 2)
    assert ResultFolder(out).records()[-2].score_kind == ("share" if record["area_mm2"] else "probability")


def stored_state(stored, folder):
    with tarfile.open(stored / "gateway-state.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "state"


def test_the_audit_trail_only_gains_columns(stored, tmp_path):
    run("jobs", "audit", "--state", stored_state(stored, tmp_path), "--out", tmp_path / "audit.csv")
    assert_only_gains_columns(tmp_path / "audit.csv", stored / "gateway-audit.csv")


def test_the_uids_of_a_stored_report_are_known_so_that_a_later_one_can_name_it(stored, tmp_path):
    state = stored_state(stored, tmp_path)
    report = pydicom.dcmread(state / "outbox/1.2.3-1.report.dcm")
    with closing(JobQueue(State(state))) as jobs:
        sent = jobs.get("1.2.3-1").sent
    assert (sent.series, sent.instance) == (report.SeriesInstanceUID, report.SOPInstanceUID)


def test_the_gateway_finishes_every_stored_job_once_under_the_same_uids(server, stored, tmp_path):
    state, settings = stored_state(stored, tmp_path), tomllib.loads((stored / "gateway.toml").read_text())
    undelivered = {pydicom.dcmread(file).SOPInstanceUID for file in (state / "outbox").iterdir()}
    trail = list(csv.DictReader((stored / "gateway-audit.csv").read_text().splitlines()))
    before, counts = {row["series"]: row for row in trail}, Counter(["1.2.2", *(row["series"] for row in trail)])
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
            assert {series: len(gateway.jobs(series)) for series in before} == counts
        found = [each.SOPInstanceUID for modality in ("SR", "SEG", "OT") for each in orthanc.find("1.2.3", modality)]
        assert [len(orthanc.find(series, "SR")) for series in sorted(before)] == [0, 1, 1, 1, 1, 1, 1]
    assert (len(found), set(found)) == (3, undelivered)
    assert [(job.state, job.outcome.tiles) for job in jobs] == [("delivered", 6)] * 5
    assert gateway.log.read_text().count("Job 1.2.3-1: delivered") == 1
    assert retried.outcome.sent.replaces.instance == before["1.2.2"]["report"]
