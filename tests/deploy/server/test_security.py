"""TLS between client and Triton, and what a server keeps closed."""

import pytest
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from siteblind import Scorer, ServerError, SiteblindError, Tls
from siteblind_deploy.server import triton as server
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
            "--wait",
            0,
        ]
        for stranger in ([], identity("foreign-client")):
            assert "TLS" in run(*score, *stranger, "--out", tmp_path / "out", check=False).stderr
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
    monkeypatch.setattr(server, "is_loopback", lambda host: False)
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
