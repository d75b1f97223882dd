"""Makes the engines of a real Triton fail, die or wait at chosen tiles."""

import json
import os
import zlib
from pathlib import Path
from unittest import mock


def engine_faults(tiles):
    """Servers that start within this block do each action of `faulty_engine/sitecustomize.py` at its tile."""
    faults = {zlib.crc32(tile[len(tile) // 2].tobytes()): action for action, tile in tiles.items()}
    path = [str(Path(__file__).with_name("faulty_engine")), *filter(None, [os.environ.get("PYTHONPATH")])]
    return mock.patch.dict(os.environ, ENGINE_FAULTS=json.dumps(faults), PYTHONPATH=os.pathsep.join(path))
