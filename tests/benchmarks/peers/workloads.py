"""The three reference workloads, as data, and the timing loop that every peer shares."""

import argparse
import gzip
import json
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

DATA = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
GLOBAL_BATCH = 128

# ("conv", filters, kernel, padding) is followed by ReLU and a 2x2 max pool.
MODELS: dict[str, list[tuple[Any, ...]]] = {
    "cnn": [
        ("conv", 32, 3, "valid"),
        ("conv", 64, 3, "valid"),
        ("dense", 64, "relu"),
        ("dense", 10, None),
    ],
    "mlp": [("dense", 256, "sigmoid"), ("dense", 128, "sigmoid"), ("dense", 10, None)],
    "wide": [
        ("conv", 32, 5, "same"),
        ("conv", 64, 5, "same"),
        ("dense", 1024, "relu"),
        ("dropout", 0.4),
        ("dense", 10, None),
    ],
}
OPTIMIZERS = {
    "cnn": ("adam", 1e-3),
    "mlp": ("sgd", 0.1),
    "wide": ("adam", 1e-4),
}  # sgd: momentum 0.1


def load(split: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """Returns NHWC float32 images in [0, 1] and int64 labels; split is 'train' or 't10k'."""
    with gzip.open(DATA / f"{split}-images-idx3-ubyte.gz") as f:
        images = np.frombuffer(f.read(), np.uint8, offset=16).reshape(-1, 28, 28, 1)
    with gzip.open(DATA / f"{split}-labels-idx1-ubyte.gz") as f:
        labels = np.frombuffer(f.read(), np.uint8, offset=8)
    return images.astype(np.float32) / np.float32(255), labels.astype(np.int64)


def arguments(modes: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("--seconds", type=float, default=4.0)
    return parser.parse_args()


def measure(
    step: Callable[[int], float], seconds: float, agree: Callable[[int], int] = int
) -> dict[str, float]:
    """Times step(i), which trains on batch i and returns the loss, in five rounds.

    agree() lets several processes settle on one number of steps a round.
    """
    for i in range(10):
        step(i)
    start = time.perf_counter()
    for i in range(10, 20):
        step(i)
    count = agree(max(3, int(seconds / 5 / ((time.perf_counter() - start) / 10))))
    rounds, done = [], 20
    for _ in range(5):
        start = time.perf_counter()
        for i in range(done, done + count):
            loss = step(i)
        rounds.append((time.perf_counter() - start) / count * 1e3)
        done += count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {
        "ms_per_step": round(statistics.median(rounds), 3),
        "loss": round(loss, 4),
        "peak_mib": round(peak),
    }


def batch_rows(i: int) -> slice:
    start = i % (60000 // GLOBAL_BATCH) * GLOBAL_BATCH
    return slice(start, start + GLOBAL_BATCH)


def report(peer: str, args: argparse.Namespace, figures: dict[str, float]) -> None:
    print(json.dumps({"peer": peer, "mode": args.mode, "model": args.model, **figures}), flush=True)
