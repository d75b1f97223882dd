"""Python runs this at its start. Inside Triton, it has the engines act on the tiles that `faults.py` has marked."""

import json
import os
import sys
import threading
import time
import zlib

MEETING, DEVICE = threading.Barrier(2), threading.Lock()


def fail():
    raise ValueError("a bad tile")


def sleep():
    with DEVICE:  # The instances take turns, as on one GPU.
        time.sleep(0.01)


def break_the_gpu():
    import torch

    torch.zeros(1, device="cuda")[torch.tensor([9], device="cuda")].item()  # An assertion fails on the device.


def exhaust_the_gpu():
    import torch

    torch.empty(2**40, device="cuda")


def use_tls():
    import ssl

    ssl.create_default_context()


ACTIONS = {
    "fail": fail,
    "die": lambda: os._exit(1),
    "meet": lambda: MEETING.wait(20),
    "sleep": sleep,
    "break the gpu": break_the_gpu,
    "exhaust the gpu": exhaust_the_gpu,
    "use tls": use_tls,
}


class Faulty:
    def __init__(self, engine):
        self.engine, self.faults = engine, json.loads(os.environ["ENGINE_FAULTS"])

    def run(self, batch, **more):
        for tile in batch if batch.ndim == 4 else ():
            if action := self.faults.get(str(zlib.crc32(tile[len(tile) // 2]))):
                ACTIONS[action]()
        return self.engine.run(batch, **more)


def wrap_engines(event, arguments):
    """The backend opens its own library last, when its imports are done."""
    if event == "ctypes.dlopen" and "libtriton_" in str(arguments[0]):
        module = sys.modules["siteblind_deploy.backend.instance"]
        module.load_engine = lambda *given, load=module.load_engine: Faulty(load(*given))


if "siteblind_deploy.backend" in sys.orig_argv:
    sys.addaudithook(wrap_engines)
