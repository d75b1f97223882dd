"""Several servers, and servers that start, stop, hang, overflow or change."""

import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
from tritonclient import grpc
from tritonclient.utils import InferenceServerException

from siteblind import Scorer, ServerError, SlideError, metrics
from siteblind.gateway.jobs.model_client import ModelClient
from siteblind.triton import contract, endpoint, server_pool, version
from siteblind.triton.connection import Connection
from siteblind.triton.repository import read_config, write_config
from siteblind_deploy import local_triton
from tests.support.faults import engine_faults
from tests.support.idle_model import idle_repository, idle_triton
from tests.support.programs import free_port, wait_until
from tests.support.services import Triton
from tests.support.slides import tiled, tissue, write_svs


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(version, "BATCH_SIZE", 4)


@pytest.fixture(scope="module")
def expected(idle_server, long_slide):
    with Scorer(idle_server.address) as scorer:
        return scorer.score(long_slide)


def once(action, after=100):
    """A progress callback that acts in the middle of the slide."""
    actions = [action]
    return lambda done, total: actions.pop()() if done >= after and actions else None


def assert_same(result, expected):
    assert result.record.probabilities == pytest.approx(expected.record.probabilities, abs=1e-6)
    assert np.array_equal(result.tiles.coords, expected.tiles.coords)
    np.testing.assert_allclose(result.tiles.embeddings, expected.tiles.embeddings, atol=1e-4)


def test_batches_are_spread_and_a_killed_server_changes_nothing(idle, long_slide, expected, tmp_path):
    with Triton(idle, tmp_path) as one, Triton(idle, tmp_path) as other, Scorer([one.address, other.address]) as scorer:
        scorer.score(long_slide)
        assert one.tiles() + other.tiles() == 400
        assert min(one.tiles(), other.tiles()) > 0
        assert_same(scorer.score(long_slide, progress=once(one.kill)), expected)
        assert one.process.poll() is not None


def test_serve_ends_with_its_triton_so_that_it_can_be_restarted(idle, long_slide, expected, tmp_path):
    with Triton(idle, tmp_path) as triton, Scorer(triton.address) as scorer, ThreadPoolExecutor() as pool:
        scoring = pool.submit(scorer.score, long_slide, progress=once(triton.server().kill))
        assert triton.process.wait(60) == 1
        triton.start()
        assert_same(scoring.result(), expected)
    assert "Triton stopped unexpectedly" in triton.log.read_text()


@pytest.fixture
def deadly_slide(tmp_path):
    """Servers that the test starts die at a tile in the middle of this slide."""
    slide = write_svs(tmp_path / "deadly.svs", np.ascontiguousarray(tissue(8, 8)[::-1]))
    with engine_faults({"die": list(tiled(slide)[1].values())[30]}):
        yield slide


def test_a_batch_that_kills_two_servers_fails_its_own_slide_and_spares_the_third(
    idle, deadly_slide, long_slide, expected, tmp_path
):
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        servers = [stack.enter_context(Triton(idle, tmp_path)) for _ in range(3)]
        scorer, failures = stack.enter_context(Scorer([each.address for each in servers])), []
        wait_until(lambda: len(scorer.runner.connection._sessions()) == 3)
        meanwhile = once(lambda: failures.append(pool.submit(scorer.score, deadly_slide)), after=1)
        while not (failures and failures[0].done()):
            assert_same(scorer.score(long_slide, progress=meanwhile), expected)
        with pytest.raises(SlideError, match="died twice"):
            failures[0].result()
        wait_until(lambda: sum(each.process.poll() is not None for each in servers) == 2)
        assert_same(scorer.score(long_slide), expected)


def test_a_batch_that_kills_a_programs_own_server_twice_fails_only_its_slide(idle, deadly_slide, long_slide, expected):
    with idle_triton(idle) as triton, Scorer(triton.address) as scorer, ThreadPoolExecutor() as pool:
        sound, deadly = (pool.submit(scorer.score, each) for each in (long_slide, deadly_slide))
        with pytest.raises(SlideError, match="died twice"):
            deadly.result()
        assert_same(sound.result(), expected)


def test_a_network_that_keeps_cutting_one_server_off_is_no_death(idle_server, monkeypatch):
    infer, cuts = grpc.InferenceServerClient.infer, iter(range(4))

    def cut_off(*arguments, **options):
        if next(cuts, None) is not None:
            raise InferenceServerException("Socket closed", "StatusCode.UNAVAILABLE")
        return infer(*arguments, **options)

    monkeypatch.setattr(grpc.InferenceServerClient, "infer", cut_off)
    with Scorer(idle_server.address) as scorer:
        assert len(scorer.embed_tiles(np.zeros((1, 224, 224, 3), np.uint8))) == 1
    assert next(cuts, None) is None


def test_a_server_that_hangs_is_left(idle, idle_server, long_slide, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(endpoint, "METADATA_TIMEOUT_S", 1)
    monkeypatch.setattr(endpoint, "CHECK_S", 0.2)
    with Triton(idle, tmp_path) as one, Scorer([one.address, idle_server.address]) as scorer:
        assert_same(scorer.score(long_slide, progress=once(one.server().suspend)), expected)


def test_a_server_that_starts_late_and_restarts_is_waited_for(idle, long_slide, expected, tmp_path):
    triton = Triton(idle, tmp_path)
    triton.launch()

    def restart():
        triton.kill()
        triton.launch()

    try:
        with Scorer(triton.address) as scorer:
            assert_same(scorer.score(long_slide, progress=once(restart)), expected)
    finally:
        triton.kill()


def test_a_server_that_is_ready_but_fails_is_passed_over(idle, idle_server, long_slide, expected, monkeypatch):
    infer = endpoint.Endpoint.infer

    def failing_fast(self, *arguments):
        if self.address != idle_server.address:
            raise ServerError("The GPU fell off the bus.")
        return infer(self, *arguments)

    monkeypatch.setattr(endpoint.Endpoint, "infer", failing_fast)
    with idle_triton(idle) as sick, Scorer([idle_server.address, sick.address]) as scorer:
        assert_same(scorer.score(long_slide), expected)
        with Scorer(sick.address) as alone, pytest.raises(ServerError, match="fell off"):
            alone.score(long_slide)


def test_a_gateways_model_recovers_from_an_outage_at_its_first_slide(idle, slide):
    model = ModelClient(Connection(f"127.0.0.1:{(port := free_port())}", wait_s=0))
    with pytest.raises(ServerError):
        model.scorer()
    with idle_triton(idle, grpc_port=port):
        wait_until(lambda: model.fault() is None, 10)
        with model.scorer() as scorer:
            assert scorer.score(slide).record.tiles == 6


def test_the_wait_is_bounded(idle, slide):
    with idle_triton(idle) as triton:
        scorer = Scorer(triton.address, wait_s=0.5)
    with scorer, pytest.raises(ServerError, match="Cannot reach"):
        scorer.score(slide)


def test_a_version_rolls_out_and_back_with_no_failed_or_mixed_slide(idle, long_slide, tmp_path):
    """Each server is replaced in the middle of a slide, at its address, and with no pause to notice it in."""
    versions = {"ocelot-starter": idle, "second": idle_repository(tmp_path / "second", name="second")}

    def score_while_replacing(server, name, how):
        def replace():
            server.kill(how)
            server.command[2] = str(versions[name])
            server.start()

        counts, act = [], once(replace)
        record = scorer.score(long_slide, progress=lambda done, total: (counts.append(done), act(done, total))).record
        return record.model.name, record.tiles, counts.count(0)

    with Triton(idle, tmp_path) as one, Triton(idle, tmp_path) as other, Scorer([one.address, other.address]) as scorer:
        assert score_while_replacing(one, "second", signal.SIGTERM) == ("ocelot-starter", 400, 1)
        assert score_while_replacing(other, "second", signal.SIGKILL) == ("second", 400, 2)
        assert score_while_replacing(one, "ocelot-starter", signal.SIGKILL) == ("second", 400, 1)
        assert score_while_replacing(other, "ocelot-starter", signal.SIGKILL) == ("ocelot-starter", 400, 2)


def test_a_request_for_an_earlier_start_is_refused_and_another_kind_of_model_is_not_followed(
    idle, slide, tmp_path, monkeypatch
):
    monkeypatch.setattr(endpoint, "CHECK_S", 600)  # So that only the server can tell.
    port = free_port()
    with idle_triton(idle, grpc_port=port) as first:
        scorer = Scorer(first.address, wait_s=1)
    with scorer, idle_triton(idle_repository(tmp_path, classes=["a", "b"]), grpc_port=port):
        monkeypatch.setattr("siteblind.triton.shared_memory.SharedSlots.fill", lambda *_: None)
        with pytest.raises(ServerError, match="another kind of model"):
            scorer.score(slide)


def test_a_dns_name_is_followed_as_its_servers_come_and_go(idle, long_slide, expected, monkeypatch):
    port, listed, resolve = free_port(), ["127.0.0.2"], socket.getaddrinfo

    def dns(host, *rest, **options):
        return [entry for ip in (listed if host == "pool.test" else [host]) for entry in resolve(ip, *rest, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", dns)
    monkeypatch.setattr(server_pool, "RESOLVE_S", 0.1)
    with idle_triton(idle, host="127.0.0.3", grpc_port=port):
        with idle_triton(idle, host="127.0.0.2", grpc_port=port):
            scorer = Scorer(f"pool.test:{port}")
        listed[:] = ["127.0.0.3"]
        with scorer:
            assert_same(scorer.score(long_slide), expected)


def test_a_full_queue_delays_tiles_and_neither_loses_nor_doubles_one(long_slide, expected, tmp_path):
    config = read_config(idle_repository(tmp_path / "tight"), contract.BACKBONE)
    config.dynamic_batching.default_queue_policy.max_queue_size = 1
    config.dynamic_batching.max_queue_delay_microseconds = 20_000
    write_config(tmp_path / "tight", config)
    retries = metrics.RETRIES.labels("triton")._value
    before = retries.get()
    with Triton(tmp_path / "tight", tmp_path) as triton, Scorer(triton.address) as scorer:
        assert_same(scorer.score(long_slide), expected)
        assert triton.tiles() == 400
    assert retries.get() > before


def test_pacs_work_goes_ahead_of_a_cohort(starter_repository, tmp_path, monkeypatch):
    """With batches of one request, so that the queue is served in its order."""
    monkeypatch.setattr("siteblind.triton.connection.BATCHES_IN_FLIGHT", 30)
    repository, order = shutil.copytree(starter_repository, tmp_path / "models", symlinks=True), []
    for model in (contract.BACKBONE, contract.ENSEMBLE):
        config = read_config(repository, model)
        config.max_batch_size = 2
        write_config(repository, config)

    def send(connection, count):
        for _ in connection.stream(contract.ENSEMBLE, [np.zeros((2, 224, 224, 3), np.uint8)] * count, ["distance"]):
            order.append(connection)

    with (
        local_triton(repository, engine="onnxruntime-cpu") as triton,
        closing(Connection(triton.address)) as cohort,
        closing(Connection(triton.address, urgent=True)) as pacs,
        ThreadPoolExecutor() as pool,
    ):
        pacs.version()
        pool.submit(send, cohort, 30)
        wait_until(lambda: order)
        send(pacs, 1)
    assert len(order) == 31
    assert order.index(pacs) < 20
