"""Compares graphrun with PyTorch, ONNX's checker, ONNX Runtime and the safetensors package.

    python tests/peers/onnx_compare.py FOLDER BUILD [PATTERN]

FOLDER holds what onnx_torch_models.py wrote, and BUILD is CMake's folder, with the tests built.
PATTERN picks models by name; "exports" picks the graphs that the export's tests write.
"""

import fnmatch
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file, save_file

Arrays = dict[str, np.ndarray]

# Errors are relative to the largest expected value.
OUTPUT_TOLERANCE = 1e-4
TRAINING_TOLERANCE = 1e-2
# The expected values are stored as float32.
FLOAT64_TOLERANCE = 1e-6
PICK_EXTREMES = ("op_ArgMax", "op_ArgMin", "op_MaxPool", "op_ReduceMax", "op_ReduceMin")


def error(got: np.ndarray, expected: np.ndarray) -> float:
    if got.shape != expected.shape or got.dtype != expected.dtype:
        return float("inf")
    finite = np.isfinite(expected) if expected.dtype.kind == "f" else np.zeros(got.shape, bool)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=expected.dtype.kind == "f"):
        return float("inf")
    if not finite.any():
        return 0.0
    largest = max(float(np.abs(expected[finite]).max()), 1e-30)
    return float(np.nan_to_num(np.abs(got[finite] - expected[finite]).max(), nan=np.inf)) / largest


def overflows(wrapped: np.ndarray, saturated: np.ndarray) -> bool:
    if wrapped.dtype.kind == "f":
        return False
    limits = np.iinfo(wrapped.dtype)
    return bool(np.isin(saturated[saturated != wrapped], [limits.min, limits.max]).all())


def predict(model: Path, data: Arrays) -> Arrays:
    """Checks the file, and runs it in ONNX Runtime."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    results = session.run(None, {input.name: data[input.name] for input in session.get_inputs()})
    return {output.name: result for output, result in zip(session.get_outputs(), results)}


def write_as_float64(source: Path, target: Path) -> None:
    model = onnx.load(source)
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            wide = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(wide, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = onnx.TensorProto.DOUBLE
    for value in [*graph.input, *graph.output]:
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    onnx.save(model, target)


class Comparison:
    def __init__(self, build: Path, scratch: Path) -> None:
        self.build = build
        self.scratch = scratch
        self.failures = 0

    def report(self, name: str, what: str, found: float, tolerance: float) -> None:
        self.failures += found > tolerance
        print(f"{name:24} {what:44} {found:8.1e}{'  FAILED' if found > tolerance else ''}")

    def graphrun(self, *words: object) -> str:
        command = [str(word) for word in (self.build / "bin/graphrun", *words)]
        if words[0] != "convert":
            command += ["--devices", "cpu:0"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def run(self, model: Path, x: np.ndarray) -> np.ndarray:
        feed, out = self.scratch / "x.safetensors", self.scratch / "y.safetensors"
        save_file({"x": x}, feed)
        self.graphrun("run", model, "--feed", feed, "--out", out)
        return load_file(out)["y"]

    def losses(self, model: Path, *recipe: object) -> np.ndarray:
        events = map(json.loads, self.graphrun("train", model, *recipe).splitlines())
        losses = [e["metrics"]["loss"]["value"] for e in events if e["event"] == "step"]
        return np.array(losses, np.float32)

    def expect_same_in_runtime(self, name: str, what: str, model: Path, x: np.ndarray) -> None:
        found = error(predict(model, {"x": x})["y"], self.run(model, x))
        self.report(name, f"ONNX Runtime on {what}", found, OUTPUT_TOLERANCE)

    def torch_model(self, model: Path) -> None:
        name = model.stem
        data = model.with_suffix(".data.safetensors")
        x = load_file(data)["x"]
        expected = load_file(model.with_suffix(".expected.safetensors"))
        self.report(name, "output", error(self.run(model, x), expected["y"]), OUTPUT_TOLERANCE)

        graph, saved = self.scratch / "graph.pb", self.scratch / "saved.onnx"
        self.graphrun("convert", model, graph)
        self.graphrun("convert", graph, saved)
        found = error(predict(saved, {"x": x})["y"], expected["y"])
        self.report(name, "ONNX Runtime on its export from .pb", found, OUTPUT_TOLERANCE)
        self.graphrun("convert", model, saved, "--new-head", 7)
        self.expect_same_in_runtime(name, "a new head", saved, x)
        if "losses" not in expected:
            return

        recipe = ["--data", data, "--loss", "cross-entropy", "--optimizer", "sgd", "--lr", 0.001]
        recipe += ["--steps", len(expected["losses"]), "--towers", 3, "--json"]
        losses = self.losses(model, *recipe, "--save", saved)
        trained = {"losses": losses, "trained_y": self.run(saved, x)}
        for key, got in trained.items():
            own = error(expected[f"rounded_{key}"], expected[key])
            what = f"{key} (PyTorch's float32: {own:.1e})"
            # Where rounding switches a ReLU, PyTorch's own float32 drifts from its float64 too.
            self.report(name, what, error(got, expected[key]), max(TRAINING_TOLERANCE, 2 * own))
        if error(expected["rounded_losses"], expected["losses"]) > OUTPUT_TOLERANCE:
            # So wide a bound could hide a fault, which float64 would show.
            wide = self.scratch / "float64.onnx"
            write_as_float64(model, wide)
            found = error(self.losses(wide, *recipe), expected["losses"])
            self.report(name, "losses in float64", found, FLOAT64_TOLERANCE)
        self.expect_same_in_runtime(name, "the saved model, other rows", saved, x[:3])

        weights = self.scratch / "weights.safetensors"
        self.graphrun("train", model, *recipe, "--save", weights)
        stored = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(saved).graph.initializer}
        found = max(error(value, stored[key]) for key, value in load_file(weights).items())
        self.report(name, "safetensors against the saved model", found, 0)

    def exports(self) -> None:
        folder = self.scratch / "exports"
        folder.mkdir()
        subprocess.run(
            [self.build / "bin/onnx_export_tests"],
            env=os.environ | {"GRAPHRUN_KEEP_ONNX": str(folder)},
            capture_output=True,
        )
        counts: Counter[str] = Counter()
        for model in sorted(folder.glob("*.onnx")):
            outcome = self.export(model)
            counts[outcome.split(":")[0]] += 1
            if outcome.startswith("FAILED"):
                print(f"{model.stem:24} {outcome}")
        self.failures += counts["FAILED"] + (counts["equal"] == 0)
        print("exports:", ", ".join(f"{count} {outcome}" for outcome, count in counts.items()))

    def export(self, model: Path) -> str:
        expected = load_file(model.with_suffix(".expected.safetensors"))
        data = load_file(model.with_suffix(".data.safetensors"))
        try:
            got = predict(model, data)
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            return "valid, but of a type that ONNX Runtime lacks"
        except Exception as problem:
            return f"FAILED: {str(problem)[:300]}"
        wrong = [name for name in expected if error(got[name], expected[name]) > OUTPUT_TOLERANCE]
        picks_extreme = model.stem.startswith(PICK_EXTREMES)
        if wrong and picks_extreme and not all(np.isfinite(x).all() for x in data.values()):
            return "unequal on the extremes of NaN or -inf"
        if wrong and model.stem.startswith("op_ReduceProd") and overflows(expected["y"], got["y"]):
            return "unequal on an integer product that overflows"
        return f"FAILED: {wrong} differ" if wrong else "equal"


def main() -> None:
    folder, build = Path(sys.argv[1]), Path(sys.argv[2])
    pattern = sys.argv[3] if len(sys.argv) > 3 else "*"
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(build, Path(scratch))
        for model in sorted(folder.glob(f"{pattern}.onnx")):
            try:
                comparison.torch_model(model)
            except subprocess.CalledProcessError as failure:
                comparison.failures += 1
                print(f"{model.stem:24} FAILED: {failure.cmd[1]}: {failure.stderr.strip()}")
        if fnmatch.fnmatch("exports", pattern):
            comparison.exports()
    sys.exit(1 if comparison.failures else 0)


if __name__ == "__main__":
    main()
