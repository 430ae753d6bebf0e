"""A small network for scikit-learn's 1,797 images of digits (Alpaydin and Kaynak, UCI)."""

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Floats = NDArray[np.floating]
Model = dict[str, Floats]

HIDDEN = 32
TEST_IMAGES = 297
BATCH = 25
RATE = 0.2


def first_model() -> Model:
    random = np.random.default_rng(0)
    return {
        "hidden": random.normal(0, 0.2, (64, HIDDEN)).astype(np.float32),
        "head": random.normal(0, 0.2, (HIDDEN, 10)).astype(np.float32),
    }


def _images(part: slice) -> tuple[Floats, NDArray[np.int64]]:
    images, labels = load_digits(return_X_y=True)
    return images[part] / 16, labels[part]


def train(start: Model, client: int, clients: int) -> tuple[Model, int]:
    """One epoch on a client's share. Returns the model and the number of steps."""
    images, labels = _images(slice(TEST_IMAGES + client, None, clients))
    model = {name: np.array(it, np.float32) for name, it in start.items()}
    batches = range(0, len(labels), BATCH)
    for at in batches:
        x = images[at : at + BATCH]
        hidden = np.maximum(x @ model["hidden"], 0)
        logits = hidden @ model["head"]
        chances = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        error = (chances - np.eye(10)[labels[at : at + BATCH]]) / len(x)
        model["hidden"] -= RATE * x.T @ (error @ model["head"].T * (hidden > 0))
        model["head"] -= RATE * hidden.T @ error
    return model, len(batches)


def accuracy(model: Model) -> float:
    images, labels = _images(slice(TEST_IMAGES))
    logits = np.maximum(images @ model["hidden"], 0) @ model["head"]
    return float(np.mean(logits.argmax(axis=1) == labels))
