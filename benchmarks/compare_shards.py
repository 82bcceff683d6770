#!/usr/bin/env python3
"""Measures what --shard-weights saves on GPT-2, and times it beside PyTorch's FSDP2."""

import filecmp
import statistics
import sys
import tempfile
from pathlib import Path

import commands
from compare_pretrained import peer, time_graphrun

MODEL = "gpt2"
ROUNDS = 3


def memory_row(arguments: list[str]) -> str:
    """A process's peak includes its children's, so it is that of the largest worker."""
    with tempfile.TemporaryDirectory() as folder:
        saved = [Path(folder, name) for name in ("whole.safetensors", "sharded.safetensors")]
        whole, sharded = (
            time_graphrun([*arguments, "--workers", "4", "--save", str(file), *flags])[1]
            for file, flags in zip(saved, ([], ["--shard-weights"]))
        )
        if not filecmp.cmp(saved[0], saved[1], shallow=False):
            sys.exit("sharding changed the weights")
    cells = f"{sharded:,.0f} | {whole:,.0f} without the flag | {sharded / whole:.2f}"
    return f"| Peak of the largest of 4 workers, MiB | {cells} |"


def speed_row(arguments: list[str]) -> str:
    flags = ["--workers", "2", "--shard-weights"]
    turns = [
        (time_graphrun([*arguments, *flags])[0], peer(MODEL, "fsdp")["ms_per_step"])
        for _ in range(ROUNDS)
    ]
    ours, theirs = (statistics.median(times) for times in zip(*turns))
    cells = f"{ours:,.0f} | {theirs:,.0f} for FSDP2 | {theirs / ours:.2f}× as fast"
    return f"| A step on 2 workers, ms | {cells} |"


def main() -> None:
    commands.prepare()
    arguments = peer(MODEL, "export", commands.ROOT / "build" / "workloads" / MODEL)["arguments"]
    rows = [memory_row(arguments), speed_row(arguments)]
    print("| what | `--shard-weights` | beside | ratio |")
    print("|---|--:|--:|--:|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
