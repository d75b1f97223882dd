"""Slides go through a gateway that is killed at random, while Triton and Orthanc stop and start."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress

import requests

from tests.support.dicom import PATIENT, corrected, write_dicom
from tests.support.programs import wait_until
from tests.support.services import Gateway, Orthanc, Triton, storescu
from tests.support.slides import tissue

ROUTES = ("C-STORE", "DICOMweb", "C-MOVE")


def fault_run(folder, repository, count, seed=0, engine="onnxruntime-cpu", pause_s=2.0):
    """The slides take the routes in turn, and every fourth first comes under the wrong patient.

    Returns the reports of each, and the faults caused.
    """
    dice, faults, names = random.Random(seed), Counter(), [f"1.2.{100 + number}" for number in range(count)]
    route, wrong = {series: ROUTES[number % 3] for number, series in enumerate(names)}, set(names[::4])
    files = {
        series: write_dicom(folder / series, tissue(4, 3, seed=number), "jpeg", series=series, parts=2)
        for number, series in enumerate(names)
    }
    with ExitStack() as stack:
        (folder / "old").mkdir()
        web = stack.enter_context(Orthanc(folder))
        old = stack.enter_context(Orthanc(folder / "old", "OLD", web.gateway_port))
        archive = {series: old if route[series] == "C-MOVE" else web for series in names}
        triton = stack.enter_context(Triton(repository, folder, engine=engine))
        pacs = {
            "pushing": {"dicom": web.peer},
            "polled": web.web_settings(poll_s=0.5),
            "moved": {"dicom": old.peer, "poll_s": 0.5},
        }
        settings = {"pacs": pacs, "dicom": {"port": web.gateway_port}, "intake": {"crashes": 100}}
        gateway = stack.enter_context(Gateway(folder, settings, "--server", triton.address))
        unsent, victims, stored = (
            {series: "WRONG" if series in wrong else PATIENT["PatientID"] for series in names},
            [],
            {},
        )
        mistaken = set()

        def is_taken(series, patient):
            """As a sender would, it tries again until it is acknowledged."""
            own = corrected(files[series], PatientID=patient)
            if route[series] == "C-STORE":
                return storescu(web.gateway_port, own, "-xy").returncode == 0
            with suppress(requests.RequestException):
                if series in stored:
                    archive[series].call("DELETE", f"/series/{stored.pop(series)}")
                stored[series] = archive[series].put(own)
            return series in stored

        def send_some():
            """A mistake is corrected once the gateway has reported on it."""
            for series in [each for each in mistaken if any(job.is_finished for job in gateway.jobs(each))]:
                mistaken.remove(series)
                unsent[series] = PATIENT["PatientID"]
            for series in list(unsent)[:4]:
                if is_taken(series, unsent[series]) and unsent.pop(series) == "WRONG":
                    mistaken.add(series)

        def is_done():
            send_some()
            return all(len(jobs := gateway.jobs(each)) > (each in wrong) and jobs[-1].is_finished for each in names)

        while not is_done() and faults.total() < count:
            time.sleep(dice.uniform(0, pause_s))
            victims = victims or dice.sample([gateway, gateway, triton, web, old], 5)
            victim = victims.pop()
            victim.kill(signal.SIGTERM if isinstance(victim, Orthanc) else signal.SIGKILL)
            faults[type(victim).__name__] += 1
            time.sleep(dice.uniform(0, pause_s))
            victim.start()
        wait_until(is_done, 60 + 3 * count, 1)
        wait_until(lambda: not gateway.held())
        assert {job.state for series in names for job in gateway.jobs(series)} == {"delivered"}
        return {series: archive[series].find(series, "SR") for series in names}, faults
