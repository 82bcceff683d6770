#include "graphrun/train/bench.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <random>

#include "graphrun/base/messages.h"
#include "graphrun/train/steps.h"

namespace gr {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRounds = 5;
constexpr int kFewestStepsPerRound = 3;
// Enough that shuffled rows come from beyond the nearest caches, as those of real data do.
constexpr int64_t kRandomDataBytes = 16 << 20;
constexpr int64_t kMostRandomBatches = 256;

// Floats lie in [0, 1) and images use every byte. Other integers may be classes or indices, of
// which only 0 and 1 are likely to exist.
Tensor RandomArray(const TensorType& type, std::minstd_rand& random) {
  const bool is_image = type.dtype == kUInt8 && type.shape.rank() > 1;
  const double limit = IsFloat(type.dtype) ? 1 : is_image ? 256 : 2;
  Tensor array(type);
  VisitDType(type.dtype, [&](auto zero) {
    using T = decltype(zero);
    std::generate_n(array.data<T>(), array.elements(), [&] {
      const double value = static_cast<double>(random() % 65536) / 65536 * limit;
      return static_cast<T>(IsFloat(type.dtype) ? value : static_cast<int>(value));
    });
  });
  return array;
}

Dataset RandomData(const std::map<std::string, TensorType>& inputs, int64_t batch) {
  const auto with_rows = [](TensorType type, int64_t rows) {
    if (!type.shape.empty() && type.shape[0] == kBatch) type.shape[0] = rows;
    return type;
  };
  int64_t batch_bytes = 1;
  for (const auto& [name, type] : inputs) {
    if (!with_rows(type, batch).shape.is_static()) {
      Fail("cannot make up data for the input '{}', as {} leaves a size open; give real data", name,
           ToString(type));
    }
    batch_bytes += with_rows(type, batch).bytes();
  }
  const int64_t batches =
      std::clamp<int64_t>(kRandomDataBytes / batch_bytes, 1, kMostRandomBatches);
  std::minstd_rand random;
  Dataset data;
  for (const auto& [name, type] : inputs) {
    data.Add(name, {RandomArray(with_rows(type, batches * batch), random)});
  }
  return data;
}

double MillisecondsPerStep(Session& session, Prefetcher& batches, double seconds) {
  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  int64_t started = 0;
  int64_t finished = 0;
  RunSteps(
      session, batches, /*overlap=*/true, kMostSteps,
      [&] { return started++ >= kFewestStepsPerRound && elapsed() >= seconds; },
      [&](const Metrics&) { ++finished; });
  return elapsed() * 1e3 / static_cast<double>(finished);
}

}  // namespace

BenchResult Bench(Session& session, const Dataset& data, const BenchOptions& options) {
  const int64_t batch = ChooseBatch(session, options.batch);
  const Examples examples =
      TrainingExamples(session, data.empty() ? RandomData(session.inputs(), batch) : data);
  Prefetcher batches(examples,
                     {.batch = batch,
                      .shuffle = options.shuffle,
                      .seed = session.options().seed,
                      .whole_batches_only = true,
                      .own_parts = OwnParts(session)},
                     &session);

  // The first steps make the plan, and the next warm the caches.
  MillisecondsPerStep(session, batches, 0);
  MillisecondsPerStep(session, batches, options.seconds / kRounds / 2);
  std::array<double, kRounds> rounds{};
  for (double& round : rounds) {
    round = MillisecondsPerStep(session, batches, options.seconds / kRounds);
  }
  std::sort(rounds.begin(), rounds.end());

  const double median = rounds[kRounds / 2];
  const int64_t rows = std::min(batch, examples.rows);
  return {.ms_per_step = median,
          .fastest_ms_per_step = rounds.front(),
          .slowest_ms_per_step = rounds.back(),
          .examples_per_second = static_cast<double>(rows) * 1e3 / median,
          .batch = rows};
}

}  // namespace gr
