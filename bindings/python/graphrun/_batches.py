"""Training and evaluation on any iterable of batches."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from graphrun import _core
from graphrun._events import Metrics, Reporter


def _then_nothing(trainer: _core.Trainer, batches: Iterable[Any], skip: int = 0) -> Iterator[Any]:
    """A rank that runs out of batches goes on without rows, until all have."""
    try:
        yield from itertools.islice(batches, skip, None)
    except Exception as error:
        # The other ranks are waiting for this one's batch.
        with contextlib.suppress(_core.InputError):
            trainer.refuse(f"its batches raised {error!a}")
        raise
    if trainer.workers > 1:
        while True:
            yield None


def evaluate_batches(trainer: _core.Trainer, batches: Iterable[Any]) -> _core.Totals:
    totals = _core.Totals()
    for batch in _then_nothing(trainer, batches):
        if trainer.evaluate(batch, totals) is None:
            break
    if not totals.values():
        raise _core.InputError(
            "there are no batches to evaluate on; an iterator serves only once, so give a list "
            "or a DataLoader"
        )
    return totals


@contextlib.contextmanager
def _ctrl_c_as(stop: Callable[[BaseException], None]) -> Iterator[None]:
    """Ctrl-C then stops between two steps, where the run can be saved. A second one stops at once."""
    usual = signal.default_int_handler
    if threading.current_thread() is not threading.main_thread() or (
        signal.getsignal(signal.SIGINT) is not usual
    ):
        yield
        return

    def handle(*unused: object) -> None:
        signal.signal(signal.SIGINT, usual)
        stop(KeyboardInterrupt())

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


class BatchLoop:
    """An epoch is one pass over the batches. One that was broken off skips those that it has had."""

    def __init__(self, trainer: _core.Trainer, report: Reporter, options: bytes) -> None:
        self._trainer = trainer
        self._reporter = report
        self._epochs, self._steps = trainer.stop_of(options)
        self._raised: BaseException | None = None
        self._stopped = False

    def run(self, data: Iterable[Any], eval_data: Iterable[Any] | None) -> tuple[Metrics, Metrics]:
        trainer = self._trainer
        train, evaluation = _core.Totals(), _core.Totals()
        with _ctrl_c_as(self._stop):
            while not self._stopped and self._has_steps_left():
                epoch, totals, first_step = trainer.epoch + 1, _core.Totals(), trainer.step
                if self._train_epoch(data, totals):
                    trainer.epoch, trainer.step_in_epoch = epoch, 0
                if trainer.step > first_step:
                    train, evaluation = totals, _core.Totals()
                    self._report("epoch", trainer.step, epoch, 0, train.values())
                    if eval_data is not None and not self._stopped:
                        evaluation = evaluate_batches(trainer, eval_data)
                        self._report("eval", trainer.step, epoch, 0, evaluation.values())
                    trainer.score(train, evaluation)
                    if trainer.has_run_folder:
                        trainer.checkpoint()
        if self._raised is not None:
            raise self._raised
        return train.values(), evaluation.values()

    def _has_steps_left(self) -> bool:
        return (self._epochs is None or self._trainer.epoch < self._epochs) and (
            self._steps is None or self._trainer.step < self._steps
        )

    def _last_step(self, data: Iterable[Any]) -> int:
        ends = [] if self._steps is None else [self._steps]
        # A DataLoader over a stream has the method, but no length.
        with contextlib.suppress(TypeError):
            if self._epochs is not None:
                left = (self._epochs - self._trainer.epoch) * len(data)  # type: ignore[arg-type]
                ends.append(self._trainer.step - self._trainer.step_in_epoch + left)
        return min(ends, default=0)

    def _train_epoch(self, data: Iterable[Any], totals: _core.Totals) -> bool:
        """Returns whether the epoch is complete."""
        trainer = self._trainer
        epoch, taken, last_step = trainer.epoch, trainer.step_in_epoch, self._last_step(data)
        if hasattr(getattr(data, "sampler", None), "set_epoch"):
            data.sampler.set_epoch(epoch)  # type: ignore[attr-defined]
        for batch in _then_nothing(trainer, data, skip=taken):
            step = trainer.step
            # The step may make a checkpoint, which must count this batch.
            trainer.step_in_epoch = taken + 1
            try:
                metrics = trainer.train(batch, totals)
            except _core.Cancelled:
                self._stopped = True
                return False
            finally:
                taken += trainer.step - step
                trainer.step_in_epoch = taken
            if metrics is None:
                break
            self._report("step", step + 1, epoch + 1, last_step, metrics)
            if step + 1 == self._steps:
                return False
        if taken == 0:
            raise _core.InputError(
                f"there are no batches for epoch {epoch + 1}; an iterator serves only once, so give "
                "a list or a DataLoader"
            )
        return True

    def _report(self, *event: Any) -> None:  # noqa: ANN401
        try:
            if self._raised is None:
                self._reporter(*event)
        except Exception as error:
            self._stop(error)

    def _stop(self, cause: BaseException) -> None:
        self._raised = cause
        self._trainer.cancel()
