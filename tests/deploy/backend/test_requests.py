"""The backend inside real Triton, as NVIDIA's own client sees it."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from uuid import uuid4

import numpy as np
import psutil
import pytest
from tritonclient import grpc
from tritonclient.utils import InferenceServerException, shared_memory

from siteblind.triton import contract
from siteblind.triton.engines import REFERENCE
from siteblind.triton.repository import graph_path, read_config, write_config
from siteblind_deploy.engines.loading import load_engine
from tests.support.faults import engine_faults
from tests.support.idle_model import idle_repository, idle_triton
from tests.support.programs import free_port
from tests.support.services import metric

TILES = np.random.default_rng(0).integers(256, size=(23, 224, 224, 3), dtype=np.uint8)
GOOD, (BAD, MEETING, TLS) = TILES[:20], TILES[20:, None]
FAULTS = {"fail": BAD[0], "meet": MEETING[0], "use tls": TLS[0]}


@pytest.fixture(scope="module")
def metrics_port():
    return free_port()


@pytest.fixture(scope="module")
def server(cache, tmp_path_factory, metrics_port):
    """It waits a moment for each batch, so that requests which are sent together get merged."""
    config = read_config(repository := idle_repository(tmp_path_factory.mktemp("merging")), contract.BACKBONE)
    config.dynamic_batching.max_queue_delay_microseconds = 300_000
    write_config(repository, config)
    with engine_faults(FAULTS), idle_triton(repository, metrics_port=metrics_port) as triton:
        yield triton


@pytest.fixture(scope="module")
def direct(idle):
    engine = load_engine(REFERENCE, graph_path(idle, contract.BACKBONE))
    return lambda tiles: engine.run(tiles)["features"]


def infer(server, tiles, model="siteblind", **options):
    with grpc.InferenceServerClient(server.address) as client:
        tensor = grpc.InferInput("tiles", tiles.shape, "UINT8").set_data_from_numpy(tiles)
        reply = client.infer(model, [tensor], client_timeout=60, **options)
    return None if "outputs" in options else reply.as_numpy("features")


def together(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return [pool.submit(infer, server, tiles) for tiles in requests]


def test_merged_requests_each_get_their_own_rows_and_are_counted(server, direct, metrics_port):
    def counts():
        names = ("nv_inference_request_success", "nv_inference_count", "nv_inference_exec_count")
        return np.array([metric(metrics_port, name, model="backbone") for name in names])

    before, requests = counts(), np.split(GOOD, [1, 4, 12])
    for tiles, reply in zip(requests, together(server, requests), strict=True):
        np.testing.assert_array_equal(reply.result(), direct(tiles))
    answered, tiles, batches = counts() - before
    assert (answered, tiles, 0 < batches < 4) == (4, 20, True)


def test_a_bad_request_gets_an_error_and_spoils_neither_its_batch_nor_the_server(server, direct, metrics_port):
    process, failures = server.process, partial(metric, metrics_port, "nv_inference_request_failure", model="backbone")
    before = failures()
    first, bad, last = together(server, [GOOD[:2], BAD, GOOD[2:5]])
    with pytest.raises(InferenceServerException, match="ValueError: a bad tile"):
        bad.result()
    np.testing.assert_array_equal(np.concatenate([first.result(), last.result()]), direct(GOOD[:5]))
    assert failures() == before + 1
    assert (server.process, process.poll()) == (process, None)


def test_a_request_for_an_earlier_start_is_refused_as_unavailable(server):
    with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.*earlier start"):
        infer(server, GOOD[:1], parameters={contract.INSTANCE_PARAMETER: "another"})
    assert len(infer(server, GOOD[:1], parameters={contract.INSTANCE_PARAMETER: 5, "other": "text"})) == 1


def test_an_empty_request_is_answered_and_the_server_goes_on(server, direct):
    empty, full = together(server, [GOOD[:0], GOOD[:1]])
    assert isinstance(empty.exception(), InferenceServerException) or not np.size(empty.result())
    np.testing.assert_array_equal(full.result(), direct(GOOD[:1]))


def test_an_output_goes_into_a_clients_shared_memory_if_it_fits(server, direct):
    name, size = uuid4().hex, direct(GOOD[:2]).nbytes
    region = shared_memory.create_shared_memory_region(name, f"/{name}", size)
    output = grpc.InferRequestedOutput("features")
    try:
        grpc.InferenceServerClient(server.address).register_system_shared_memory(name, f"/{name}", size)
        output.set_shared_memory(name, size)
        with pytest.raises(InferenceServerException, match="shared memory size"):
            infer(server, GOOD[:3], "backbone", outputs=[output])
        infer(server, GOOD[:2], "backbone", outputs=[output])
        assert np.array_equal(shared_memory.get_contents_as_numpy(region, np.float32, (2, 384)), direct(GOOD[:2]))
    finally:
        shared_memory.destroy_shared_memory_region(region)


def test_an_engine_can_use_pythons_own_openssl(server):
    """Triton brings an older one. PyTorch's engines import `ssl`."""
    assert len(infer(server, TLS)) == 1


def test_two_instances_compute_at_once_in_one_process_without_dev_shm(tmp_path):
    config = read_config(idle_repository(tmp_path), contract.BACKBONE)
    config.ClearField("dynamic_batching")
    write_config(tmp_path, config)
    with engine_faults(FAULTS), idle_triton(tmp_path) as triton:
        assert [len(reply.result()) for reply in together(triton, [MEETING, MEETING])] == [1, 1]
        (process,) = psutil.Process(triton.process.pid).children(recursive=True)
        assert "/dev/shm" not in Path(f"/proc/{process.pid}/maps").read_text()
