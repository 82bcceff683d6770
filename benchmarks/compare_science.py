#!/usr/bin/env python3
"""Times a training step of the scientific examples beside PyTorch and JAX on the same two cores."""

import contextlib
import statistics
import tempfile

import commands

# The data, and the micro-batches of the example's own layout, which has two towers.
MODELS = {
    "burgers_float32": ("burgers", 8),
    "burgers_float64": ("burgers", 8),
    "force_field": ("clusters", 4),
    "lorenz_forecast": ("lorenz", 1),
}
ROUNDS = 3


def row(model: str, folder: str) -> str:
    data, micro_batches = MODELS[model]
    flags = f"{model}.pb --data {data}.safetensors --seconds 2 --json".split()
    layouts = {"default": [], "cut": ["--towers", "2", "--micro-batches", str(micro_batches)]}
    peers = ["torch", "jax"] if model.startswith("burgers") else ["torch"]
    times: dict[str, list[float]] = {name: [] for name in [*layouts, *peers]}
    for _ in range(ROUNDS):
        for name, layout in layouts.items():
            times[name].append(commands.graphrun("bench", *flags, *layout).ms_per_step)
        for peer in peers:
            run = commands.run(commands.HERE / "peers" / "science", peer, model, folder)
            times[peer].append(run.ms_per_step)
    default, cut, *theirs = map(statistics.median, times.values())
    cells = [f"{time:.1f}" for time in theirs] + [""] * (2 - len(theirs))
    cells += [f"{time:.1f} ({min(theirs) / time:.2f}×)" for time in (default, cut)]
    return f"| {model} | {' | '.join(cells)} | {micro_batches} |"


def main() -> None:
    commands.prepare()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for example in ["burgers_pinn", "force_field", "lorenz_forecast"]:
            commands.run(commands.PROGRAMS / example, "--graph-only")
        print("| model | PyTorch, ms | JAX | graphrun, one tower | two towers | micro-batches |")
        print("|---|--:|--:|--:|--:|--:|")
        for model in MODELS:
            print(row(model, folder), flush=True)


if __name__ == "__main__":
    main()
