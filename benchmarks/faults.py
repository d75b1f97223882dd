"""The fault run at full length, on the starter model."""

import tempfile
from collections import Counter
from pathlib import Path

from siteblind_training import cached_repository
from tests.support.dicom import content, current
from tests.support.fault_run import fault_run

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        reports, faults = fault_run(Path(folder), cached_repository(), 100, engine="auto", pause_s=3)
    outcomes = Counter(
        (len(own), *((content(each)["Outcome"], each.PatientID) for each in current(own))) for own in reports.values()
    )
    print(
        f"Stopped or killed: {dict(faults)}\nSlides by their count of reports, and the current ones: {dict(outcomes)}"
    )
