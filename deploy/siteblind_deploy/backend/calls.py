"""The two calls that `entry.c` hands to Python."""

import ctypes
import traceback
from ctypes import CFUNCTYPE, POINTER, c_uint32, c_void_p
from time import monotonic_ns
from typing import Any

from siteblind_deploy.backend.api import Handle, TritonError, call_unchecked
from siteblind_deploy.backend.instance import ModelInstance
from siteblind_deploy.backend.model import load_instance
from siteblind_deploy.backend.request import Reply, Request

instances: dict[Handle, ModelInstance] = {}


def load(instance: Handle) -> Handle | None:
    try:
        instances[instance] = load_instance(instance)
    except Exception as error:  # noqa: BLE001  # Triton reports it, and exits.
        traceback.print_exc()
        return TritonError.of(error).new_handle()
    return None


def execute(instance: Handle, handles: Any, count: int) -> None:
    """Answer a batch. Errors travel in the responses, because each request is ours to release from here on."""
    began, requests = monotonic_ns(), list(map(Request, handles[:count]))
    try:
        replies = instances[instance].answer(requests)
    except Exception as error:  # noqa: BLE001  # An exception cannot cross into C, and no client may be left waiting.
        replies = list[Reply]([TritonError.of(error)] * count)
    times = (began, began, ended := monotonic_ns(), ended)
    if rows := sum(len(next(iter(each.values()))) for each in replies if not isinstance(each, TritonError)):
        call_unchecked("TRITONBACKEND_ModelInstanceReportBatchStatistics", instance, rows, *times)
    for request, reply in zip(requests, replies, strict=True):
        request.finish(reply, instance, times)


def serve(library: str) -> None:
    """Give the calls to the compiled `entry.c`. This never returns."""
    ctypes.CDLL(library).siteblind_serve(
        CFUNCTYPE(c_void_p, c_void_p)(load), CFUNCTYPE(c_void_p, c_void_p, POINTER(c_void_p), c_uint32)(execute)
    )
