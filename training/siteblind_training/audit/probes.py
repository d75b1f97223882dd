"""Freshly trained classifiers. Each takes training values, their targets, a class count and test values."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import cross_entropy

from siteblind.types import Floats, Integers
from siteblind_training.adaptor.hardware import fast_matrices, training_device
from siteblind_training.adaptor.network import mlp
from siteblind_training.cohort.rows import Rows
from siteblind_training.figures import macro_auc

type Probe = Callable[[Floats, Integers, int, Floats], Floats]

HIDDEN = (512, 256)
EPOCHS = 12
BATCH_SIZE = 128
PENALTIES = (1000.0, 100.0, 10.0, 1.0)


def mlp_probe(train: Floats, target: Integers, count: int, test: Floats) -> Floats:
    """Train the paper's MLP probe, and return its probabilities for the test values."""
    torch.manual_seed(0)
    device, scaler = training_device(), StandardScaler().fit(train)
    inputs, unseen = (
        torch.tensor(scaler.transform(part), dtype=torch.float32, device=device) for part in (train, test)
    )
    targets, network = torch.tensor(target, device=device), mlp(train.shape[1], *HIDDEN, count).to(device)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(inputs)).split(BATCH_SIZE):
            with fast_matrices():
                loss = cross_entropy(network(inputs[batch]), targets[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return np.asarray(network(unseen).softmax(dim=1).detach().cpu())


def linear_probe(
    train: Floats, target: Integers, count: int, test: Floats, penalty: float = 10.0, balanced: bool = False
) -> Floats:
    present, probabilities = np.unique(target), np.zeros((len(test), count))
    if len(present) == 1:
        probabilities[:, present] = 1
        return probabilities
    scaler = StandardScaler().fit(train)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression(alpha=penalty, max_iter=200, class_weight="balanced" if balanced else None).fit(
            scaler.transform(train), target
        )
    probabilities[:, present] = model.predict_proba(scaler.transform(test))
    return probabilities


def tuned_disease_probe(train: Floats, rows: Rows, test: Floats) -> Floats:
    """Fit a logistic regression whose penalty is chosen on held-out training patients."""

    def held_out_auc(penalty: float) -> float:
        probabilities = np.zeros((len(rows), len(rows.classes)))
        for fold in rows.folds(3, seed=0):
            probabilities[fold] = linear_probe(train[~fold], rows.label[~fold], len(rows.classes), train[fold], penalty)
        return float(np.nan_to_num(macro_auc(rows.label, probabilities)))

    penalty = max(PENALTIES, key=held_out_auc) if rows.patients > 1 else PENALTIES[0]
    return linear_probe(train, rows.label, len(rows.classes), test, penalty)


def guess_sites(probe: Probe, train: Floats, train_rows: Rows, test: Floats, test_rows: Rows) -> tuple[Floats, Floats]:
    """Guess the sites twice: with a probe fitted on the training patients, and with probes on other held-out ones.

    The first alone could be fooled: an adaptor can hide the site for the very patients that it was trained on.
    """
    return probe(train, train_rows.site, len(train_rows.sites), test), guess_held_out_sites(probe, test, test_rows)


def guess_held_out_sites(probe: Probe, values: Floats, rows: Rows) -> Floats:
    """Guess each row's site with a probe that was fitted on other patients among these."""
    guesses = np.full((len(values), count := len(rows.sites)), 1 / count)
    for fold in rows.folds(3, seed=0) if rows.patients > 1 else []:
        guesses[fold] = probe(values[~fold], rows.site[~fold], count, values[fold])
    return guesses
