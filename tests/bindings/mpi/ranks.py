"""A session on three ranks of mpi4py."""

import sys

import graphrun
import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank = world.Get_rank()
features = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
prices = features.sum(axis=1)
own = (features[2 * rank : 2 * rank + 2], prices[2 * rank : 2 * rank + 2])


def raises(kind, part, call):
    try:
        call()
    except kind as error:
        assert part in str(error), error
    else:
        raise AssertionError(f"nothing says {part}")


def broken_batches():
    yield own
    if rank == 1:
        raise KeyError("lost")
    yield own


raises(graphrun.InputError, "MPI_COMM_NULL", lambda: graphrun.Session("", comm=MPI.COMM_NULL))
lone = graphrun.Session(sys.argv[1], devices="cpu:0")
raises(graphrun.InputError, "alone=1", lambda: lone.train(own))

session = graphrun.Session(sys.argv[1], comm=world, devices="cpu:0")
raises(graphrun.InputError, "worker 1", lambda: session.train(("a", "b") if rank == 1 else own))
alone = graphrun.Session(sys.argv[1], devices="cpu:0", towers=3, alone=True)
assert session.train(own) == alone.train((features, prices))
for name, value in alone.weights().items():
    assert value.tobytes() == session.weights()[name].tobytes()

# The ranks have no, two and four batches.
metrics = session.fit([own] * (2 * rank), [own] * rank, epochs=2, progress=False)
assert (session.step, session.epoch) == (1 + 2 * 4, 2)
assert (metrics["num_samples_in_batch"], metrics["eval/num_samples_in_batch"]) == (12 / 4, 6 / 2)

stop = [lambda event: rank == 2 and event.step == 11 and session.stop()]
session.fit([own] * 4, epochs=9, callbacks=stop, progress=False)
assert session.step == 11
other = graphrun.Session(sys.argv[1], comm=world, devices="cpu:0")
kind = KeyError if rank == 1 else graphrun.InputError
raises(kind, "lost", lambda: other.fit(broken_batches(), progress=False))
assert other.train(own) and other.step == 2
