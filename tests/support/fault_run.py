"""Slides go through a gateway that is killed at random, while Triton and Orthanc stop and start."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress

import requests

from tests.support.dicom import write_dicom
from tests.support.programs import wait_until
from tests.support.services import Gateway, Orthanc, Triton, storescu
from tests.support.slides import tissue


def fault_run(folder, repository, count, seed=0, engine="onnxruntime-cpu", pause_s=2.0):
    """Half the slides come by C-STORE and half are polled. Returns the reports of each, and the faults caused."""
    dice, faults = random.Random(seed), Counter()
    slides = {f"1.2.{number}": tissue(4, 3, seed=number) for number in range(100, 100 + count)}
    files = {
        series: write_dicom(folder / series, pixels, "jpeg", series=series, parts=2)
        for series, pixels in slides.items()
    }
    with ExitStack() as stack:
        orthanc = stack.enter_context(Orthanc(folder))
        triton = stack.enter_context(Triton(repository, folder, engine=engine))
        pacs = {"pushing": {"dicom": orthanc.peer}, "polled": orthanc.web_settings(poll_s=0.5)}
        settings = {"pacs": pacs, "dicom": {"port": orthanc.gateway_port}}
        gateway = stack.enter_context(Gateway(folder, settings, "--server", triton.address))
        unsent, victims = list(files), []

        def is_taken(series):
            """As a sender would, it tries again until it is acknowledged."""
            with suppress(requests.RequestException):
                if int(series.rpartition(".")[2]) % 2:
                    return orthanc.put(files[series])
                return storescu(orthanc.gateway_port, files[series], "-xy").returncode == 0

        def is_done():
            return not unsent and all((jobs := gateway.jobs(series)) and jobs[-1].is_finished for series in files)

        while not is_done() and faults.total() < count:
            unsent[:4] = [series for series in unsent[:4] if not is_taken(series)]
            time.sleep(dice.uniform(0, pause_s))
            victims = victims or dice.sample([gateway, gateway, triton, orthanc], 4)
            victim = victims.pop()
            victim.kill(signal.SIGTERM if victim is orthanc else signal.SIGKILL)
            faults[type(victim).__name__] += 1
            time.sleep(dice.uniform(0, pause_s))
            victim.start()
        assert all(map(is_taken, unsent))
        unsent.clear()
        wait_until(is_done, 60 + 3 * count, 1)
        wait_until(lambda: not gateway.held())
        assert {job.state for series in files for job in gateway.jobs(series)} == {"delivered"}
        return {series: orthanc.find(series, "SR") for series in files}, faults
