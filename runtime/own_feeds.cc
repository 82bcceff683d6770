#include "graphrun/runtime/own_feeds.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/tensor_bytes.h"
#include "graphrun/runtime/comm/agree.h"
#include "graphrun/runtime/comm/wire.h"
#include "graphrun/runtime/failures.h"

namespace gr {
namespace {

bool IsShared(const InputTypes& inputs, const std::string& name) {
  const auto input = inputs.find(name);
  return input != inputs.end() && !HasRows(input->second.shape);
}

Tensor TypeOnly(const TensorType& type) {
  static const char kNothing = 0;
  return Tensor::View(type, &kNothing);
}

// Only a worker's first batch can be the one that the shared inputs come from.
std::string SerializeBatches(const std::vector<Feeds>& batches, const InputTypes& inputs) {
  wire::Batches message;
  std::vector<std::string_view> elements;
  for (const Feeds& batch : batches) {
    wire::Batches::Batch& told = *message.add_batches();
    for (const auto& [name, value] : batch) {
      wire::Batches::Feed& feed = *told.add_feeds();
      feed.set_name(name);
      feed.set_type(ToString(value.type()));
      feed.set_has_elements(&batch == batches.data() && IsShared(inputs, name));
      if (feed.has_elements()) elements.push_back(BytesOf(value));
    }
  }
  std::string bytes = wire::Serialize(message);
  for (const std::string_view raw : elements) bytes += raw;
  return bytes;
}

std::vector<Feeds> ParseBatches(std::string_view bytes) {
  wire::Batches message;
  wire::TakeMessage(bytes, message);
  std::vector<Feeds> batches;
  for (const wire::Batches::Batch& told : message.batches()) {
    Feeds& batch = batches.emplace_back();
    for (const wire::Batches::Feed& feed : told.feeds()) {
      Tensor value = TypeOnly(ParseTensorType(feed.type()));
      if (feed.has_elements()) {
        value = Tensor::View(value.type(), wire::TakeRaw(bytes, value.bytes()).data()).Clone();
      }
      batch.emplace_back(feed.name(), std::move(value));
    }
  }
  if (!bytes.empty()) wire::FailOutOfStep();
  return batches;
}

// By worker.
std::vector<std::vector<Feeds>> Gathered(const std::vector<Feeds>& own, const InputTypes& inputs,
                                         Communicator* workers) {
  if (workers == nullptr) return {own};
  return OrEndJob(workers, [&] {
    std::vector<std::vector<Feeds>> all;
    for (const std::string& bytes : AllGather(*workers, SerializeBatches(own, inputs))) {
      all.push_back(std::ssize(all) == workers->rank() ? own : ParseBatches(bytes));
    }
    return all;
  });
}

// Gives flat feeds their shapes, and returns the most rows that one has.
int64_t ShapeFeeds(const InputTypes& inputs, const Placement& placement, Feeds& batch) {
  FeedTypes types;
  for (const auto& [name, value] : batch) types.emplace_back(name, value.type());
  const int64_t rows = std::ranges::max(FitBatch(inputs, placement, types));
  for (size_t i = 0; i < batch.size(); ++i) {
    batch[i].value = batch[i].value.Reshaped(types[i].second.shape);
  }
  return rows;
}

// Each feed's piece for one of several towers. An idle worker's have no rows.
Feeds PieceOf(Feeds batch, int64_t towers, int64_t tower, const InputTypes& inputs, bool is_idle,
              bool readable) {
  for (auto& [name, value] : batch) {
    if (IsShared(inputs, name)) continue;
    TensorType type = value.type();
    const Range rows = EvenPiece(is_idle ? 0 : type.shape[0], towers, tower);
    type.shape[0] = rows.count;
    value = readable ? value.Rows(rows.first, rows.count) : TypeOnly(type);
  }
  return batch;
}

}  // namespace

std::vector<Feeds> JoinTowerBatches(const std::vector<Feeds>& own, const InputTypes& inputs,
                                    const WorkerMap& worker_map, Communicator* workers) {
  std::vector<Feeds> towers;
  int worker = 0;
  for (const std::vector<Feeds>& batches : Gathered(own, inputs, workers)) {
    const int64_t expected = worker_map.TowersOf(worker).count;
    if (!worker_map.alone() && std::ssize(batches) != expected) {
      Fail("expected one batch for each of the {} towers of worker {}, but got {}", expected,
           worker, batches.size());
    }
    towers.insert(towers.end(), batches.begin(), batches.end());
    ++worker;
  }
  return towers;
}

std::optional<std::vector<Feeds>> JoinWorkerBatches(const Feeds& own, const InputTypes& inputs,
                                                    const WorkerMap& worker_map,
                                                    Communicator* workers) {
  std::vector<Feeds> batches;
  std::vector<int64_t> rows;
  for (std::vector<Feeds>& one : Gathered({own}, inputs, workers)) {
    const auto worker = static_cast<int>(batches.size());
    try {
      rows.push_back(ShapeFeeds(inputs, worker_map.own_placement(),
                                batches.emplace_back(std::move(one.at(0)))));
      if (rows.back() > 0 && worker_map.TowersOf(worker).count == 0) {
        Fail("it has {} rows, but the worker has no tower; give the job at least {} towers",
             rows.back(), worker_map.workers());
      }
    } catch (const InputError&) {
      if (worker_map.alone()) throw;
      RethrowAt(fmt::format("the batch of worker {}", worker), std::current_exception());
    }
  }
  const auto model =
      std::ranges::find_if(batches, [](const Feeds& feeds) { return !feeds.empty(); });
  if (model == batches.end()) return std::nullopt;

  std::vector<Feeds> towers;
  for (int worker = 0; worker < worker_map.workers(); ++worker) {
    const bool is_idle = batches[worker].empty();
    const int64_t count = worker_map.TowersOf(worker).count;
    for (int64_t tower = 0; tower < count; ++tower) {
      towers.push_back(PieceOf(is_idle ? *model : batches[worker], count, tower, inputs, is_idle,
                               worker == worker_map.rank() && !is_idle));
    }
  }
  return towers;
}

}  // namespace gr
