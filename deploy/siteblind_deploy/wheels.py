"""Takes files out of a published wheel, without installing that package or its dependencies."""

import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from siteblind._util.files import file_sha256
from siteblind.errors import SiteblindError
from siteblind_deploy.supervisor import last_line


@contextmanager
def downloaded_wheel(requirement: str, sha256: Collection[str], remedy: str) -> Iterator[ZipFile]:
    """Open the wheel if it has one of these hashes. pip fetches it, so that the user's mirror and proxy apply."""
    options = ["--quiet", "--disable-pip-version-check", "--no-input", "--no-deps", "--only-binary=:all:"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "pip", "download", *options, "--ignore-requires-python", requirement]
        pip = subprocess.run([*command, "--dest", folder], capture_output=True, text=True, errors="replace")
        if pip.returncode:
            raise SiteblindError(f"Cannot download {requirement} ({last_line(pip.stderr)}); {remedy}.")
        if file_sha256(path := next(Path(folder).glob("*.whl"))) not in sha256:
            raise SiteblindError(f"The download of {requirement} has the wrong hash; check your package index.")
        with ZipFile(path) as wheel:
            yield wheel
