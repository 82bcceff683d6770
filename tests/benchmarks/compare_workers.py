#!/usr/bin/env python3
"""Times two graphrun workers beside two PyTorch DDP processes on the same two cores."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from compare import DATA, GRAPHS, ROOT, time_peer


def time_workers(program: Path, model: str) -> float:
    graph = ROOT / "examples" / "graphs" / f"{GRAPHS[model]}.pbtxt"
    command = [str(program), "bench", str(graph), "--data", DATA, "--json"]
    output = subprocess.check_output([*command, "--devices", "cpu:0", "--workers", "2"])
    return float(json.loads(output)["ms_per_step"])


def table_row(program: Path, model: str, rounds: int) -> str:
    # In turn, so that a change in the machine's speed meets both.
    pairs = [
        (time_workers(program, model), time_peer(model, "ddp").ms_per_step) for _ in range(rounds)
    ]
    ours = statistics.median(pair[0] for pair in pairs)
    theirs = statistics.median(pair[1] for pair in pairs)
    return f"| {model} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f}× |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=3, metavar="1..9")
    parser.add_argument("--graphrun", type=Path, default=ROOT / "build" / "bin" / "graphrun")
    args = parser.parse_args()
    if not args.graphrun.exists():
        parser.error(f"there is no {args.graphrun}; run scripts/build first")

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    try:
        rows = [table_row(args.graphrun, model, args.rounds) for model in args.models]
    except subprocess.CalledProcessError as error:
        sys.exit(str(error))
    print("| workload | graphrun, ms per step | PyTorch DDP, ms per step | speed against DDP |")
    print("|---|--:|--:|--:|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
