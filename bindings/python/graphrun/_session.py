"""A model with its weights and its optimizer's state."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from graphrun import _core
from graphrun._batches import BatchLoop, evaluate_batches
from graphrun._events import Callback, Metrics, Reporter, pass_on_notes
from graphrun._options import option_text

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

Path: TypeAlias = str | os.PathLike[str]
# Arrays by the inputs' names or in their order, or one array.
Batch: TypeAlias = Any
# One such batch that holds all rows, files as for --data, or an iterable of batches.
Data: TypeAlias = Any


class Communicator(Protocol):
    """One of mpi4py's."""

    def py2f(self) -> int: ...


def _is_array(data: object) -> bool:
    return hasattr(data, "__dlpack__") or hasattr(data, "__array__")


def _is_files(data: Data) -> bool:
    names = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(name, str | os.PathLike) for name in names)


class Session:
    """Trains and runs a `.onnx`, `.pb` or `.pbtxt` file.

    The options are the flags of `graphrun train`, with underscores: `loss="mse"`, `clip_norm=1`,
    `freeze=["embeddings"]`, `run_dir="run"`. With a run folder, it starts from the newest checkpoint.

    With `comm`, all ranks of that mpi4py communicator train one model. Each makes the calls that
    train, evaluate, save or load, and gives only its own rows, or None.
    """

    def __init__(self, path: Path, *, comm: Communicator | None = None, **options: object) -> None:
        handle = None if comm is None else comm.py2f()
        self._trainer = _core.Trainer(os.fsencode(path), option_text(options), handle)
        self._options = options
        self._input_count = len(self._trainer.input_names)
        pass_on_notes(self._trainer)

    def _is_rows(self, data: Data) -> bool:
        # A list of arrays is batches only to a model with one input.
        is_columns = isinstance(data, tuple) or (isinstance(data, list) and self._input_count > 1)
        if is_columns:
            return len(data) > 0 and all(map(_is_array, data))
        return data is None or isinstance(data, Mapping) or _is_array(data)

    def train(self, batch: Batch = None) -> Metrics:
        """Takes a step, and gives the metrics from before its update; none if no rank has rows."""
        return self._trainer.train(batch) or {}

    def evaluate(self, data: Data = None, **options: object) -> Metrics:
        """The metrics in evaluation mode. Arrays are one batch, unless `batch=N` is given."""
        if self._is_rows(data) and not options:
            return self._trainer.evaluate(data) or {}
        if _is_files(data):
            data, options = None, {"data": data, **options}
        if not self._is_rows(data):
            if options:
                self._trainer.refuse(f"batches that are already made take no {', '.join(options)}")
            return evaluate_batches(self._trainer, data)
        metrics = self._trainer.evaluate_all(data, option_text(options))
        pass_on_notes(self._trainer)
        return metrics

    def run(
        self, batch: Batch = None, fetches: str | Iterable[str] = ()
    ) -> "dict[str, NDArray[Any]]":
        """Computes all outputs, or the nodes of these names. Other ranks take no part."""
        return self._trainer.run(batch, [fetches] if isinstance(fetches, str) else list(fetches))

    def fit(
        self,
        data: Data = None,
        eval_data: Data = None,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        callbacks: Sequence[Callback] = (),
        progress: bool = True,
        **options: object,
    ) -> Metrics:
        """Trains from where the session stands, until `epochs` or `steps` since the very start.

        Args:
            data: Arrays of all rows, in a mapping or a tuple; files, as for `--data`; or any other
                iterable of batches, such as a DataLoader.
            eval_data: The same, to evaluate on after each epoch.
            callbacks: Each gets every `Event`, and may call `stop()`.
            progress: Whether to show a bar, and a line for each epoch, on standard error.
            options: For arrays and files, such as `batch=64`, `shuffle=False` or `eval_fraction=0.1`.

        Returns:
            The metrics of the last epoch, and those of its evaluation under names like "eval/loss".
        """
        if _is_files(data):
            data, options = None, {"data": data, **options}
        trainer = self._trainer
        report = Reporter(trainer, list(callbacks), progress)
        try:
            if self._is_rows(data):
                if _is_files(eval_data):
                    eval_data, options = None, {"eval_data": eval_data, **options}
                if not self._is_rows(eval_data):
                    trainer.refuse("to evaluate on an iterable of batches, train on one too")
                text = option_text({"epochs": epochs, "steps": steps, **options})
                train, evaluation = trainer.fit(data, eval_data, text, report, bool(callbacks))
            else:
                if unused := [
                    *options,
                    *(name for name in ["eval_fraction"] if self._options.get(name)),
                ]:
                    trainer.refuse(f"batches that are already made take no {', '.join(unused)}")
                held_out = self._options.get("eval_data") if eval_data is None else eval_data
                loop = BatchLoop(trainer, report, option_text({"epochs": epochs, "steps": steps}))
                train, evaluation = loop.run(
                    data, None if held_out is None else lambda: self.evaluate(held_out)
                )
        finally:
            report.close()
            trainer.forget_cancel()
        return train | {f"eval/{name}": value for name, value in evaluation.items()}

    def stop(self) -> None:
        """Ends the fit after its step, on all ranks. A callback or any thread may call it.

        Outside a fit, the next call that trains raises `Cancelled`.
        """
        self._trainer.cancel()

    def remember(self, rows: Batch) -> None:
        """With `reservoir=ROWS`: adds rows to it. Other ranks take no part."""
        self._trainer.remember(rows)

    def train_on_sample(self) -> Metrics:
        """Takes a step on a batch out of the reservoir; gives no metrics if that is empty."""
        return self._trainer.train_on_sample() or {}

    def weights(self) -> "dict[str, NDArray[Any]]":
        """A copy of the model's variables."""
        return self._trainer.weights(False)

    def set_weights(self, weights: Mapping[str, object]) -> None:
        self._trainer.set_weights(weights)

    def load_into(self, model: "torch.nn.Module") -> None:
        """Copies the weights into the module that `graphrun.export` wrote the file from.

        With `keep_best` they are the best ones, as in `save_weights`.
        """
        from graphrun._torch_weights import load_into

        load_into(model, self._trainer.weights(True), set(self._trainer.written_names))

    def save_weights(self, path: Path) -> None:
        """Writes the model alone, as `.safetensors` or `.onnx`."""
        self._trainer.save_weights(os.fsencode(path))

    def load_weights(self, path: Path) -> None:
        """From `.safetensors`, a checkpoint or a run folder."""
        self._trainer.load_weights(os.fsencode(path))

    def checkpoint(self) -> None:
        """Adds one to the folder of `run_dir`."""
        self._trainer.checkpoint()

    def save_checkpoint(self, path: Path) -> None:
        self._trainer.save_checkpoint(os.fsencode(path))

    def load_checkpoint(self, path: Path) -> None:
        self._trainer.load_checkpoint(os.fsencode(path))

    def keep(self, name: str, array: object) -> None:
        """Copies an array of this rank's own into all later checkpoints."""
        self._trainer.keep(name, array)

    def kept(self, name: str) -> "NDArray[Any]":
        """Gives it back, as it was last kept or restored."""
        return self._trainer.kept(name)

    @property
    def input_names(self) -> list[str]:
        """In the order in which a tuple gives them."""
        return self._trainer.input_names

    @property
    def step(self) -> int:
        """The steps so far."""
        return self._trainer.step

    @property
    def epoch(self) -> int:
        """The whole epochs so far. In a loop of your own, set it for schedules that count them."""
        return self._trainer.epoch

    @epoch.setter
    def epoch(self, epochs: int) -> None:
        self._trainer.epoch = epochs

    def close(self) -> None:
        """Frees the weights, and the run folder for another session."""
        self._trainer.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *unused: object) -> None:
        self.close()
