#include "graphrun/bindings/c/c_api.h"

#include <algorithm>
#include <atomic>

#include "graphrun/base/files.h"
#include "graphrun/bindings/c/arrays.h"
#include "graphrun/bindings/c/option_text.h"
#include "graphrun/train/checkpoint/checkpoint.h"
#include "graphrun/train/fit.h"
#include "graphrun/train/load_model.h"
#include "graphrun/train/model_files.h"

struct graphrun_session {
  std::string path;
  gr::ModelOptions options;
  gr::LoadedModel model;
  gr::Session session;
  // The session as it was opened, if a stored file has needed another.
  std::optional<gr::Session> first_session;
  // For graphrun_list(). The names point into the session as it was opened.
  std::map<int, std::vector<graphrun_array>> lists;
  gr::Metrics metrics;
  gr::TensorMap results;
  std::atomic<bool> cancel_wanted = false;
  mutable std::atomic_flag in_use;
};

namespace gr::c_api {
namespace {

static_assert(std::atomic<bool>::is_always_lock_free, "a signal handler may cancel");

// As many as a checkpoint can hold.
constexpr int64_t kMostEpochs = int64_t{1} << 60;

struct Cancelled : Error {
  Cancelled() : Error("the training was cancelled") {}
};

thread_local std::string last_error;

graphrun_status Report(graphrun_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // Short enough to need none.
  }
  return status;
}

template <typename Call>
graphrun_status StatusOf(const Call& call) noexcept {
  try {
    call();
    return GRAPHRUN_OK;
  } catch (const Cancelled& error) {
    return Report(GRAPHRUN_CANCELLED, error.what());
  } catch (const InputError& error) {
    return Report(GRAPHRUN_INPUT_ERROR, error.what());
  } catch (const NumericsError& error) {
    return Report(GRAPHRUN_NUMERICS_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return Report(GRAPHRUN_RUN_ERROR, "out of memory");
  } catch (const std::exception& error) {
    return Report(GRAPHRUN_RUN_ERROR, error.what());
  } catch (...) {
    return Report(GRAPHRUN_RUN_ERROR, "an unknown error");
  }
}

template <typename T>
T* Given(T* argument, const char* name) {
  if (argument == nullptr) Fail("the argument '{}' is null", name);
  return argument;
}

// The same for a call that has the session to itself.
template <typename Call>
graphrun_status StatusOf(const graphrun_session* session, const Call& call) noexcept {
  if (session == nullptr) return Report(GRAPHRUN_INPUT_ERROR, "the argument 'session' is null");
  if (session->in_use.test_and_set(std::memory_order_acquire)) {
    return Report(GRAPHRUN_INPUT_ERROR, "another call is using the session");
  }
  const graphrun_status status = StatusOf(call);
  session->in_use.clear(std::memory_order_release);
  return status;
}

Feeds FeedsOf(const graphrun_array* arrays, size_t count) {
  Feeds feeds;
  for (auto& [name, view] : ViewsOf(arrays, count, "feeds")) feeds.emplace_back(name, view);
  return feeds;
}

// Once the towers' rows are joined, the placed graph no longer knows them for the batch.
const TensorType& OutputType(const Session& session, size_t index) {
  const TensorType& given = session.graph().type(session.graph().outputs[index].value);
  if (std::ranges::count(given.shape, kBatch) > 0) return given;
  return session.placed().type(session.placed().outputs[index].value);
}

std::map<int, std::vector<graphrun_array>> ListsOf(const Session& session) {
  std::vector<graphrun_array> inputs;
  for (const auto& [name, type] : session.inputs()) inputs.push_back(ArrayOf(name.c_str(), type));
  const GraphDef& placed = session.placed();
  std::vector<graphrun_array> outputs;
  outputs.reserve(placed.outputs.size());
  for (size_t i = 0; i < placed.outputs.size(); ++i) {
    outputs.push_back(ArrayOf(placed.outputs[i].name.c_str(), OutputType(session, i)));
  }
  std::vector<graphrun_array> metrics;
  metrics.reserve(placed.metrics.size());
  for (const MetricDef& metric : placed.metrics) {
    metrics.push_back(ArrayOf(metric.name.c_str(), {kFloat64, {}}));
  }
  return {{GRAPHRUN_INPUTS, inputs}, {GRAPHRUN_OUTPUTS, outputs}, {GRAPHRUN_METRICS, metrics}};
}

std::unique_ptr<graphrun_session> Open(const char* path, const char* text) {
  const OptionText options(
      text, {"towers", "devices", "threads", "devices-per-split", "micro-batches", "seed", "lr",
             "loss", "optimizer", "as-exported"});
  const SessionOptions layout = {
      .towers = options.Number<int>("towers").value_or(0),
      .devices = options.Text("devices"),
      .threads = options.Number<int>("threads").value_or(0),
      .devices_per_split = options.Number<int>("devices-per-split").value_or(0),
      .micro_batches = options.Number<int>("micro-batches").value_or(0),
      .seed = options.Number<uint64_t>("seed").value_or(0),
      .rate = options.Number<double>("lr"),
  };
  ModelOptions how = {
      .as_exported = options.Choice("as-exported", {"0", "1"}) == "1",
      .loss = options.Choice("loss", {"cross-entropy", "mse", "bce", "l1", "huber", "output"}),
      .optimizer = options.Choice("optimizer", {"sgd", "adam", "adamw", "lbfgs"}),
      .rate = layout.rate};
  how.to_train = !how.loss.empty() || !how.optimizer.empty();
  const LoadedModel model = LoadModel(path, how);
  std::unique_ptr<graphrun_session> opened(
      new graphrun_session{path, how, model, Session(model.graph, layout)});
  opened->lists = ListsOf(opened->session);
  return opened;
}

// Calls `load`, on a new session if the file that `field` is to name needs an earlier import.
void LoadStored(graphrun_session& self, std::string ModelOptions::*field, const std::string& path,
                const std::function<void(Session&)>& load) {
  try {
    load(self.session);
  } catch (const InputError&) {
    if (!self.model.onnx) throw;
    ModelOptions options = self.options;
    options.*field = path;
    const LoadedModel model = LoadModel(self.path, options);
    if (model.import_version == self.model.import_version) throw;
    Session session(model.graph, self.session.options());
    load(session);
    std::swap(session, self.session);
    if (!self.first_session) self.first_session = std::move(session);
    self.model = model;
  }
}

void FitUnlessCancelled(graphrun_session& self, const Dataset& data, const char* text) {
  const OptionText options(text, {"epochs", "steps", "batch", "shuffle"});
  bool cancelled = false;
  const auto should_stop = [&] {
    cancelled = cancelled || self.cancel_wanted.exchange(false);
    return cancelled;
  };
  const FitResult result = Fit(self.session, data,
                               {.epochs = options.Number<int64_t>("epochs"),
                                .steps = options.Number<int64_t>("steps"),
                                .batch = options.Number<int64_t>("batch").value_or(0),
                                .shuffle = options.Choice("shuffle", {"0", "1"}) != "0",
                                .callbacks = {{.should_stop = should_stop}}});
  self.metrics = result.train;
  if (cancelled) throw Cancelled();
}

const Metric& MetricNamed(const graphrun_session& self, const std::string& name) {
  if (const auto found = self.metrics.find(name); found != self.metrics.end()) return found->second;
  std::vector<std::string> known;
  for (const MetricDef& metric : self.session.placed().metrics) known.push_back(metric.name);
  if (std::ranges::count(known, name) > 0) {
    Fail("the metric '{}' has no value: train or evaluate first", name);
  }
  Fail("the graph has no metric '{}'; it has {}", name, known.empty() ? "none" : Join(known));
}

}  // namespace
}  // namespace gr::c_api

using gr::c_api::Given;
using gr::c_api::StatusOf;

const char* graphrun_version() { return GRAPHRUN_VERSION; }

const char* graphrun_last_error() { return gr::c_api::last_error.c_str(); }

graphrun_status graphrun_open(const char* path, const char* options, graphrun_session** session) {
  return StatusOf([&] {
    *Given(session, "session") = nullptr;
    *session = gr::c_api::Open(Given(path, "path"), options).release();
  });
}

void graphrun_close(graphrun_session* session) { delete session; }

graphrun_status graphrun_list(const graphrun_session* session, int which,
                              const graphrun_array** arrays, size_t* count) {
  return StatusOf(session, [&] {
    const auto list = session->lists.find(which);
    if (list == session->lists.end()) gr::Fail("there is no list {}", which);
    *Given(arrays, "arrays") = list->second.data();
    *Given(count, "count") = list->second.size();
  });
}

graphrun_status graphrun_train(graphrun_session* session, const graphrun_array* feeds,
                               size_t count) {
  return StatusOf(session, [&] {
    session->metrics.clear();
    if (session->cancel_wanted.exchange(false)) throw gr::c_api::Cancelled();
    session->metrics = session->session.Train(gr::c_api::FeedsOf(feeds, count));
  });
}

graphrun_status graphrun_evaluate(graphrun_session* session, const graphrun_array* feeds,
                                  size_t count) {
  return StatusOf(session, [&] {
    session->metrics.clear();
    session->metrics = session->session.Evaluate(gr::c_api::FeedsOf(feeds, count));
  });
}

graphrun_status graphrun_fit(graphrun_session* session, const graphrun_array* data, size_t count,
                             const char* options) {
  return StatusOf(session, [&] {
    session->metrics.clear();
    const gr::Dataset rows(gr::c_api::ViewsOf(data, count, "data"));
    gr::c_api::FitUnlessCancelled(*session, rows, options);
  });
}

void graphrun_cancel(graphrun_session* session) {
  if (session != nullptr) session->cancel_wanted = true;
}

graphrun_status graphrun_metric(const graphrun_session* session, const char* name, double* value,
                                double* weight) {
  return StatusOf(session, [&] {
    const gr::Metric& metric = gr::c_api::MetricNamed(*session, Given(name, "name"));
    *Given(value, "value") = metric.value;
    if (weight != nullptr) *weight = metric.weight;
  });
}

graphrun_status graphrun_run(graphrun_session* session, const graphrun_array* feeds, size_t count,
                             graphrun_array* results, size_t result_count) {
  return StatusOf(session, [&] {
    if (result_count == 0) gr::Fail("there is nothing to compute: name at least one result");
    const std::vector<std::string> names = gr::c_api::NamesOf(results, result_count, "results");
    session->results = session->session.Run(gr::c_api::FeedsOf(feeds, count), names);
    for (size_t i = 0; i < result_count; ++i) {
      const gr::Tensor& result = session->results.at(names[i]);
      results[i] = gr::c_api::ArrayOf(results[i].name, result.type(), result.raw());
    }
  });
}

graphrun_status graphrun_progress(const graphrun_session* session, int64_t* steps,
                                  int64_t* epochs) {
  return StatusOf(session, [&] {
    if (steps != nullptr) *steps = session->session.step();
    if (epochs != nullptr) *epochs = session->session.epoch();
  });
}

graphrun_status graphrun_set_epochs(graphrun_session* session, int64_t epochs) {
  return StatusOf(session, [&] {
    if (epochs < 0 || epochs > gr::c_api::kMostEpochs)
      gr::Fail("a session cannot count {} epochs", epochs);
    session->session.set_epoch(epochs);
  });
}

graphrun_status graphrun_save_weights(graphrun_session* session, const char* path) {
  return StatusOf(
      session, [&] { gr::SaveModel(session->session, Given(path, "path"), session->model.onnx); });
}

graphrun_status graphrun_load_weights(graphrun_session* session, const char* path) {
  return StatusOf(session, [&] {
    gr::c_api::LoadStored(*session, &gr::ModelOptions::weights, Given(path, "path"),
                          [&](gr::Session& into) { gr::LoadWeights(into, path); });
  });
}

graphrun_status graphrun_save_checkpoint(graphrun_session* session, const char* path) {
  return StatusOf(session, [&] {
    if (gr::Extension(Given(path, "path")) != ".safetensors") {
      gr::Fail("{}: expected a name that ends in .safetensors", path);
    }
    gr::SaveCheckpoint(session->session, path);
  });
}

graphrun_status graphrun_load_checkpoint(graphrun_session* session, const char* path) {
  return StatusOf(session, [&] {
    gr::c_api::LoadStored(*session, &gr::ModelOptions::resume, Given(path, "path"),
                          [&](gr::Session& into) { gr::RestoreCheckpoint(into, path); });
  });
}
