"""The gateway between real Orthanc, DCMTK and Triton."""

import csv
import json
import socket
import subprocess
import sys

import h5py
import numpy as np
import pydicom
import pytest
import tifffile
from pydicom import uid
from pynetdicom import AE, build_context

from siteblind import Scorer
from siteblind.slides.resampling import resample
from tests.support.dicom import PATIENT, content, corrected, current, specimen, write_dicom
from tests.support.idle_model import idle_repository
from tests.support.programs import ROOT, free_port, need_program, run, wait_until
from tests.support.services import Gateway, Orthanc, Service, Triton, dcmtk, metric, storescu
from tests.support.slides import STARTER_MPP, glass, restained, tissue

PIXELS = tissue(3, 2)


def level(folder, series, mpp=STARTER_MPP, codec="jpeg", **options):
    """The same six tiles at any scale."""
    size = [round(side * STARTER_MPP / mpp) + 2 * (mpp != STARTER_MPP) for side in PIXELS.shape[1::-1]]
    return write_dicom(folder / series, resample(PIXELS, size), codec, (mpp, mpp), series, **options)


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as server:
        yield server


@pytest.fixture(scope="module")
def gateway(orthanc, idle_server, tmp_path_factory):
    """Takes slides by C-STORE, and knows the PACS's URL without polling it."""
    settings = {
        "pacs": {"PACS": orthanc.web_settings(senders=["SCANNER"])},
        "rules": [
            {"model": "default", "sender": "scan*", "site": "north"},
            {"model": "default", "stain": ["*eosin*", "H&E"]},
            {"model": "default", "attributes": {"Manufacturer": ""}},
        ],
        "intake": {"patience_s": 4},
    }
    options = ["--dicom-port", orthanc.gateway_port, "--send-to", orthanc.peer, "--server", idle_server.address]
    with Gateway(tmp_path_factory.mktemp("gateway"), settings, *options) as service:
        service.send = lambda files, *more, **options: storescu(orthanc.gateway_port, files, "-xy", *more, **options)
        yield service
        told = service.log.read_text() + service.get("/metrics").text
        told += (service.state / "jobs.sqlite").read_text("latin-1")
        assert not [secret for secret in (*PATIENT.values(), "Jane", "Traceback") if secret in told]


def test_a_slide_that_orthanc_forwards_gets_its_results_in_the_same_study(gateway, orthanc, idle_server, tmp_path):
    files = level(tmp_path, "1.2.10")
    orthanc.forward(orthanc.put(files))
    job = gateway.finished("1.2.10")
    with Scorer(idle_server.address) as scorer:
        expected = scorer.score(files[0])
    (report,), (heatmap,), (picture,) = (orthanc.find("1.2.10", modality) for modality in ("SR", "SEG", "OT"))
    assert content(report)["Probability of cancer"] == pytest.approx(expected.record.probabilities["cancer"])
    uids = {"report": report.SOPInstanceUID, "heatmap": heatmap.SOPInstanceUID, "picture": picture.SOPInstanceUID}
    assert job.outcome.objects == uids
    with h5py.File(gateway.state / "results/1.2.10-1.h5") as kept:
        np.testing.assert_allclose(kept["features"], expected.tiles.embeddings, atol=1e-5)
    wait_until(lambda: not gateway.held("1.2.10") and not list((gateway.state / "outbox").iterdir()))

    shown = json.loads(run("jobs", "show", "1.2.10", "--state", gateway.state).stdout)
    assert (shown["status"], shown["adaptor_sha256"]) == ("scored", expected.card.adaptor_sha256)
    run("jobs", "audit", "--state", gateway.state, "--out", tmp_path / "audit.csv")
    rows = {row["series"]: row for row in csv.DictReader((tmp_path / "audit.csv").open())}
    assert (rows["1.2.10"]["report"], rows["1.2.10"]["model_id"]) == (uids["report"], expected.record.model.id)
    wait_until(lambda: not metric(gateway.metrics_port, "siteblind_uncommitted_objects"))
    assert "storage commitment" in orthanc.log.read_text().lower()
    run("jobs", "retry", "1.2.10", "--state", gateway.state)
    assert gateway.finished("1.2.10", 2).outcome.tiles == 6
    assert len(current(orthanc.find("1.2.10", "SR"))) == 1


def test_a_corrected_patient_gets_new_objects_that_name_the_report_that_they_replace(gateway, orthanc, tmp_path):
    files, uids = level(tmp_path, "1.2.24"), []
    for count, patient in enumerate(("WRONG", "RIGHT", "WRONG"), 1):
        gateway.send(corrected(files, PatientID=patient))
        uids.append(gateway.finished("1.2.24", count).outcome.objects["report"])
        (report,) = current(orthanc.find("1.2.24", "SR"))
        assert (report.PatientID, report.SOPInstanceUID) == (patient, uids[-1])
    assert sorted(each.PatientID for each in orthanc.find("1.2.24", "SEG")) == ["RIGHT", "WRONG", "WRONG"]
    run("jobs", "audit", "--state", gateway.state, "--out", tmp_path / "audit.csv")
    rows = [row for row in csv.DictReader((tmp_path / "audit.csv").open()) if row["series"] == "1.2.24"]
    assert [(row["report"], row["replaces"]) for row in rows[::-1]] == list(zip(uids, ["", *uids], strict=False))


def test_another_stain_by_header_or_by_pixels_is_skipped_with_that_cause(gateway, orthanc, tmp_path):
    named = level(tmp_path, "1.2.25", SpecimenDescriptionSequence=[specimen(("1", "Anti-CD20 antibody"))])
    gateway.send(
        [*named, *write_dicom(tmp_path, restained(PIXELS, eosin=0, dab=0.5), series="1.2.26")], sender="SCANNER"
    )
    for series, cause in (("1.2.25", "header names a stain other"), ("1.2.26", "colours of a stain other")):
        job = gateway.finished(series)
        assert (job.state, cause in job.outcome.error, orthanc.find(series, "SR")) == ("skipped", True, [])


def test_each_presentation_context_gets_its_own_first_encoding(gateway, orthanc):
    orders = [
        [uid.JPEG2000, uid.JPEGBaseline8Bit],
        [uid.JPEGBaseline8Bit, uid.JPEG2000],
        [uid.MPEG2MPML, uid.RLELossless],
    ]
    contexts = [build_context(uid.VLWholeSlideMicroscopyImageStorage, order) for order in orders]
    association = AE("PACS").associate("127.0.0.1", orthanc.gateway_port, contexts, "SITEBLIND")
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    association.release()
    assert accepted == [uid.JPEG2000, uid.JPEGBaseline8Bit, uid.RLELossless]


def test_only_known_senders_are_answered(gateway, orthanc, tmp_path):
    def echo(sender, called="SITEBLIND"):
        command = [dcmtk("echoscu"), "-aet", sender, "-aec", called, "127.0.0.1", str(orthanc.gateway_port)]
        return subprocess.run(command, capture_output=True).returncode == 0

    assert [echo("PACS"), echo("SCANNER"), echo("STRANGER"), echo("PACS", "OTHER")] == [True, True, False, False]
    assert gateway.send(level(tmp_path, "1.2.11"), sender="STRANGER").returncode
    assert not gateway.held("1.2.11")


def test_parts_in_any_order_and_twice_are_scored_once(gateway, orthanc, tmp_path):
    first, second, third = level(tmp_path, "1.2.12", parts=3)
    (coarse,), (label,) = level(tmp_path, "1.2.12", 4 * STARTER_MPP), level(tmp_path, "1.2.12", 8, kind="LABEL")
    gateway.send([third, coarse])
    gateway.send([first, third])
    wait_until(lambda: metric(gateway.metrics_port, "siteblind_queue_jobs", state="waiting"))
    assert gateway.jobs("1.2.12") == []
    assert "1.2.12" in run("jobs", "--state", gateway.state, "--status", "waiting").stdout
    gateway.send([second])
    assert gateway.finished("1.2.12").outcome.tiles == 6
    for late in ([label], [first, second, third], level(tmp_path, "1.2.12", STARTER_MPP / 2)):
        wait_until(lambda: not gateway.held("1.2.12"))
        assert gateway.send(late).returncode == 0
    wait_until(lambda: not gateway.held("1.2.12"))
    assert len(gateway.jobs("1.2.12")) == len(orthanc.find("1.2.12", "SR")) == 1


def test_a_late_instance_of_a_sparse_level_leads_to_a_new_score(gateway, orthanc, tmp_path):
    for count, (absent, tiles) in enumerate(((range(2, 4), 3), (range(2), 6)), 1):
        gateway.send(level(tmp_path, "1.2.23", missing=[(x, y) for x in range(6) for y in absent]))
        assert gateway.finished("1.2.23", count).outcome.tiles == tiles
    assert sorted(content(report)["Tiles scored"] for report in orthanc.find("1.2.23", "SR")) == [3, 6]


def test_a_better_level_is_scored_again(gateway, orthanc, tmp_path):
    for count, mpp in enumerate((1.1 * STARTER_MPP, STARTER_MPP / 2), 1):
        gateway.send(level(tmp_path, "1.2.13", mpp))
        assert gateway.finished("1.2.13", count).outcome.status == "scored"
    assert len(orthanc.find("1.2.13", "SR")) == 2


def test_a_slide_that_comes_again_in_another_study_gets_a_result_there(gateway, orthanc, tmp_path):
    for count, (study, patient) in enumerate((("1.2.21.2", "WRONG"), ("1.2.22.2", "RIGHT")), 1):
        gateway.send(level(tmp_path, "1.2.21", StudyInstanceUID=study, PatientID=patient))
        gateway.finished("1.2.21", count)
        assert [report.PatientID for report in orthanc.find(study.removesuffix(".2"), "SR")] == [patient]


def test_no_tissue_and_failures_are_reported_as_that(gateway, orthanc, tmp_path):
    (cut,) = level(tmp_path, "1.2.17", codec="raw")
    short = pydicom.dcmread(cut)
    short.PixelData = short.PixelData[:1000]
    short.save_as(cut)
    cases = {
        "1.2.14": (write_dicom(tmp_path, glass(600, 600), series="1.2.14"), "No tissue found", ""),
        "1.2.15": (level(tmp_path, "1.2.15", 4.0), "Could not be scored", "too coarse"),
        "1.2.16": (level(tmp_path, "1.2.16", parts=2)[:1], "Could not be scored", "frames are missing"),
        "1.2.17": ([cut], "Could not be scored", "cut short"),
    }
    assert gateway.send([file for files, *_ in cases.values() for file in files]).returncode == 0
    for series, (_, outcome, cause) in cases.items():
        gateway.finished(series)
        (said,) = map(content, orthanc.find(series, "SR"))
        assert (said["Outcome"], cause in said.get("Cause of failure", "")) == (outcome, True)
        assert not [name for name in said if name and name.startswith("Probability")]
        assert orthanc.find(series, "SEG") == []
    assert "1.2.15-1" in run("jobs", "list", "--state", gateway.state, "--status", "failed").stdout
    run("jobs", "retry", "1.2.15-1", "--state", gateway.state)
    assert gateway.finished("1.2.15", 2).state == "delivered"
    assert len(orthanc.find("1.2.15", "SR")) == 1


def test_what_orthancs_dicomizer_writes_ends_as_a_clear_failure(gateway, orthanc, tmp_path):
    need_program("OrthancWSIDicomizer")
    tifffile.imwrite(tmp_path / "a.tiff", PIXELS, tile=(256, 256), compression="jpeg")
    (tmp_path / "tags.json").write_text(json.dumps({"StudyInstanceUID": "1.2.18.2", "SeriesInstanceUID": "1.2.18"}))
    command = ["OrthancWSIDicomizer", "a.tiff", "--dataset=tags.json", "--folder=."]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert gateway.send(tmp_path.glob("*.dcm"), sender="SCANNER").returncode == 0
    assert gateway.finished("1.2.18").outcome.status == "failed"
    assert "no image of type VOLUME" in content(*orthanc.find("1.2.18", "SR"))["Cause of failure"]
    assert metric(gateway.metrics_port, "siteblind_slides", site="north", outcome="failed") == 1


def test_a_slide_that_matches_no_rule_is_skipped_and_kept(gateway, orthanc, tmp_path):
    gateway.send(level(tmp_path, "1.2.19", SpecimenDescriptionSequence=[specimen(("127790008", "Ki-67"))]))
    assert gateway.finished("1.2.19").state == "skipped"
    assert (orthanc.find("1.2.19", "SR"), len(gateway.held("1.2.19"))) == ([], 1)


def test_the_real_skin_slide_by_storescu(gateway, orthanc):
    if not (files := sorted((ROOT.parent / "shared/data/slides/skin-dicom").glob("*.dcm"))):
        pytest.skip("needs the sample slides")
    source = pydicom.dcmread(files[0])
    assert gateway.send(files).returncode == 0
    assert gateway.finished(source.SeriesInstanceUID).outcome.status == "scored"
    query = {"Level": "Series", "Query": {"StudyInstanceUID": source.StudyInstanceUID}}
    assert len(orthanc.call("POST", "/tools/find", json=query).json()) == 3


def test_a_named_series_is_fetched(gateway, orthanc, tmp_path):
    orthanc.put(level(tmp_path, "1.2.20"))
    assert "queued" in run("jobs", "add", "1.2.20.2", "1.2.20", "--state", gateway.state).stdout
    assert gateway.finished("1.2.20").outcome.tiles == 6
    assert "scored already" in run("jobs", "add", "1.2.20.2", "1.2.20", "--state", gateway.state).stdout


def test_a_second_gateway_on_the_same_folder_is_refused(gateway):
    assert "is running" in run(*gateway.command[1:], check=False, env=gateway.environment).stderr


def test_polling_finds_new_slides_and_scores_them_again_only_for_a_correction_or_a_backfill(idle, tmp_path):
    with Orthanc(tmp_path) as orthanc, Triton(idle, tmp_path) as triton:
        settings = {"pacs": {"main": orthanc.web_settings(poll_s=0.3)}, "models": {"skin": {"servers": triton.address}}}
        with Gateway(tmp_path, settings) as gateway:
            orthanc.put(level(tmp_path, "1.2.30"))
            gateway.finished("1.2.30")
            assert [len(orthanc.find("1.2.30", modality)) for modality in ("SR", "SEG", "OT")] == [1, 1, 1]
            orthanc.put([*level(tmp_path, "1.2.30", 4.0), *level(tmp_path, "1.2.31")])
            gateway.finished("1.2.31")
            assert (len(gateway.jobs("1.2.30")), gateway.get("/readyz").status_code) == (1, 200)
            triton.kill()
            wait_until(lambda: gateway.get("/readyz").status_code == 503)
            assert gateway.get("/healthz").ok
            assert gateway.get("/readyz/intake").ok
            triton.command[2] = str(idle_repository(tmp_path / "second", name="second"))
            triton.start()
            series = orthanc.put(files := level(tmp_path, "1.2.32"))
            assert gateway.finished("1.2.32").outcome.model_name == "second"
            orthanc.call("DELETE", f"/series/{series}")
            orthanc.put(corrected(files, PatientID="RIGHT"))
            gateway.finished("1.2.32", 2)
            assert [each.PatientID for each in current(orthanc.find("1.2.32", "SR"))] == ["RIGHT"]
            assert "current one: 2. Add --yes" in run("jobs", "backfill", "--state", gateway.state).stdout
            assert len(gateway.jobs("1.2.30")) == 1
            run("jobs", "backfill", "--yes", "--state", gateway.state)
            second = gateway.finished("1.2.30", 2).outcome
            assert [each.SOPInstanceUID for each in current(orthanc.find("1.2.30", "SR"))] == [second.objects["report"]]
            assert second.objects["report"] in run("jobs", "--model", second.model_id, "--state", gateway.state).stdout
            orthanc.kill()
            wait_until(lambda: not gateway.get("/readyz").json()["polling main"])


def test_rules_reach_several_models_over_tls_and_a_refused_object_sets_the_job_aside(
    idle_server, certificates, tmp_path
):
    """The PACS is DCMTK's storescp, which at first accepts no segmentation."""
    port, pacs_port, received = free_port(), free_port(), tmp_path / "received"
    received.mkdir()
    pem = {
        name: {"cert": certificates / f"{name}.pem", "key": certificates / f"{name}.key"}
        for name in ("server", "client")
    }
    trust = {"ca": certificates / "ca.pem"}

    def tls(name):
        return ["+tls", certificates / f"{name}.key", certificates / f"{name}.pem", "+cf", trust["ca"]]

    (tmp_path / "profile").write_text(PROFILE)
    scp = [dcmtk("storescp"), *tls("server"), "-od", received, pacs_port]
    with Triton(idle_repository(tmp_path / "breast", name="breast"), tmp_path) as breast:
        settings = {
            "dicom": {"port": port, "tls": {**trust, **pem["server"]}},
            "pacs": {"main": {"dicom": f"PACS@localhost:{pacs_port}", "dicom_tls": {**trust, **pem["client"]}}},
            "models": {"skin": {"servers": idle_server.address}, "breast": {"servers": breast.address}},
            "rules": [{"model": "breast", "specimen": "*BREAST*"}, {"model": "skin"}],
            "intake": {"tries": 2},
        }
        files = level(tmp_path, "1.2.40", SpecimenDescriptionSequence=[specimen(description="Left breast")])
        with Gateway(tmp_path, settings) as gateway, socket.create_connection(("127.0.0.1", port)):  # A silent peer.
            with Service([*scp, "-xf", tmp_path / "profile", "Narrow"], pacs_port, tmp_path / "scp.log"):
                assert storescu(port, files, "-xy").returncode
                assert storescu(port, files, "-xy", *tls("foreign-client")[:3], "+cf", trust["ca"]).returncode
                assert storescu(port, files, "-xy", *tls("client")).returncode == 0
                job = gateway.finished("1.2.40")
            assert (job.state, job.outcome.model_name) == ("set_aside", "breast")
            assert "refused Segmentation Storage" in job.problem
            assert (len(list(received.iterdir())), len(gateway.held())) == (2, 1)
            assert metric(gateway.metrics_port, "siteblind_queue_jobs", state="set_aside") == 1
            with Service(scp, pacs_port, tmp_path / "scp.log"):
                run("jobs", "retry", "1.2.40", "--state", gateway.state)
                assert gateway.finished("1.2.40", 2).state == "delivered"
            assert len(list(received.iterdir())) == 3
            assert metric(gateway.metrics_port, "siteblind_queue_jobs", state="set_aside") == 0


PROFILE = r"""
[[TransferSyntaxes]]
[Plain]
TransferSyntax1 = LittleEndianImplicit
[[PresentationContexts]]
[Narrow]
PresentationContext1 = Comprehensive3DSRStorage\Plain
PresentationContext2 = SecondaryCaptureImageStorage\Plain
[[Profiles]]
[Narrow]
PresentationContexts = Narrow
"""


def test_an_instance_that_would_fill_the_disk_is_refused_and_leaves_room_at_once(orthanc, idle_server, tmp_path):
    (large,) = write_dicom(tmp_path, np.zeros((8192, 8192, 3), np.uint8), series="1.2.50")
    (old := tmp_path / "state/results/old.h5").parent.mkdir(parents=True)
    old.touch()
    options = ["--dicom-port", (port := free_port()), "--send-to", orthanc.peer, "--server", idle_server.address]
    gateway = Gateway(tmp_path, {"retention": {"results_days": 0}}, *options)
    gateway.command[:1] = [sys.executable, "-c", ON_A_SMALL_DISK]
    with gateway:
        wait_until(lambda: not old.exists())
        assert "Refused: OutOfResources" in storescu(port, [large]).stderr
        assert (list(gateway.state.glob("incoming/*/*")), gateway.held()) == ([], [])
        assert storescu(port, level(tmp_path, "1.2.51"), "-xy").returncode == 0
        assert gateway.finished("1.2.51").state == "delivered"
        (gateway.state / "filler").write_bytes(bytes(50_000_000))
        assert "Refused: OutOfResources" in storescu(port, level(tmp_path, "1.2.52"), "-xy").stderr
        assert gateway.get("/readyz").json()["disk"] is False


ON_A_SMALL_DISK = """
import contextlib, os
from siteblind.cli.app import main
from siteblind.gateway.jobs.state import State

def free_bytes(state):
    used = 0
    for file in state.folder.rglob("*"):
        with contextlib.suppress(OSError):
            used += file.stat().st_size
    if used > 60_000_000:
        os._exit(3)
    return max(0, 50_000_000 - used)

State.free_bytes = free_bytes
main()
"""
