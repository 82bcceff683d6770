#!/usr/bin/env python3
"""Times a tiny step from each language. Run it with a Python that has graphrun, after scripts/test."""

import contextlib
import timeit
from collections.abc import Callable

import commands
import graphrun
import numpy as np

MODEL = commands.example("mlp").with_stem("csv_regression")


def from_python(zeros: Callable[[tuple[int, int]], object]) -> float:
    session = graphrun.Session(MODEL, devices="cpu:0", threads=1)
    batch = {"features": zeros((8, 4)), "labels": zeros((8, 1))}
    rounds = timeit.repeat(lambda: session.train(batch)["loss"], number=200, repeat=100)
    return 1e6 * min(rounds) / 200


def from_program(name: str) -> list[float]:
    return list(map(float, commands.run(commands.PROGRAMS / name, MODEL).output.split()))


def measure() -> dict[str, float]:
    times = dict(zip(["C++", "C"], from_program("steps_from_c")))
    times["Fortran"] = from_program("steps_from_fortran")[0]
    times["Python, NumPy"] = from_python(lambda shape: np.zeros(shape, np.float32))
    with contextlib.suppress(ImportError):
        import torch

        times["Python, PyTorch"] = from_python(torch.zeros)
    return times


def main() -> None:
    rounds = [measure() for _ in range(5)]
    best = {name: min(times[name] for times in rounds) for name in rounds[0]}
    print("| from | µs per step | beyond C++ |\n|---|--:|--:|")
    for name, time in best.items():
        print(f"| {name} | {time:.1f} | {time - best['C++']:.1f} |")


if __name__ == "__main__":
    main()
