"""graphrun.Session with NumPy alone. tests/peers/python_with_torch.py has what needs PyTorch."""

import ast
import contextlib
import io
import json
import os
import signal
import tempfile
import threading
import time
import unittest
from pathlib import Path

import graphrun
import numpy as np
from graphrun import _core

ROOT = Path(__file__).resolve().parents[3]
REFERENCE = ROOT / "tests/reference"
HOUSES = ROOT / "examples/graphs/csv_regression.pbtxt"
FEATURES = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
PRICES = FEATURES.sum(axis=1, keepdims=True)
ROWS = (FEATURES, PRICES)
BATCHES = [(FEATURES[i : i + 4], PRICES[i : i + 4]) for i in (0, 4, 8)]


def houses(**options):
    return graphrun.Session(HOUSES, devices="cpu:0", **options)


def bytes_of(session):
    return {name: value.tobytes() for name, value in session.weights().items()}


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Session(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def test_follows_the_losses_of_pytorch(self):
        session = graphrun.Session(
            REFERENCE / "resnet.onnx", towers=4, loss="cross-entropy", optimizer="sgd", lr=0.05
        )
        events = []
        data = REFERENCE / "resnet.data.safetensors"
        session.fit(
            data, epochs=2, batch=16, shuffle=False, callbacks=[events.append], progress=False
        )
        expected = json.loads((REFERENCE / "resnet.losses.json").read_text())
        losses = [event.metrics["loss"] for event in events if event.kind == "step"]
        np.testing.assert_allclose(losses, expected, rtol=1e-3)
        self.assertEqual([(e.step, e.epoch) for e in events if e.kind == "epoch"], [(3, 1), (6, 2)])

    def test_takes_arrays_however_they_lie(self):
        session = houses()
        expected = session.run({"features": FEATURES})["price"]
        self.assertEqual((expected.shape, expected.dtype), ((12, 1), np.float32))
        records = np.zeros(12, [("flag", "u1"), ("features", "f4", 4)])
        records["features"] = FEATURES
        shifted = np.frombuffer(b"\0" + FEATURES.tobytes(), np.float32, offset=1).reshape(12, 4)
        for same in [
            OnlyDlpack(FEATURES),
            np.asfortranarray(FEATURES),
            np.repeat(FEATURES, 2, axis=1)[:, ::2],
            FEATURES[::-1].copy()[::-1],
            FEATURES.astype(">f8"),
            FEATURES.tolist(),
            records["features"],
            shifted,
        ]:
            np.testing.assert_array_equal(session.run({"features": same})["price"], expected)
        self.assertEqual(session.run(FEATURES[:0])["price"].shape, (0, 1))

    def test_copies_no_dense_array(self):
        """A copy would not see what a callback writes into it."""
        prices = PRICES.copy()
        overwrite = [lambda event: event.kind == "epoch" and prices.fill(1e6)]
        metrics = houses().fit(
            ROWS, (FEATURES, OnlyDlpack(prices)), steps=1, callbacks=overwrite, progress=False
        )
        self.assertGreater(metrics["eval/loss"], 1e11)

    def test_refuses_what_is_wrong_and_goes_on(self):
        session = houses()
        for batch, cause in [
            ({"feature": FEATURES, "labels": PRICES}, "no input 'feature'"),
            ({"features": FEATURES}, "'labels' is needed"),
            ((FEATURES.T, PRICES), r"float32\[4,12\]"),
            ((FEATURES.astype(complex), PRICES), "array 0 of the batch: its elements"),
            ({"features": ["a"], "labels": PRICES}, "no array of numbers"),
            ({"features": [[1], [1, 2]], "labels": PRICES}, "no array"),
            ({1: FEATURES}, "the key 1"),
            ((FEATURES, PRICES, PRICES), "too many"),
        ]:
            with self.assertRaisesRegex(graphrun.InputError, cause):
                session.train(batch)
        with self.assertRaises(graphrun.NumericsError):
            session.train((FEATURES, PRICES * np.nan))
        with self.assertRaisesRegex(ValueError, "did you mean 'towers'"):
            houses(tower=2)
        with self.assertRaisesRegex(graphrun.InputError, "serves only once"):
            houses().fit(iter(BATCHES), epochs=2, progress=False)
        with self.assertRaisesRegex(graphrun.InputError, "take no batch"):
            session.fit(BATCHES, batch=2)
        self.assertEqual(session.train(ROWS), houses().train(ROWS))
        session.close()
        with self.assertRaisesRegex(graphrun.Error, "closed"):
            session.train(ROWS)

    def test_batches_give_the_bytes_and_metrics_of_whole_arrays(self):
        whole, cut = houses(towers=2), houses(towers=2)
        expected = whole.fit(ROWS, ROWS, epochs=3, batch=4, shuffle=False, progress=False)
        shown = io.StringIO()
        with contextlib.redirect_stderr(shown):
            self.assertEqual(cut.fit(BATCHES, BATCHES, epochs=3), expected)
        self.assertEqual(bytes_of(cut), bytes_of(whole))
        self.assertIn("epoch 3  step 9  loss", shown.getvalue())
        self.assertEqual(cut.evaluate(BATCHES), whole.evaluate(ROWS, batch=4))

    def test_ctrl_c_or_a_callback_stops_a_fit_that_then_resumes(self):
        def interrupt(session):
            signal.raise_signal(signal.SIGINT)

        def fail(session):
            raise KeyError

        stops = {KeyboardInterrupt: interrupt, KeyError: fail, None: graphrun.Session.stop}
        for data, options in [(ROWS, {"batch": 4}), (BATCHES, {})]:
            unbroken = houses()
            unbroken.fit(data, epochs=4, progress=False, **options)
            for error, stop in stops.items():
                run = self.folder / f"{len(options)} {stop.__name__}'s run"
                with houses(run_dir=run) as session:
                    at_five = [
                        lambda e, s=session, stop=stop: e.kind == "step" and e.step == 5 and stop(s)
                    ]
                    with self.assertRaises(error) if error else contextlib.nullcontext():
                        session.fit(data, epochs=4, callbacks=at_five, progress=False, **options)
                with houses(run_dir=run) as session:
                    self.assertEqual(session.step, 5)
                    session.fit(data, epochs=4, progress=False, **options)
                    self.assertEqual(bytes_of(session), bytes_of(unbroken))

    def test_an_iterator_goes_on_and_other_batches_start_anew(self):
        stream, session = iter(BATCHES * 4), houses()
        for steps in (3, 6, 9):
            session.fit(stream, steps=steps, progress=False)
        self.assertEqual(len(list(stream)), 3)
        metrics = session.fit(BATCHES, list(ROWS), steps=12, progress=False)
        self.assertEqual((session.step, session.epoch), (12, 1))
        self.assertEqual(metrics["eval/loss"], session.evaluate(ROWS)["loss"])

    def test_a_loader_or_an_evaluation_that_fails_loses_no_step(self):
        def failing():
            yield from BATCHES[:2]
            raise OSError

        cases = [(failing(), None, OSError, 2), (BATCHES, [FEATURES], graphrun.InputError, 3)]
        for data, eval_data, error, step in cases:
            run = self.folder / str(step)
            with houses(run_dir=run) as session, self.assertRaises(error):
                session.fit(data, eval_data, progress=False)
            self.assertEqual(houses(run_dir=run).step, step)

    def test_a_callback_may_keep_and_save_at_the_end_of_an_epoch(self):
        def save(event):
            session.keep("step", event.step)
            if (event.kind, event.step) == ("step", 3):
                session.save_checkpoint(self.folder / "3.safetensors")

        with houses(run_dir=self.folder / "run", batch=4) as session:
            session.fit(ROWS, epochs=2, callbacks=[save], progress=False)
            resumed = houses(batch=4)
            resumed.load_checkpoint(self.folder / "3.safetensors")
            resumed.fit(ROWS, epochs=2, progress=False)
            self.assertEqual(bytes_of(resumed), bytes_of(session))
        self.assertEqual(houses(run_dir=self.folder / "run").kept("step"), 6)

    def test_other_threads_run_meanwhile_and_ctrl_c_is_heard(self):
        def interrupt():
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)

        session = houses()
        threading.Thread(target=interrupt).start()
        with self.assertRaises(KeyboardInterrupt):
            session.fit(ROWS, epochs=10**9, progress=False)
        self.assertTrue(session.train(ROWS))

    def test_threads_may_share_a_session(self):
        session = houses()
        threads = [
            threading.Thread(target=lambda: [session.train(ROWS) for _ in range(200)])
            for _ in range(3)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(session.step, 600)

    def test_weights_and_state_travel(self):
        session, other = houses(reservoir=8, batch=4), houses(seed=1)
        self.assertEqual(session.train_on_sample(), {})
        session.remember(ROWS)
        self.assertEqual(session.train_on_sample()["num_samples_in_batch"], 4)
        other.set_weights(session.weights())
        self.assertEqual(bytes_of(other), bytes_of(session))
        session.keep("place", np.arange(3))
        session.save_checkpoint(self.folder / "all.safetensors")
        resumed = houses(reservoir=8, batch=4)
        resumed.load_checkpoint(self.folder / "all.safetensors")
        self.assertEqual(resumed.train_on_sample(), session.train_on_sample())
        self.assertEqual(resumed.kept("place").tolist(), [0, 1, 2])

    def test_the_stub_names_what_the_module_has(self):
        stub = ast.parse((ROOT / "bindings/python/graphrun/_core.pyi").read_text())
        classes = {node.name: node for node in stub.body if isinstance(node, ast.ClassDef)}
        self.assertEqual(set(classes), {name for name in dir(_core) if name[0] != "_"})
        named = {getattr(one, "name", None) or one.target.id for one in classes["Trainer"].body}
        self.assertEqual(named - {"__init__"}, {n for n in dir(_core.Trainer) if n[0] != "_"})


if __name__ == "__main__":
    unittest.main()
