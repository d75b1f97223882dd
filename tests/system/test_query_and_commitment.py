"""A PACS without DICOMweb, storage commitment, a full PACS, and `gateway --check`, against real Orthanc."""

import os

import pydicom
import pytest

from siteblind.errors import PacsOutageError
from siteblind.gateway.config import Pacs
from siteblind.gateway.reports.delivery import deliver
from tests.support.dicom import corrected, current, write_dicom
from tests.support.programs import free_port, run, wait_until
from tests.support.services import LOGIN, Gateway, Orthanc
from tests.support.slides import glass, tissue


@pytest.mark.parametrize("way", ["move", "get"])
def test_a_pacs_without_dicomweb_is_polled_and_asked_for_pixels_that_are_gone(way, idle_server, tmp_path):
    with Orthanc(tmp_path) as orthanc:
        series = orthanc.put(files := write_dicom(tmp_path, tissue(3, 2), "jpeg", series="1.2.3", parts=2))
        settings = {"pacs": {"main": {"dicom": orthanc.peer, "poll_s": 0.3}}}
        settings |= {"dicom": {"port": orthanc.gateway_port}} if way == "move" else {}
        with Gateway(tmp_path, settings, "--server", idle_server.address) as gateway:
            assert gateway.finished("1.2.3").outcome.tiles == 6
            wait_until(lambda: not gateway.held())
            run("jobs", "retry", "1.2.3", "--state", gateway.state)
            assert gateway.finished("1.2.3", 2).outcome.tiles == 6
            assert len(orthanc.find("1.2.3", "SR")) == 1
            orthanc.call("DELETE", f"/series/{series}")
            wait_until(lambda: not gateway.held())
            assert "send it again" in run("jobs", "retry", "1.2.3", "--state", gateway.state, check=False).stderr
            orthanc.put(corrected(files, PatientID="RIGHT"))
            gateway.finished("1.2.3", 3)
            assert [each.PatientID for each in current(orthanc.find("1.2.3", "SR"))] == ["RIGHT"]
            assert "Traceback" not in gateway.log.read_text()


def test_a_copy_is_kept_until_the_pacs_commits_and_is_sent_again_if_it_was_lost(idle_server, tmp_path):
    """At first the gateway listens where the PACS does not look for it, so no answer arrives."""
    with Orthanc(tmp_path) as orthanc:
        orthanc.put(write_dicom(tmp_path, tissue(2, 1), "jpeg"))
        settings = {"pacs": {"main": {"dicom": orthanc.peer, "poll_s": 0.3, "retrieve": "get"}}}

        def gateway_on(port):
            return Gateway(tmp_path, settings, "--dicom-port", port, "--server", idle_server.address)

        with gateway_on(free_port()) as gateway:
            report = gateway.finished("1.2.3").outcome.objects["report"]
        copies = list((gateway.state / "uncommitted").iterdir())
        assert len(copies) == 3
        (found,) = orthanc.call("POST", "/tools/lookup", data=report).json()
        orthanc.call("DELETE", found["Path"])
        for copy in copies:
            os.utime(copy, (1, 1))
        with gateway_on(orthanc.gateway_port):
            wait_until(lambda: [each.stat().st_mtime for each in copies if report in each.name] == [0], 30)
            assert len([each for each in copies if each.exists()]) == 1
        with gateway_on(orthanc.gateway_port):
            wait_until(lambda: not any(each.exists() for each in copies), 30)
        assert [each.SOPInstanceUID for each in orthanc.find("1.2.3", "SR")] == [report]


def test_a_full_pacs_is_an_outage_by_either_route(tmp_path, monkeypatch):
    monkeypatch.setenv("PACS_PASSWORD", LOGIN[1])
    dataset = pydicom.dcmread(*write_dicom(tmp_path, glass(1024, 1024)))
    with Orthanc(tmp_path, MaximumStorageSize=1) as orthanc:
        for pacs in (Pacs(dicom=orthanc.peer), Pacs(**orthanc.web_settings())):
            with pytest.raises(PacsOutageError):
                deliver([dataset], pacs, "SITEBLIND")


def test_check_names_what_is_wrong_with_each_link_and_changes_nothing(idle_server, tmp_path):
    def check(settings, works, **environment):
        gateway = Gateway(tmp_path, settings, "--check", **environment)
        lines = run(*gateway.command[1:], env=gateway.environment, check=works).stdout.splitlines()
        assert not gateway.state.exists()
        return {line.split()[1].rstrip(":"): line for line in lines}

    with Orthanc(tmp_path) as orthanc:
        pacs = {"old": {"dicom": orthanc.peer, "poll_s": 9}, "web": orthanc.web_settings()}
        good = check({"pacs": pacs, "dicom": {"port": orthanc.gateway_port}}, True)
        assert "offers storage commitment" in good["pacs.old.dicom"]
        assert "ocelot-starter" in good["models.default"]
        pacs["gone"] = {"dicom": f"GONE@127.0.0.1:{free_port()}"}
        models = {"default": {"servers": [idle_server.address, f"127.0.0.1:{free_port()}"]}}
        settings = {"pacs": pacs, "models": models, "dicom": {"port": orthanc.port, "ae_title": "STRANGER"}}
        bad = check(settings, False, PACS_PASSWORD="wrong")
        assert orthanc.call("GET", "/instances").json() == []
    causes = {
        "dicom": "Cannot listen",
        "models.default": "Cannot reach Triton",
        "pacs.old.dicom": "STRANGER",
        "pacs.old.retrieve": "",
        "pacs.web.url": "credentials",
        "pacs.gone.dicom": "Cannot reach GONE",
    }
    assert {link for link, line in bad.items() if line.startswith("FAILED") and causes[link] in line} == set(causes), (
        bad
    )
