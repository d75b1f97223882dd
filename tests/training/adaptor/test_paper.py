import numpy as np
import onnx
import onnxruntime
import torch

from siteblind_training.adaptor.reversal import reverse_gradient
from siteblind_training.model_folder import read_card
from tests.support.cohorts import feature_cohort, save_cohort
from tests.support.programs import run


def test_reversal_is_the_identity_forward_and_negates_backward():
    values = torch.tensor([1.0, -2.0], requires_grad=True)
    passed = reverse_gradient(values, 0.5)
    (passed * torch.tensor([2.0, 4.0])).sum().backward()
    assert (passed.tolist(), values.grad.tolist()) == ([1, -2], [-1, -2])


def test_the_papers_adaptor_learns_the_disease_and_exports_without_its_adversary(tmp_path):
    cohort, features = feature_cohort(sites=5, patients=3)
    run("train", *save_cohort(tmp_path, cohort[::-1], features[::-1]), "--out", tmp_path / "model", "--method", "paper")
    settings = read_card(tmp_path / "model").training.settings
    assert [settings[key] for key in ("width", "strength", "batch_size", "epochs")] == [512, 0.5, 64, 30]
    session = onnxruntime.InferenceSession(tmp_path / "model/adaptor.onnx")
    embedding, probabilities = session.run(["embedding", "probabilities"], {"features": features})
    assert embedding.shape == (len(cohort), 512)
    assert np.mean(probabilities.argmax(axis=1) == (cohort.label == "class 1")) > 0.95
    weights = onnx.load(tmp_path / "model/adaptor.onnx").graph.initializer
    assert not any(5 in weight.dims for weight in weights)  # Nothing has one output for each hospital.
