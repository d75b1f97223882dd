"""Real servers on loopback, which a test can kill and start again."""

import io
import json
import os
import pwd
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pydicom
import requests
from prometheus_client.parser import text_string_to_metric_families

from siteblind.gateway.jobs.queue import JobQueue
from siteblind.gateway.jobs.state import State
from tests.support.programs import PROGRAM, free_port, need, wait_until

LOGIN = ("gateway", "pass:word")
DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
HTTP = requests.Session()
HTTP.trust_env = False


class Service:
    """Runs for the length of a `with` block. It counts as started once `port` is open."""

    def __init__(self, command, port, log, **options):
        self.command, self.port, self.log, self.options = list(map(str, command)), port, log, options
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def launch(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self.options)

    def start(self):
        self.launch()
        wait_until(lambda: self.process.poll() is not None or self.is_ready())
        assert self.process.poll() is None, self.log.read_text()

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait(60)


def triton_under(process):
    family = psutil.Process(process.pid).children(recursive=True)
    return next(member for member in family if member.name() == "tritonserver")


class Triton(Service):
    def __init__(self, repository, folder, *options, engine="onnxruntime-cpu", port=None):
        port, self.metrics_port = port or free_port(), free_port()
        ports = ["--grpc-port", port, "--metrics-port", self.metrics_port]
        super().__init__(
            [PROGRAM, "serve", repository, "--engine", engine, *ports, *options], port, folder / f"{port}.log"
        )
        self.address = f"127.0.0.1:{port}"

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.metrics_port)):
            return True
        return False

    def server(self):
        return triton_under(self.process)

    def kill(self, how=signal.SIGKILL):
        """A kill hits Triton itself, which then has no chance to finish its requests."""
        if how == signal.SIGKILL:
            with suppress(StopIteration, psutil.Error):
                self.server().kill()
        super().kill(signal.SIGTERM)

    def tiles(self):
        return metric(self.metrics_port, "nv_inference_count", model="siteblind")


class Orthanc(Service):
    def __init__(self, folder, title="PACS", gateway_port=None, **settings):
        program = shutil.which("Orthanc", path=f"{os.environ['PATH']}:/usr/sbin")
        need(program and DICOMWEB_PLUGIN.exists(), "orthanc and orthanc-dicomweb")
        port, self.dicom_port, self.gateway_port = free_port(), free_port(), gateway_port or free_port()
        config = {
            **dict.fromkeys(["StorageDirectory", "IndexDirectory"], str(folder / "orthanc")),
            "HttpPort": port,
            "DicomPort": self.dicom_port,
            "DicomAet": title,
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": True,
            "RegisteredUsers": dict([LOGIN]),
            "DicomAlwaysAllowStore": False,
            "DicomAlwaysAllowEcho": False,
            "DicomCheckModalityHost": True,
            "DicomModalities": {"gateway": ["SITEBLIND", "127.0.0.1", self.gateway_port]},
            "Plugins": [str(DICOMWEB_PLUGIN)],
            **settings,
        }
        (folder / "orthanc.json").write_text(json.dumps(config))
        super().__init__([program, "--verbose", folder / "orthanc.json"], port, folder / "orthanc.log")
        self.url, self.peer = f"http://127.0.0.1:{port}", f"{title}@127.0.0.1:{self.dicom_port}"

    def call(self, method, path, **options):
        reply = HTTP.request(method, self.url + path, auth=LOGIN, timeout=60, **options)
        reply.raise_for_status()
        return reply

    def put(self, files):
        """Returns Orthanc's id of the series."""
        return [self.call("POST", "/instances", data=file.read_bytes()).json() for file in files][-1]["ParentSeries"]

    def forward(self, series):
        self.call("POST", "/modalities/gateway/store", json=[series])

    def find(self, series, modality):
        """The objects of that modality in the study of a generated series."""
        query = {"Level": "Instance", "Query": {"StudyInstanceUID": f"{series}.2", "Modality": modality}}
        found = self.call("POST", "/tools/find", json=query).json()
        return [pydicom.dcmread(io.BytesIO(self.call("GET", f"/instances/{each}/file").content)) for each in found]

    def web_settings(self, **more):
        return {"url": f"{self.url}/dicom-web", "username": LOGIN[0], "password_env": "PACS_PASSWORD", **more}


class Gateway(Service):
    def __init__(self, folder, settings, *options, **environment):
        self.metrics_port, self.state = free_port(), folder / "state"
        settings = {"state": "state", **settings, "monitoring": {"port": self.metrics_port}}
        settings["intake"] = {"quiet_s": 0.2, "min_free_gb": 0, **settings.get("intake", {})}
        self.config = folder / f"gateway-{self.metrics_port}.toml"
        self.config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
        self.environment = {**os.environ, "PACS_PASSWORD": LOGIN[1], **environment}
        command = [PROGRAM, "gateway", "--config", self.config, *options]
        super().__init__(command, self.metrics_port, self.config.with_suffix(".log"), env=self.environment)

    def attempts(self, job):
        with closing(sqlite3.connect(self.state / "jobs.sqlite")) as database:
            query = "SELECT recovery_attempts FROM workflow_status WHERE workflow_uuid = ?"
            return database.execute(query, [job]).fetchone()[0]

    def jobs(self, series):
        state = State(self.state)
        state.database_url = self.environment.get("SITEBLIND_DATABASE_URL", state.database_url)
        with closing(JobQueue(state)) as jobs:
            return jobs.history(series)

    def finished(self, series, count=1):
        """Waits for that many jobs of the series, and returns the last."""
        wait_until(lambda: sum(job.is_finished for job in self.jobs(series)) >= count, 60, 0.2)
        return self.jobs(series)[count - 1]

    def held(self, series=""):
        return list((self.state / "inbox").glob(f"{series}_*" if series else "*"))

    def get(self, path):
        return HTTP.get(f"http://127.0.0.1:{self.metrics_port}{path}", timeout=30)


@contextmanager
def postgresql():
    """Yields its URL. It refuses to run as root."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    need(programs, "postgresql")
    owner, port = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else os.geteuid(), free_port()
    with tempfile.TemporaryDirectory() as name:
        os.chown(folder := Path(name), owner, -1)
        options = {"user": owner, "cwd": folder}
        subprocess.run(
            [programs / "initdb", "-D", "data", "-U", "jobs", "-N"], check=True, capture_output=True, **options
        )
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder]
        with Service(command, port, folder / "log", **options) as server:
            wait_until(lambda: "ready to accept" in server.log.read_text())
            try:
                yield f"postgresql://jobs@127.0.0.1:{port}/siteblind"
            finally:
                server.kill(signal.SIGQUIT)


def storescu(port, files, *options, sender="PACS"):

    command = [dcmtk("storescu"), "-v", "-R", "-aet", sender, "-aec", "SITEBLIND", *options, "127.0.0.1", port, *files]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def dcmtk(name):
    """pynetdicom installs programs of the same names."""
    found = shutil.which(name, path="/usr/bin:/usr/local/bin")
    need(found, "dcmtk")
    return found


def metric(port, name, **labels):
    page = HTTP.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    named = (name, f"{name}_total")
    return sum(each.value for each in samples if each.name in named and labels.items() <= each.labels.items())


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value, default=str)
