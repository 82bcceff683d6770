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


def _length(batches: Any) -> int | None:  # noqa: ANN401
    # A DataLoader over a stream has the method, but no length.
    with contextlib.suppress(TypeError):
        return len(batches)
    return None


def evaluate_batches(trainer: _core.Trainer, batches: Iterable[Any]) -> Metrics:
    totals = _core.Totals()
    for batch in _then_nothing(trainer, batches):
        if trainer.evaluate(batch, totals) is None:
            break
    if not totals.values():
        raise _core.InputError(
            "there are no batches to evaluate on; an iterator serves only once, so give a list "
            "or a DataLoader"
        )
    trainer.note_evaluation(totals)
    return totals.values()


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
    """An epoch is one pass over the batches."""

    def __init__(self, trainer: _core.Trainer, report: Reporter, options: bytes) -> None:
        self._trainer = trainer
        self._reporter = report
        self._epochs, self._steps = trainer.stop_of(options)
        self._raised: BaseException | None = None
        self._stopped = False

    def run(
        self, data: Iterable[Any], evaluate: Callable[[], Metrics] | None
    ) -> tuple[Metrics, Metrics]:
        trainer = self._trainer
        results: tuple[Metrics, Metrics] = {}, {}
        saved_step = trainer.step
        try:
            with _ctrl_c_as(self._stop):
                while not self._stopped and self._has_steps_left():
                    epoch, totals = trainer.epoch + 1, _core.Totals()
                    if self._train_epoch(data, totals):
                        trainer.epoch, trainer.step_in_epoch = epoch, 0
                    if trainer.step > saved_step:
                        results = self._end_epoch(epoch, totals, evaluate)
                        saved_step = trainer.step
        except BaseException:
            if trainer.has_run_folder and trainer.step > saved_step:
                with contextlib.suppress(_core.Error):
                    trainer.checkpoint()
            # A terminal's Ctrl-C also ends a DataLoader's workers.
            if self._raised is None:
                raise
        if self._raised is not None:
            raise self._raised
        return results

    def _end_epoch(
        self, epoch: int, totals: _core.Totals, evaluate: Callable[[], Metrics] | None
    ) -> tuple[Metrics, Metrics]:
        trainer = self._trainer
        self._report("epoch", trainer.step, epoch, 0, totals.values())
        evaluation = evaluate() if evaluate is not None and not self._stopped else {}
        if evaluation:
            self._report("eval", trainer.step, epoch, 0, evaluation)
        trainer.note_training(totals)
        if trainer.has_run_folder:
            trainer.checkpoint()
        return totals.values(), evaluation

    def _has_steps_left(self) -> bool:
        return (self._epochs is None or self._trainer.epoch < self._epochs) and (
            self._steps is None or self._trainer.step < self._steps
        )

    def _last_step(self, length: int | None) -> int:
        ends = [] if self._steps is None else [self._steps]
        if self._epochs is not None and length is not None:
            left = (self._epochs - self._trainer.epoch) * length
            ends.append(self._trainer.step - self._trainer.step_in_epoch + left)
        return min(ends, default=0)

    def _train_epoch(self, data: Iterable[Any], totals: _core.Totals) -> bool:
        """Returns whether the epoch is complete."""
        trainer = self._trainer
        # Another rank may have more batches.
        length = _length(data) if trainer.workers == 1 else None
        if length is not None and trainer.step_in_epoch > length:
            trainer.step_in_epoch = 0
        epoch, taken, last_step = trainer.epoch, trainer.step_in_epoch, self._last_step(length)
        for holder in (data, getattr(data, "batch_sampler", None)):
            if set_epoch := getattr(getattr(holder, "sampler", None), "set_epoch", None):
                set_epoch(epoch)
        # An iterator goes on from where it is, and anything else starts anew.
        for batch in _then_nothing(trainer, data, skip=0 if isinstance(data, Iterator) else taken):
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
                return taken == length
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
        except (Exception, SystemExit) as error:
            self._stop(error)

    def _stop(self, cause: BaseException) -> None:
        self._raised = cause
        self._trainer.cancel()
