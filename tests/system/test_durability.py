"""The gateway loses nothing and doubles nothing."""

import re
import signal

from tests.support.dicom import PATIENT, content, current, errors_in, write_dicom
from tests.support.fault_run import fault_run
from tests.support.programs import free_port, run, wait_until
from tests.support.services import Gateway, Orthanc, Triton, postgresql, storescu
from tests.support.slides import tissue


def test_a_short_fault_run_ends_with_one_current_report_for_each_slide(idle, tmp_path):
    reports, faults = fault_run(tmp_path, idle, 9, pause_s=0.7)
    said = [[(each.PatientID, content(each)["Tiles scored"]) for each in current(own)] for own in reports.values()]
    assert said == [[(PATIENT["PatientID"], 12)]] * 9
    assert faults["Gateway"] >= 1
    assert faults.total() >= 2


def test_a_slide_is_set_aside_after_repeated_crashes_and_can_be_retried(idle, tmp_path):
    """Triton is held still, so that each kill finds the gateway at the same slide."""
    with Orthanc(tmp_path) as orthanc, Triton(idle, tmp_path) as triton:
        options = ["--dicom-port", orthanc.gateway_port, "--send-to", orthanc.peer, "--server", triton.address]
        with Gateway(tmp_path, {"intake": {"crashes": 2}}, *options) as gateway:
            wait_until(lambda: gateway.get("/readyz").ok)
            (server := triton.server()).suspend()
            storescu(orthanc.gateway_port, write_dicom(tmp_path, tissue(2, 1), series="1.2.60"))
            for crash in range(2):
                wait_until(lambda: [job.state for job in gateway.jobs("1.2.60")] == ["scoring"])
                if crash:  # Not the state that the last process left.
                    wait_until(lambda: gateway.attempts("1.2.60-1") == 2)
                gateway.kill()
                gateway.start()
            assert "stopped again and again" in gateway.finished("1.2.60").problem
            wait_until(lambda: orthanc.find("1.2.60", "SR"))
            (notice,) = orthanc.find("1.2.60", "SR")
            notice.save_as(tmp_path / "notice.dcm")
            assert (content(notice)["Outcome"], errors_in(tmp_path / "notice.dcm")) == ("Set aside without a score", [])
            server.resume()
            assert len(gateway.held()) == 1
            orthanc.kill(signal.SIGTERM)
            run("jobs", "retry", "1.2.60", "--state", gateway.state)
            wait_until(lambda: "Cannot reach PACS" in (gateway.jobs("1.2.60")[-1].problem or ""), 30)
            orthanc.start()
            assert gateway.finished("1.2.60", 2).outcome.status == "scored"
            assert [content(each)["Outcome"] for each in current(orthanc.find("1.2.60", "SR"))] == ["Scored"]


def test_workers_share_postgresql_and_take_over_a_lost_ones_job(idle_server, tmp_path):
    series = [f"1.2.{number}" for number in range(70, 82)]
    with postgresql() as url, Orthanc(tmp_path) as orthanc:

        def worker(name, server=idle_server.address):
            options = ["--dicom-port", (port := free_port()), "--send-to", orthanc.peer, "--server", server]
            gateway = Gateway(tmp_path, {}, *options, SITEBLIND_DATABASE_URL=url, SITEBLIND_WORKER=name)
            gateway.send = lambda uid: storescu(port, write_dicom(tmp_path, tissue(2, 1), series=uid))
            return gateway

        with worker("one") as one, worker("other") as other:
            for number, uid in enumerate(series):
                (one, other)[number % 2].send(uid)
            assert [one.finished(uid).outcome.status for uid in series] == ["scored"] * 12
            assert [(len(one.jobs(uid)), len(orthanc.find(uid, "SR"))) for uid in series] == [(1, 1)] * 12
            logged = re.findall(r"Job (\S+): scored", one.log.read_text() + other.log.read_text())
            assert sorted(logged) == [f"{uid}-1" for uid in series]  # Each was scored by one worker only.
            other.kill()
            orthanc.kill(signal.SIGTERM)
            one.send("1.2.90")
            wait_until(lambda: any("Cannot reach PACS" in (job.problem or "") for job in one.jobs("1.2.90")), 30)
            one.kill()
            orthanc.start()
            other.start()
            retry = ["jobs", "retry", "1.2.90", "--state", one.state]
            assert "--lost" in run(*retry, env=one.environment, check=False).stderr
            run(*retry, "--lost", env=one.environment)
            assert (other.finished("1.2.90").worker, len(orthanc.find("1.2.90", "SR"))) == ("other", 1)
    assert "set SITEBLIND_DATABASE_URL" in run("jobs", "--state", one.state, check=False).stderr
    assert not (one.state / "jobs.sqlite").exists()
