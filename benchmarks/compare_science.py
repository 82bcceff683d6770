#!/usr/bin/env python3
"""Times a training step of the scientific examples beside PyTorch and JAX on the same two cores."""

import contextlib
import statistics
import tempfile

import commands

DATA = {
    "burgers_float32": "burgers",
    "burgers_float64": "burgers",
    "force_field": "clusters",
    "lorenz_forecast": "lorenz",
}
ROUNDS = 3


def row(model: str, folder: str) -> str:
    peers = ["torch", "jax"] if model.startswith("burgers") else ["torch"]
    times: dict[str, list[float]] = {name: [] for name in ["graphrun", *peers]}
    flags = f"{model}.pb --data {DATA[model]}.safetensors --seconds 2 --json".split()
    for _ in range(ROUNDS):
        times["graphrun"].append(commands.graphrun("bench", *flags).ms_per_step)
        for peer in peers:
            run = commands.run(commands.HERE / "peers" / "science", peer, model, folder)
            times[peer].append(run.ms_per_step)
    ours, *theirs = map(statistics.median, times.values())
    cells = [f"{time:.1f}" for time in [ours, *theirs]] + [""] * (2 - len(theirs))
    return f"| {model} | {' | '.join(cells)} | {min(theirs) / ours:.2f}× |"


def main() -> None:
    commands.prepare()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for example in ["burgers_pinn", "force_field", "lorenz_forecast"]:
            commands.run(commands.PROGRAMS / example, "--graph-only")
        print("| model | graphrun, ms | PyTorch | JAX | speed-up |\n|---|--:|--:|--:|--:|")
        for model in DATA:
            print(row(model, folder), flush=True)


if __name__ == "__main__":
    main()
