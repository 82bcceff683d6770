#!/usr/bin/env python3
"""Times the fine-tuning of published models beside PyTorch on the same two cores."""

import argparse
import json
import statistics
import sys
import time
from dataclasses import dataclass
from subprocess import PIPE, Popen
from typing import Any

import commands

MODELS = ["gpt", "bert", "resnet", "t5", "vit"]
# As for the peer: two steps to warm up, and then each of the four batches.
STEPS = 6
LOSSES = 8


@dataclass
class Row:
    speed: str
    bfloat16: str


def peer(*words: object) -> dict[str, Any]:
    output = commands.run(commands.HERE / "peers" / "pretrained", *words).output
    print(output, end="", file=sys.stderr)
    return dict(json.loads(output.splitlines()[-1]))


def train(arguments: list[str], steps: int) -> list[str]:
    flags = f"--steps {steps} --no-shuffle --json --log-every 1 --devices cpu:0".split()
    return [str(commands.PROGRAMS / "graphrun"), "train", *arguments, *flags]


def loss_error(model: str, arguments: list[str]) -> float:
    """The largest relative difference from PyTorch's losses."""
    lines = map(json.loads, commands.run(*train(arguments, LOSSES)).output.splitlines())
    ours = [line["metrics"]["loss"]["value"] for line in lines if line["event"] == "step"]
    theirs = peer(model, "losses")["losses"]
    return float(max(abs(a / b - 1) for a, b in zip(ours, theirs, strict=True)))


def time_graphrun(arguments: list[str]) -> tuple[float, float]:
    """Milliseconds per step, and the peak in MiB."""
    with Popen(train(arguments, STEPS), stdout=PIPE, text=True) as process:
        assert process.stdout is not None
        ends = [
            time.perf_counter() for line in process.stdout if json.loads(line)["event"] == "step"
        ]
        peak_mib = commands.finish(process)
    return 1e3 * statistics.median(b - a for a, b in zip(ends[1:], ends[2:])), peak_mib


def measure(model: str) -> Row:
    exported = peer(model, "export", commands.ROOT / "build" / "workloads" / model)
    arguments = exported["arguments"]
    error = loss_error(model, [exported["without_dropout"], *arguments[1:]])
    compiled = peer(model, "compile")
    # A machine's speed drifts, so ours is timed between the peer's turns.
    ms, peak = time_graphrun(arguments)
    rate = float(commands.run(commands.PROGRAMS / "fma_benchmark").output)
    eager = peer(model, "eager")
    autocast = peer(model, "eager-bf16")["ms_per_step"]
    rounded, _ = time_graphrun([*arguments, "--precision", "bf16"])

    best = min(eager["ms_per_step"], compiled["ms_per_step"])
    least = min(eager["peak_mib"], compiled["peak_mib"])
    cells = [model, f"{ms:,.0f}", f"{eager['ms_per_step']:,}", f"{compiled['ms_per_step']:,}"]
    cells += [f"{best / ms:.2f}×", f"{exported['flops'] / (ms * 1e6) / rate:.0%} of {rate:.0f}"]
    cells += [f"{peak:,.0f} ({peak / least:.2f})", f"{error:.0e}"]
    return Row(
        f"| {' | '.join(cells)} |",
        f"| {model} | {rounded:,.0f} | {autocast:,} | {autocast / rounded:.2f}× |",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    commands.prepare()

    rows = [measure(model) for model in args.models]
    print("| model | graphrun, ms | eager | compiled | speed-up | FMA rate, GFLOP/s ", end="")
    print("| peak MiB (of PyTorch's) | loss error |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    print("\n".join(row.speed for row in rows))
    print("\n| model | `--precision bf16`, ms | eager autocast | speed-up |")
    print("|---|--:|--:|--:|")
    print("\n".join(row.bfloat16 for row in rows))


if __name__ == "__main__":
    main()
