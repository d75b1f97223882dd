"""The names on which the exporter, the server and the client agree."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from siteblind.model.card import ModelCard

# Models
ENSEMBLE = "siteblind"
BACKBONE = "backbone"
ADAPTOR = "adaptor"

GRAPH_FILE = "model.onnx"
"""If a graph has external weights, this is a folder that holds a file of the same name."""
HALF_GRAPH_FILE = "model.fp16.onnx"
INT8_FILE = "int8/model.xml"
WEIGHTS_FOLDER = "weights"

MAX_BATCH = 256
GPU_CHUNK, CPU_CHUNK = 64, 4
BATCH_BYTES = 16 * 2**20

# Tensors
TILES = "tiles"
FEATURES = "features"
ADAPTOR_INPUT = "adaptor_input"
"""The backbone's second copy of `FEATURES`. If an ensemble's output also feeds a step, a request that does not ask
for that output makes Triton prune the step that produces it, and deadlock."""
EMBEDDING = "embedding"
PROBABILITIES = "probabilities"
DISTANCE = "distance"
SIGNATURE = "signature"
"""Its mean over a slide says how that slide differs from the training data."""
EVIDENCE = "evidence"
"""A model with attention pools this, which has a column for each class, into the slide's score."""
ADAPTOR_OUTPUTS = (EMBEDDING, PROBABILITIES, DISTANCE, SIGNATURE, EVIDENCE)
SITE = "site"
"""This optional input has the number of each tile's hospital profile."""

# Config parameters. Triton returns a model's config to clients, so these travel with the model.
CARD_PARAMETER = "siteblind_card"
ENCODER_PARAMETER = "siteblind_encoder"
ENGINE_PARAMETER = "siteblind_engine"
"""`siteblind serve` sets this to the engine in use."""
REJECTED_PARAMETER = "siteblind_rejected_engines"
ENGINE_CHOICE_PARAMETER = "siteblind_engine_choice"
"""`siteblind export` sets this to the engines that may be used."""

INSTANCE_PARAMETER = "siteblind_instance"
"""Set by `siteblind serve`, anew at each start. A request that names another is refused as UNAVAILABLE."""

PROFILES_PARAMETER = "siteblind_profiles"
"""This is the number of profiles, so that a request for another can be refused."""

# Scheduling
URGENT, BULK = 1, 2
QUEUED_REQUESTS = 64
"""This many may wait at each priority. Beyond that a request is refused, and its client waits."""
WAIT_S = 120


GRPC_PORT = 8001
METRICS_PORT = 8002


def adaptor_outputs(card: ModelCard) -> dict[str, int]:
    """Return the width of each output that a model has."""
    widths = {EMBEDDING: card.embedding_width, PROBABILITIES: len(card.classes), DISTANCE: 1}
    widths |= {SIGNATURE: card.signature_width or 0, EVIDENCE: len(card.classes) * card.has_attention}
    return {name: width for name, width in widths.items() if width}


def gpu_chunk(input_px: int) -> int:
    """Return the one batch size for which a GPU's kernels are tuned and captured. Clients send batches of this size."""
    return max(1, min(GPU_CHUNK, BATCH_BYTES // (3 * input_px**2)))


def main_file(graph: Path) -> Path:
    """Return the file to open, whether or not the graph has external weights."""
    return graph / GRAPH_FILE if graph.is_dir() else graph
