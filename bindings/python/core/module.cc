// graphrun._core: gr::Trainer for the package's own use. _core.pyi has its types.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <mutex>

#include "graphrun/base/messages.h"
#include "graphrun/bindings/python/core/arrays.h"
#include "graphrun/graph/op.h"
#include "graphrun/train/trainer/trainer.h"

namespace gr::python {
namespace {

using Clock = std::chrono::steady_clock;

// Of several batches.
struct Totals {
  Metrics metrics;
};

nb::dict ValuesOf(const Metrics& metrics) {
  nb::dict values;
  for (const auto& [name, metric] : metrics) values[nb::cast(name)] = metric.value;
  return values;
}

// Tells Python of a fit, and stops that for Ctrl-C or for what a callback raises.
class FitReporter {
 public:
  FitReporter(Trainer& trainer, nb::handle report, bool every_step)
      : trainer_(trainer), report_(report), every_step_(every_step) {}

  FitCallbacks Callbacks() {
    const auto on_step = [this](const Progress& at, const Metrics& metrics) {
      // Another thread may keep the GIL for milliseconds, so it is asked for only now and then.
      constexpr std::chrono::milliseconds kInterval(100);
      if (!every_step_ && Clock::now() < last_ + kInterval) return;
      Report("step", at, metrics);
      last_ = Clock::now();
    };
    return {.on_step = on_step,
            .on_epoch = std::bind_front(&FitReporter::Report, this, "epoch"),
            .on_eval = std::bind_front(&FitReporter::Report, this, "eval")};
  }

  void RaiseWhatStoppedIt() const {
    if (raised_) std::rethrow_exception(raised_);
  }

 private:
  // The fit goes on to the end of its step, so that it can save and the other ranks stop too.
  void Report(const char* kind, const Progress& at, const Metrics& metrics) {
    const nb::gil_scoped_acquire gil;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (!raised_) report_(kind, at.step, at.epoch, at.last_step, ValuesOf(metrics));
    } catch (const nb::python_error&) {
      raised_ = std::current_exception();
      trainer_.Cancel();
    }
  }

  Trainer& trainer_;
  const nb::handle report_;
  const bool every_step_;
  Clock::time_point last_;
  std::exception_ptr raised_;
};

// Threads take turns with it, and hold no GIL meanwhile.
class SharedTrainer {
 public:
  SharedTrainer(const nb::bytes& path, const nb::bytes& options, std::optional<int> comm) {
    const std::string file = TextOf(path);
    const std::string text = TextOf(options);
    const nb::gil_scoped_release free;
    trainer_ = comm ? std::make_shared<Trainer>(file, text, MpiHandle{*comm})
                    : std::make_shared<Trainer>(file, text);
  }

  static std::string TextOf(const nb::bytes& bytes) {
    if (std::string_view(bytes.c_str()).size() != bytes.size()) Fail("a name holds a zero byte");
    return bytes.c_str();
  }

  // The GIL guards the pointer, and a call that is under way keeps its trainer.
  std::shared_ptr<Trainer> Open() const {
    if (!trainer_) Fail("the session is closed");
    return trainer_;
  }
  void Close() { trainer_.reset(); }

  template <typename Call>
  auto With(const Call& call) {
    const std::shared_ptr<Trainer> trainer = Open();
    const nb::gil_scoped_release free;
    const std::lock_guard turn(mutex_);
    return std::invoke(call, *trainer);
  }

  // For the arguments of a call that all ranks make, so that all hear what is wrong with them.
  template <typename Read>
  auto OrRefuse(const Read& read) {
    try {
      return read();
    } catch (const std::exception&) {
      const std::exception_ptr cause = std::current_exception();
      With([&](Trainer& trainer) { trainer.Refuse(cause); });
      throw;
    }
  }

  bool uses_gpu() { return Open()->session().placed().placement->devices[0].is_gpu(); }

  Feeds RowsOf(Borrowed& borrowed, nb::handle batch) {
    return OrRefuse([&] { return borrowed.FeedsOf(batch); });
  }

 private:
  std::shared_ptr<Trainer> trainer_;
  // A callback may use the session.
  std::recursive_mutex mutex_;
};

template <std::optional<Metrics> (Trainer::*kCall)(Feeds)>
nb::object OnBatch(SharedTrainer& self, nb::handle batch, Totals* totals) {
  Borrowed borrowed(self.uses_gpu());
  Feeds rows = self.RowsOf(borrowed, batch);
  const auto metrics =
      self.With([&](Trainer& trainer) { return (trainer.*kCall)(std::move(rows)); });
  if (!metrics) return nb::none();
  if (totals != nullptr) Accumulate(totals->metrics, *metrics);
  return ValuesOf(*metrics);
}

template <void (Trainer::*kCall)(const std::string&)>
void OnPath(SharedTrainer& self, const nb::bytes& path) {
  const std::string file = self.OrRefuse([&] { return SharedTrainer::TextOf(path); });
  self.With([&](Trainer& trainer) { (trainer.*kCall)(file); });
}

nb::tuple Fit(SharedTrainer& self, nb::handle data, nb::handle eval_data, const nb::bytes& options,
              nb::handle report, bool every_step) {
  Borrowed borrowed(self.uses_gpu());
  const Feeds rows = self.RowsOf(borrowed, data);
  const Feeds eval_rows = self.RowsOf(borrowed, eval_data);
  const std::string text = self.OrRefuse([&] { return SharedTrainer::TextOf(options); });
  const std::shared_ptr<Trainer> open = self.Open();
  FitReporter reporter(*open, report, every_step);
  const FitResult result = self.With([&](Trainer& trainer) {
    try {
      return trainer.Fit(rows, eval_rows, text, reporter.Callbacks());
    } catch (const Cancelled&) {
      return FitResult{trainer.loop().train, trainer.loop().eval};
    }
  });
  reporter.RaiseWhatStoppedIt();
  return nb::make_tuple(ValuesOf(result.train), ValuesOf(result.eval));
}

// Of the variables that training changes.
std::vector<std::string> WrittenNames(Trainer& trainer) {
  const GraphDef& graph = trainer.session().graph();
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    for (const int i : WrittenInputs({graph, node})) names.push_back(graph.NameOf(node.inputs[i]));
  }
  return names;
}

void BindErrors(nb::module_& module) {
  // Those that are registered later are tried first.
  const nb::exception<Error> error(module, "Error");
  const auto also = [&](PyObject* built_in) { return nb::make_tuple(error, nb::handle(built_in)); };
  const nb::exception<InputError> input(module, "InputError", also(PyExc_ValueError));
  const nb::exception<RunError> run(module, "RunError", also(PyExc_RuntimeError));
  const nb::exception<NumericsError> numerics(module, "NumericsError", run);
  const nb::exception<Cancelled> cancelled(module, "Cancelled", error);
}

void BindTraining(nb::class_<SharedTrainer>& trainer) {
  const auto anything = [](const char* name) { return nb::arg(name).none(); };
  trainer.def("train", OnBatch<&Trainer::Train>, anything("batch"), anything("totals") = nb::none())
      .def("evaluate", OnBatch<&Trainer::Evaluate>, anything("batch"),
           anything("totals") = nb::none())
      .def("fit", Fit, anything("data"), anything("eval_data"), nb::arg("options"),
           nb::arg("report"), nb::arg("every_step"));
  trainer.def(
      "run",
      [](SharedTrainer& self, nb::handle batch, const std::vector<std::string>& fetches) {
        Borrowed borrowed(self.uses_gpu());
        Feeds rows = borrowed.FeedsOf(batch);
        return ToNumPy(self.With([&](Trainer& one) { return one.Run(std::move(rows), fetches); }));
      },
      anything("batch"), nb::arg("fetches"));
  trainer.def(
      "evaluate_all",
      [](SharedTrainer& self, nb::handle data, const nb::bytes& options) {
        Borrowed borrowed(self.uses_gpu());
        const Feeds rows = self.RowsOf(borrowed, data);
        const std::string text = self.OrRefuse([&] { return SharedTrainer::TextOf(options); });
        return ValuesOf(self.With([&](Trainer& one) { return one.EvaluateAll(rows, text); }));
      },
      anything("data"), nb::arg("options"));
  trainer.def(
      "remember",
      [](SharedTrainer& self, nb::handle batch) {
        Borrowed borrowed(self.uses_gpu());
        Feeds rows = borrowed.FeedsOf(batch);
        self.With([&](Trainer& one) { one.Remember(std::move(rows)); });
      },
      anything("batch"));
  trainer.def("train_on_sample", [](SharedTrainer& self) -> nb::object {
    const std::optional<Metrics> metrics = self.With(&Trainer::TrainOnSample);
    return metrics ? nb::object(ValuesOf(*metrics)) : nb::none();
  });
  trainer.def("stop_of", [](SharedTrainer& self, const nb::bytes& options) {
    const std::string text = SharedTrainer::TextOf(options);
    return self.With([&](Trainer& one) {
      const FitOptions fit = one.FitOptionsFor(text);
      const int64_t usual = std::max<int64_t>(one.session().placed().defaults.epochs, 1);
      return std::pair(fit.epochs || fit.steps ? fit.epochs : usual, fit.steps);
    });
  });
  trainer.def("refuse", [](SharedTrainer& self, const std::string& cause) {
    self.With(
        [&](Trainer& one) { one.Refuse(std::make_exception_ptr(InputError(ErrorText(cause)))); });
  });
  trainer.def("cancel", [](SharedTrainer& self) { self.Open()->Cancel(); })
      .def("forget_cancel", [](SharedTrainer& self) { self.Open()->ForgetCancel(); });
}

void BindState(nb::class_<SharedTrainer>& trainer) {
  trainer.def("save_weights", OnPath<&Trainer::SaveWeights>)
      .def("load_weights", OnPath<&Trainer::LoadWeights>)
      .def("save_checkpoint", OnPath<&Trainer::SaveCheckpoint>)
      .def("load_checkpoint", OnPath<&Trainer::LoadCheckpoint>)
      .def("checkpoint", [](SharedTrainer& self) { self.With(&Trainer::Checkpoint); });
  trainer.def("weights", [](SharedTrainer& self, bool best) {
    return ToNumPy(self.With([&](Trainer& one) { return one.Weights(best); }));
  });
  trainer.def("set_weights", [](SharedTrainer& self, nb::handle weights) {
    Borrowed borrowed(self.uses_gpu());
    TensorMap named;
    for (const auto& [name, value] : self.RowsOf(borrowed, weights)) named.emplace(name, value);
    self.With([&](Trainer& one) { one.SetWeights(named); });
  });
  trainer.def("keep", [](SharedTrainer& self, const std::string& name, nb::handle array) {
    Borrowed borrowed(self.uses_gpu());
    const Tensor view = borrowed.View(array);
    self.With([&](Trainer& one) { one.Keep(name, view); });
  });
  trainer.def("kept", [](SharedTrainer& self, const std::string& name) {
    return ToNumPy(self.With([&](Trainer& one) { return one.Kept(name).Clone(); }));
  });
  trainer.def("note_training", [](SharedTrainer& self, const Totals& totals) {
    self.With([&](Trainer& one) { one.loop().train = totals.metrics; });
  });
  trainer.def("note_evaluation", [](SharedTrainer& self, const Totals& totals) {
    self.With([&](Trainer& one) { one.loop().eval = totals.metrics; });
  });
}

void BindQuestions(nb::class_<SharedTrainer>& trainer) {
  const auto ask = [](auto question) {
    return [question](SharedTrainer& self) { return self.With(question); };
  };
  trainer.def("take_notes", ask(&Trainer::TakeNotes))
      .def_prop_ro("input_names", ask(&Trainer::input_names))
      .def_prop_ro("written_names", ask(WrittenNames))
      .def_prop_ro("has_run_folder", ask(&Trainer::has_run_folder))
      .def_prop_ro("rank", ask([](Trainer& one) { return one.session().rank(); }))
      .def_prop_ro("workers", ask([](Trainer& one) { return one.session().workers(); }))
      .def_prop_ro("step", ask([](Trainer& one) { return one.session().step(); }));
  trainer.def_prop_rw("epoch", ask([](Trainer& one) { return one.session().epoch(); }),
                      [](SharedTrainer& self, int64_t epoch) {
                        self.With([&](Trainer& one) { one.session().set_epoch(epoch); });
                      });
  trainer.def_prop_rw("step_in_epoch", ask([](Trainer& one) { return one.loop().step_in_epoch; }),
                      [](SharedTrainer& self, int64_t step) {
                        self.With([&](Trainer& one) { one.loop().step_in_epoch = step; });
                      });
}

}  // namespace
}  // namespace gr::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  namespace nb = nanobind;
  using gr::python::SharedTrainer;
  using gr::python::Totals;
  // A session may well be alive when the interpreter ends.
  nb::set_leak_warnings(false);
  gr::python::BindErrors(module);
  nb::class_<Totals>(module, "Totals").def(nb::init<>()).def("values", [](const Totals& totals) {
    return gr::python::ValuesOf(totals.metrics);
  });
  nb::class_<SharedTrainer> trainer(module, "Trainer");
  trainer
      .def(nb::init<nb::bytes, nb::bytes, std::optional<int>>(), nb::arg("path"),
           nb::arg("options"), nb::arg("comm").none())
      .def("close", &SharedTrainer::Close);
  gr::python::BindTraining(trainer);
  gr::python::BindState(trainer);
  gr::python::BindQuestions(trainer);
}
