"""Runs graphrun and the peers for the benchmarks."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
PROGRAMS = ROOT / "build" / "bin"
DATA = "/usr/share/datasets/fashion-mnist"
EXAMPLES = {"mlp": "mnist_mlp", "cnn": "fashion_cnn", "wide": "wide_cnn"}
# The optimizers are those of peers/workloads.py.
IMPORTED = {
    "resnet": "--optimizer sgd --lr 0.1 --momentum 0.1 --batch 128",
    "transformer": "--optimizer adam --lr 0.001 --batch 32",
}


@dataclass
class Run:
    output: str
    seconds: float
    peak_mib: float

    @property
    def ms_per_step(self) -> float:
        return float(json.loads(self.output.splitlines()[-1])["ms_per_step"])


def prepare() -> None:
    """Checks what every benchmark needs, and keeps this process and its children on two cores."""
    if not (PROGRAMS / "graphrun").exists():
        sys.exit(f"there is no {PROGRAMS / 'graphrun'}; run scripts/build first")
    if not Path(DATA).exists():
        sys.exit(f"there is no {DATA}; install the package dataset-fashion-mnist")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def finish(process: subprocess.Popen[str]) -> float:
    """Waits for it, and returns its peak memory in MiB."""
    # Unlike wait(), this tells the memory of one child alone.
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{process.args!r} ended with status {process.returncode}")
    return usage.ru_maxrss / 1024


def run(*words: object) -> Run:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        peak_mib = finish(process)
    return Run(output, time.perf_counter() - start, peak_mib)


def graphrun(*words: object) -> Run:
    return run(PROGRAMS / "graphrun", *words, "--devices", "cpu:0")


def example(model: str) -> Path:
    return ROOT / "examples" / "graphs" / f"{EXAMPLES[model]}.pbtxt"


def workload(model: str) -> list[object]:
    """The graph and the flags that train it. An imported model is first exported from PyTorch."""
    if model in EXAMPLES:
        return [example(model), "--data", DATA]
    onnx = ROOT / "build" / "workloads" / f"{model}.onnx"
    if not onnx.exists():
        onnx.parent.mkdir(exist_ok=True)
        run(HERE / "peers" / "export", model, onnx.parent)
    flags = f"--loss cross-entropy {IMPORTED[model]}".split()
    return [onnx, "--data", onnx.with_suffix(".npz"), *flags]


def bench(model: str, *flags: object) -> Run:
    return graphrun("bench", *workload(model), "--json", *flags)
