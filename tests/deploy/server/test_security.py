"""TLS between client and Triton, and what a server keeps closed."""

import socket
from contextlib import suppress

import psutil
import pytest
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from siteblind import Scorer, ServerError, SiteblindError, Tls
from siteblind.triton.server_pool import host_and_port
from siteblind_deploy.server import launch
from tests.support.idle_model import idle_triton
from tests.support.programs import run
from tests.support.services import Triton


def test_tls_checks_the_servers_name_and_authority(idle, slide, certificates):
    own = Tls(cert=certificates / "server.pem", key=certificates / "server.key")
    with idle_triton(idle, tls=own) as triton:
        named = triton.address.replace("127.0.0.1", "localhost")
        with Scorer(named, tls=Tls(certificates / "ca.pem")) as scorer:
            assert scorer.score(slide).record.tiles == 6
        for address, authority in ((named, "foreign-ca.pem"), (triton.address, "ca.pem")):
            with pytest.raises(ServerError, match="TLS with"):
                Scorer(address, tls=Tls(certificates / authority), wait_s=5)
        with pytest.raises(ServerError, match="TLS options"):
            Scorer(named, wait_s=0)


def test_mutual_tls_lets_in_only_the_authoritys_clients(idle, slide, certificates, tmp_path):
    def identity(name):
        return ["--tls-cert", certificates / f"{name}.pem", "--tls-key", certificates / f"{name}.key"]

    with Triton(idle, tmp_path, *identity("server"), "--tls-client-ca", certificates / "ca.pem") as triton:
        score = [
            "score",
            slide,
            "--server",
            f"localhost:{triton.port}",
            "--tls-ca",
            certificates / "ca.pem",
        ]
        for stranger in ([], identity("foreign-client")):
            assert (
                "asks for a TLS client certificate"
                in run(*score, *stranger, "--out", tmp_path / "out", check=False).stderr
            )
        assert triton.tiles() == 0
        run(*score, *identity("client"), "--out", tmp_path / "out")
        assert triton.tiles() == 6


def test_a_key_that_does_not_fit_is_refused_before_triton_starts(idle, certificates):
    with pytest.raises(SiteblindError, match="Cannot load"):
        idle_triton(idle, tls=Tls(cert=certificates / "server.pem", key=certificates / "client.key")).__enter__()


@pytest.mark.parametrize(
    "command", [["serve"], ["gateway", "--state", "state", "--dicom-port", 11112, "--send-to", "PACS@127.0.0.1:1"]]
)
def test_listening_beyond_loopback_in_plain_text_takes_an_option(command, tmp_path):
    assert "--insecure" in run(*command, "--host", "0.0.0.0", check=False, cwd=tmp_path).stderr


def test_a_server_on_the_network_closes_model_control_and_shared_memory(idle, slide, monkeypatch):
    monkeypatch.setattr(launch, "is_loopback", lambda host: False)
    with idle_triton(idle) as triton, Scorer(triton.address) as scorer:
        client = InferenceServerClient(triton.address)
        for call in (
            lambda: client.load_model("backbone"),
            lambda: client.unload_model("backbone"),
            client.get_model_repository_index,
            client.get_log_settings,
            client.get_trace_settings,
            client.get_system_shared_memory_status,
            client.get_cuda_shared_memory_status,
            lambda: client.register_system_shared_memory("region", "/region", 64),
        ):
            with pytest.raises(InferenceServerException, match="restricted"):
                call()
        assert scorer.score(slide).record.tiles == 6


def test_nothing_in_the_process_list_opens_the_closed_endpoints(idle_server):
    (triton,) = psutil.Process(idle_server.process.pid).children()
    (option,) = (each for each in triton.cmdline() if "restricted" in each)
    name, value = option.rpartition(":")[2].split("=")
    # gRPC's own client would refuse the header, so the request is written as HTTP/2 frames.
    path = "/inference.GRPCInferenceService/RepositoryIndex"
    headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "a", "te": "trailers"}

    def frame(kind, flags, stream, body):
        return len(body).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + body

    def answer(more):
        fields = {**headers, "content-type": "application/grpc", **more}.items()
        block = b"".join(b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in field) for field in fields)
        with socket.create_connection(host_and_port(idle_server.address), 1) as connection, suppress(TimeoutError):
            frames = frame(4, 0, 0, b"") + frame(1, 4, 1, block) + frame(0, 1, 1, bytes(5))
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frames)
            yield from iter(lambda: connection.recv(4096), b"")

    assert b"restricted" in b"".join(answer({}))
    for spelling in (name, name.lower()):
        assert b"backbone" not in b"".join(answer({f"triton-grpc-protocol-{spelling}": value}))
