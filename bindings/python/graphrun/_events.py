"""What a fit reports, and to whom."""

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from graphrun import _core

Metrics = dict[str, float]
Kind = Literal["step", "epoch", "eval"]


@dataclass(frozen=True)
class Event:
    """The metrics of a step from before its update, of an epoch, or of the evaluation after one.

    Steps and epochs count from 1, and from the start of training.
    """

    kind: Kind
    step: int
    epoch: int
    metrics: Metrics


Callback = Callable[[Event], object]


def pass_on_notes(trainer: _core.Trainer, show: Callable[[str], object] | None = None) -> None:
    for line in trainer.take_notes():
        if line.startswith("warning: "):
            warnings.warn(line.removeprefix("warning: "), stacklevel=3)
        elif show is not None:
            show(line)


def _summary(metrics: Metrics) -> str:
    shown = (item for item in metrics.items() if item[0] != "num_samples_in_batch")
    # A model's file chooses the names, and must not reach the terminal through them.
    return "  ".join(
        f"{name if name.isprintable() else ascii(name)} {value:.4g}" for name, value in shown
    )


class Reporter:
    """Draws the progress bar, and calls the callbacks."""

    def __init__(self, trainer: _core.Trainer, callbacks: Sequence[Callback], shows: bool) -> None:
        self._trainer = trainer
        self._callbacks = callbacks
        self._bar: Any = None
        if shows and trainer.rank == 0:
            from tqdm.auto import tqdm

            # A log file gets only the lines of the epochs.
            in_notebook = "ipykernel" in sys.modules
            hidden = False if in_notebook else None
            self._bar = tqdm(initial=trainer.step, unit="step", leave=False, disable=hidden)

    def __call__(self, kind: Kind, step: int, epoch: int, last_step: int, metrics: Metrics) -> None:
        """`last_step` is 0 if it is not known."""
        pass_on_notes(self._trainer, self._write)
        if kind != "step":
            name = "eval" if kind == "eval" else f"epoch {epoch}"
            self._write(f"{name}  step {step}  {_summary(metrics)}")
        elif self._bar is not None and not self._bar.disable:
            self._bar.total = last_step or None
            self._bar.set_description_str(f"epoch {epoch}  {_summary(metrics)}", refresh=False)
            self._bar.update(step - self._bar.n)
        for callback in self._callbacks:
            callback(Event(kind, step, epoch, metrics))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _write(self, line: str) -> None:
        if self._bar is not None:
            self._bar.write(line, file=sys.stderr)
