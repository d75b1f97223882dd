"""Ways to run the program, and to wait for it."""

import functools
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from siteblind.cli.app import app

ROOT = Path(__file__).parents[2]

PROGRAM = Path(sys.executable).with_name("siteblind")

WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))

OWN_CORE = (_cores := sorted(os.sched_getaffinity(0)))[WORKER % len(_cores)]

PORTS = iter(range(10_000 + WORKER * 5000 + os.getpid() % 20 * 200, 32_000))


def run(*arguments, check=True, **options):
    # On one core, training starts no workers, whose imports would cost more than the tests' cohorts do.
    pinned = ["taskset", "--cpu-list", str(OWN_CORE)] if arguments[0] in ("train", "evaluate") else []
    finished = subprocess.run(
        [*pinned, PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert "Traceback" not in finished.stderr, finished.stderr
    assert (finished.returncode == 0) == check, finished.stderr
    return finished


def need(is_present, what):
    """Skip on a developer's machine that lacks something; in CI, that is a failure."""
    if not is_present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_program(name):
    need(shutil.which(name), name)


def contacted(trace):
    """The addresses in a log of strace, less the wildcards that glibc tries when it orders local addresses."""
    return set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', trace.read_text())) - {"0.0.0.0", "::"}


def free_port():
    """Below the range that the kernel hands out, where an outgoing connection could take it while a server restarts."""
    for port in PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def wait_until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)


def commands():
    """Every command, as the words that name it."""
    return [[name] for name in app if not name.startswith("-")] + [
        ["jobs", name] for name in app["jobs"] if name[0] != "-"
    ]


def options_of(command):
    found = functools.reduce(lambda parent, name: parent[name], command, app)
    return {name for argument in found.assemble_argument_collection() for name in argument.names}
