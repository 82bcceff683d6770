#include "graphrun/bindings/c/c_api.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/bindings/c/arrays.h"
#include "graphrun/train/trainer/trainer.h"

struct graphrun_session {
  gr::Trainer trainer;
  // For graphrun_list(), whose names point into the set.
  std::set<std::string> names;
  std::map<int, std::vector<graphrun_array>> lists;
  gr::Metrics metrics;
  gr::TensorMap results;
  std::string notes;
  mutable std::atomic_flag in_use;
};

namespace gr::c_api {
namespace {

// As many as a checkpoint can hold.
constexpr int64_t kMostEpochs = int64_t{1} << 60;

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

// So that a session that is closed, or never was one, is an error. Never destroyed, since a host
// may close one as it exits.
struct OpenSessions {
  std::mutex mutex;
  std::set<const graphrun_session*> all;
};

OpenSessions& TheOpenSessions() {
  static auto* const sessions = new OpenSessions;
  return *sessions;
}

// Null once the caller has the session to itself; else why it cannot.
const char* Claim(const graphrun_session* session) {
  if (session == nullptr) return "the argument 'session' is null";
  const std::lock_guard lock(TheOpenSessions().mutex);
  if (!TheOpenSessions().all.contains(session)) return "the argument 'session' is no open session";
  if (session->in_use.test_and_set(std::memory_order_acquire))
    return "another call is using the session";
  return nullptr;
}

// The same for a call that has the session to itself.
template <typename Call>
graphrun_status StatusOf(const graphrun_session* session, const Call& call) noexcept {
  if (const char* refusal = Claim(session)) return Report(GRAPHRUN_INPUT_ERROR, refusal);
  const graphrun_status status = StatusOf(call);
  session->in_use.clear(std::memory_order_release);
  return status;
}

// For the arguments of a call that all ranks make, so that all hear what is wrong with them.
template <typename Read>
auto OrRefuse(graphrun_session& self, const Read& read) {
  try {
    return read();
  } catch (const std::exception&) {
    self.trainer.Refuse(std::current_exception());
  }
}

Feeds RowsOf(graphrun_session& self, const graphrun_array* arrays, size_t count, const char* what) {
  return OrRefuse(self, [&] { return FeedsOf(self.trainer.session(), arrays, count, what); });
}

std::string TextOf(const char* text) { return text != nullptr ? text : ""; }

graphrun_status WithPath(graphrun_session* session, void (Trainer::*call)(const std::string&),
                         const char* path) {
  return StatusOf(session, [&] {
    (session->trainer.*call)(OrRefuse(*session, [&] { return Given(path, "path"); }));
  });
}

// Where no rank has rows, each metric has the weight 0.
template <typename Call>
graphrun_status WithMetrics(graphrun_session* session, const Call& call) {
  return StatusOf(session, [&] {
    session->metrics.clear();
    if (std::optional<Metrics> metrics = call()) {
      session->metrics = std::move(*metrics);
    } else {
      for (const graphrun_array& metric : session->lists[GRAPHRUN_METRICS])
        session->metrics[metric.name];
    }
  });
}

// Once the towers' rows are joined, the placed graph no longer knows them for the batch.
TensorType OutputType(const Session& session, size_t index) {
  const ValueId output = session.graph().outputs[index].value;
  const TensorType& given = session.graph().type(output);
  if (std::ranges::count(given.shape, kBatch) > 0) return given;
  TensorType joined = session.placed().type(session.placed().outputs[index].value);
  // The placed graph may have the towers of one replica only.
  const int replicas = session.placed().placement->replicas;
  if (replicas > 1 && session.graph().producer(output).per_tower && joined.shape[0] >= 0)
    joined.shape[0] *= replicas;
  return joined;
}

void MakeLists(graphrun_session& self) {
  const Session& session = self.trainer.session();
  const auto add = [&](int list, const std::string& name, const TensorType& type) {
    self.lists[list].push_back(ArrayOf(self.names.insert(name).first->c_str(), type));
  };
  self.lists = {{GRAPHRUN_INPUTS, {}}, {GRAPHRUN_OUTPUTS, {}}, {GRAPHRUN_METRICS, {}}};
  for (const auto& [name, type] : session.inputs()) add(GRAPHRUN_INPUTS, name, type);
  const GraphDef& placed = session.placed();
  for (size_t i = 0; i < placed.outputs.size(); ++i) {
    add(GRAPHRUN_OUTPUTS, placed.outputs[i].name, OutputType(session, i));
  }
  for (const MetricDef& metric : placed.metrics) add(GRAPHRUN_METRICS, metric.name, {kFloat64, {}});
}

template <typename... Ranks>
graphrun_status Open(const char* path, const char* options, graphrun_session** session,
                     Ranks... ranks) {
  return StatusOf([&] {
    *Given(session, "session") = nullptr;
    // The other ranks must hear of it.
    const std::string file = sizeof...(ranks) > 0 ? TextOf(path) : Given(path, "path");
    std::unique_ptr<graphrun_session> opened(
        new graphrun_session{Trainer(file, TextOf(options), ranks...)});
    MakeLists(*opened);
    const std::lock_guard lock(TheOpenSessions().mutex);
    TheOpenSessions().all.insert(opened.get());
    *session = opened.release();
  });
}

const Metric& MetricNamed(const graphrun_session& self, const std::string& name) {
  if (const auto found = self.metrics.find(name); found != self.metrics.end()) return found->second;
  std::vector<std::string> known;
  for (const graphrun_array& metric : self.lists.at(GRAPHRUN_METRICS))
    known.emplace_back(metric.name);
  if (std::ranges::count(known, name) > 0) {
    Fail("the metric '{}' has no value: train or evaluate first", name);
  }
  Fail("the graph has no metric '{}'; it has {}", name, known.empty() ? "none" : Join(known));
}

}  // namespace
}  // namespace gr::c_api

using gr::c_api::Given;
using gr::c_api::RowsOf;
using gr::c_api::StatusOf;
using gr::c_api::TextOf;
using gr::c_api::WithMetrics;
using gr::c_api::WithPath;

const char* graphrun_version() { return GRAPHRUN_VERSION; }

const char* graphrun_last_error() { return gr::c_api::last_error.c_str(); }

graphrun_status graphrun_open(const char* path, const char* options, graphrun_session** session) {
  return gr::c_api::Open(path, options, session);
}

graphrun_status graphrun_open_on_ranks(const char* path, const char* options, int fortran_comm,
                                       graphrun_session** session) {
  return gr::c_api::Open(path, options, session, gr::MpiHandle{fortran_comm});
}

void graphrun_close(graphrun_session* session) {
  gr::c_api::OpenSessions& open = gr::c_api::TheOpenSessions();
  if (const std::lock_guard lock(open.mutex); open.all.erase(session) == 0) return;
  delete session;
}

graphrun_status graphrun_notes(graphrun_session* session, const char** text) {
  return StatusOf(session, [&] {
    Given(text, "text");
    session->notes = gr::Join(session->trainer.TakeNotes(), "\n");
    *text = session->notes.c_str();
  });
}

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
  return WithMetrics(
      session, [&] { return session->trainer.Train(RowsOf(*session, feeds, count, "feeds")); });
}

graphrun_status graphrun_evaluate(graphrun_session* session, const graphrun_array* feeds,
                                  size_t count) {
  return WithMetrics(
      session, [&] { return session->trainer.Evaluate(RowsOf(*session, feeds, count, "feeds")); });
}

graphrun_status graphrun_fit(graphrun_session* session, const graphrun_array* data, size_t count,
                             const char* options) {
  return graphrun_fit_and_evaluate(session, data, count, nullptr, 0, options);
}

graphrun_status graphrun_fit_and_evaluate(graphrun_session* session, const graphrun_array* data,
                                          size_t count, const graphrun_array* eval_data,
                                          size_t eval_count, const char* options) {
  return StatusOf(session, [&] {
    session->metrics.clear();
    const gr::Feeds rows = RowsOf(*session, data, count, "data");
    const gr::Feeds eval_rows = RowsOf(*session, eval_data, eval_count, "eval_data");
    // A fit that is cancelled has metrics too.
    const auto note = [&] {
      session->metrics = session->trainer.loop().train;
      for (const auto& [name, metric] : session->trainer.loop().eval)
        session->metrics["eval/" + name] = metric;
    };
    try {
      session->trainer.Fit(rows, eval_rows, TextOf(options));
    } catch (const gr::Cancelled&) {
      note();
      throw;
    }
    note();
  });
}

graphrun_status graphrun_evaluate_all(graphrun_session* session, const graphrun_array* data,
                                      size_t count, const char* options) {
  return WithMetrics(session, [&] {
    return session->trainer.EvaluateAll(RowsOf(*session, data, count, "data"), TextOf(options));
  });
}

graphrun_status graphrun_remember(graphrun_session* session, const graphrun_array* rows,
                                  size_t count) {
  return StatusOf(session, [&] {
    session->trainer.Remember(gr::c_api::FeedsOf(session->trainer.session(), rows, count, "rows"));
  });
}

graphrun_status graphrun_train_on_sample(graphrun_session* session) {
  return WithMetrics(session, [&] { return session->trainer.TrainOnSample(); });
}

void graphrun_cancel(graphrun_session* session) {
  if (session != nullptr) session->trainer.Cancel();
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
    session->results = session->trainer.Run(
        gr::c_api::FeedsOf(session->trainer.session(), feeds, count, "feeds"), names);
    for (size_t i = 0; i < result_count; ++i) {
      const gr::Tensor& result = session->results.at(names[i]);
      results[i] = gr::c_api::ArrayOf(results[i].name, result.type(), result.raw());
    }
  });
}

graphrun_status graphrun_copy(const graphrun_array* from, const graphrun_array* like, void* to) {
  return StatusOf([&] { gr::c_api::CopyArray(*Given(from, "from"), *Given(like, "like"), to); });
}

graphrun_status graphrun_progress(const graphrun_session* session, int64_t* steps,
                                  int64_t* epochs) {
  return StatusOf(session, [&] {
    if (steps != nullptr) *steps = session->trainer.session().step();
    if (epochs != nullptr) *epochs = session->trainer.session().epoch();
  });
}

graphrun_status graphrun_set_stream(graphrun_session* session, void* stream) {
  return StatusOf(session, [&] { session->trainer.session().set_stream(stream); });
}

graphrun_status graphrun_set_epochs(graphrun_session* session, int64_t epochs) {
  return StatusOf(session, [&] {
    if (epochs < 0 || epochs > gr::c_api::kMostEpochs)
      gr::Fail("a session cannot count {} epochs", epochs);
    session->trainer.session().set_epoch(epochs);
  });
}

graphrun_status graphrun_save_weights(graphrun_session* session, const char* path) {
  return WithPath(session, &gr::Trainer::SaveWeights, path);
}

graphrun_status graphrun_load_weights(graphrun_session* session, const char* path) {
  return WithPath(session, &gr::Trainer::LoadWeights, path);
}

graphrun_status graphrun_save_checkpoint(graphrun_session* session, const char* path) {
  return WithPath(session, &gr::Trainer::SaveCheckpoint, path);
}

graphrun_status graphrun_load_checkpoint(graphrun_session* session, const char* path) {
  return WithPath(session, &gr::Trainer::LoadCheckpoint, path);
}

graphrun_status graphrun_checkpoint(graphrun_session* session) {
  return StatusOf(session, [&] { session->trainer.Checkpoint(); });
}

graphrun_status graphrun_keep(graphrun_session* session, const graphrun_array* arrays,
                              size_t count) {
  return StatusOf(session, [&] {
    for (const auto& [name, array] :
         gr::c_api::FeedsOf(session->trainer.session(), arrays, count, "arrays")) {
      session->trainer.Keep(name, array);
    }
  });
}

graphrun_status graphrun_kept(const graphrun_session* session, graphrun_array* array) {
  return StatusOf(session, [&] {
    const gr::Tensor kept = session->trainer.Kept(gr::c_api::NamesOf(array, 1, "array")[0]);
    *array = gr::c_api::ArrayOf(array->name, kept.type(), kept.raw());
  });
}
