#!/usr/bin/env python3
"""Times graphrun beside PyTorch, TensorFlow and JAX on the same two cores, and prints a table."""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
DATA = "/usr/share/datasets/fashion-mnist"
GRAPHS = {"mlp": "mnist_mlp", "cnn": "fashion_cnn", "wide": "wide_cnn"}
PEER_MODES = ["eager", "compile", "ddp", "single", "mirrored", "jit", "sharded"]


@dataclass
class Timing:
    engine: str
    ms_per_step: float
    peak_mib: float


def time_graphrun(program: Path, model: str, towers: int) -> Timing:
    graph = ROOT / "examples" / "graphs" / f"{GRAPHS[model]}.pbtxt"
    command = [str(program), "bench", str(graph), "--data", DATA, "--json"]
    command += ["--devices", "cpu:0", "--threads", "2", "--towers", str(towers)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        # Unlike wait(), this tells the memory of one child alone.
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    engine = f"graphrun, {towers} tower{'s' if towers > 1 else ''}"
    return Timing(engine, json.loads(output)["ms_per_step"], usage.ru_maxrss / 1024)


def time_peer(model: str, mode: str) -> Timing:
    print(f"timing {model} in mode {mode}", file=sys.stderr)
    output = subprocess.check_output([HERE / "peers" / "fastest", model, mode])
    line = json.loads(output.splitlines()[-1])
    return Timing(f"{line['peer']}, {mode}", line["ms_per_step"], line["peak_mib"])


def table_rows(program: Path, model: str, modes: list[str]) -> list[str]:
    peers = [time_peer(model, mode) for mode in modes]
    ours = [time_graphrun(program, model, towers) for towers in (1, 2)]
    fastest_peer = min(timing.ms_per_step for timing in peers)
    return [
        f"| {model} | {timing.engine} | {timing.ms_per_step:.3f} "
        f"| {fastest_peer / timing.ms_per_step:.2f}× | {timing.peak_mib:.0f} |"
        for timing in sorted(ours + peers, key=lambda timing: timing.ms_per_step)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--modes", nargs="+", choices=PEER_MODES, default=PEER_MODES)
    parser.add_argument("--graphrun", type=Path, default=ROOT / "build" / "bin" / "graphrun")
    args = parser.parse_args()
    if not args.graphrun.exists():
        parser.error(f"there is no {args.graphrun}; run scripts/build first")
    if not Path(DATA).exists():
        parser.error(f"there is no {DATA}; install the package dataset-fashion-mnist")

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    try:
        rows = [
            row for model in args.models for row in table_rows(args.graphrun, model, args.modes)
        ]
    except subprocess.CalledProcessError as error:
        sys.exit(str(error))
    print("| workload | engine | ms per step | speed against the fastest peer | peak MiB |")
    print("|---|---|--:|--:|--:|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
