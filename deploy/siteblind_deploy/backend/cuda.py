"""The little that the backend asks of a GPU, through the CUDA runtime that Triton itself is linked with."""

import ctypes

from siteblind_deploy.backend.api import TritonError

DIRECTION_FROM_ADDRESSES = 4
_runtime = ctypes.CDLL(None)


def copy(target: int, source: int, size: int, device: int) -> None:
    """Copy bytes to or from a GPU, and wait until they have arrived."""
    addresses = ctypes.c_void_p(target), ctypes.c_void_p(source)
    status = (
        _runtime.cudaSetDevice(device)
        or _runtime.cudaMemcpy(*addresses, ctypes.c_size_t(size), DIRECTION_FROM_ADDRESSES)
        or _runtime.cudaStreamSynchronize(None)
    )
    if status:
        raise TritonError(f"CUDA error {status} in copying a tensor")


def is_dead(device: int) -> bool:
    """Tell whether a GPU has had a fault that lasts as long as the process. A lack of memory is not one.

    Every library in the process shares the device's primary context, so its fault shows here too.
    """
    return bool(_runtime.cudaSetDevice(device) or _runtime.cudaDeviceSynchronize())
