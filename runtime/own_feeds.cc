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

// Of a batch's number and a feed's name: whether the elements travel.
using Travels = std::function<bool(int, const std::string&)>;

bool Always(int /*batch*/, const std::string& /*name*/) { return true; }

std::string SerializeBatches(wire::Batches message, const std::vector<Feeds>& batches,
                             const Travels& travels) {
  std::vector<std::string_view> elements;
  for (const Feeds& batch : batches) {
    wire::Batches::Batch& told = *message.add_batches();
    for (const auto& [name, value] : batch) {
      wire::Batches::Feed& feed = *told.add_feeds();
      feed.set_name(name);
      feed.set_type(ToString(value.type()));
      feed.set_has_elements(travels(message.batches_size() - 1, name));
      if (feed.has_elements()) elements.push_back(BytesOf(value));
    }
  }
  std::string bytes = wire::Serialize(message);
  for (const std::string_view raw : elements) bytes += raw;
  return bytes;
}

std::vector<Feeds> ParseBatches(std::string_view bytes, wire::Batches& message) {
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

wire::Batches Announcement(const std::string& call, const std::exception_ptr& refusal) {
  wire::Batches message;
  message.set_call(call);
  try {
    if (refusal) std::rethrow_exception(refusal);
  } catch (const Cancelled&) {
    message.set_cancelled(true);
  } catch (const std::exception& error) {
    message.set_refusal(error.what());
  }
  return message;
}

void ExpectOneCall(const std::vector<wire::Batches>& calls) {
  for (size_t worker = 0; worker < calls.size(); ++worker) {
    if (calls[worker].has_refusal()) Fail("worker {}: {}", worker, calls[worker].refusal());
  }
  if (std::ranges::any_of(calls, &wire::Batches::cancelled)) throw Cancelled();
  for (size_t worker = 1; worker < calls.size(); ++worker) {
    if (calls[worker].call() == calls[0].call()) continue;
    Fail("the workers make different calls: '{}' on worker 0, but '{}' on worker {}",
         calls[0].call(), calls[worker].call(), worker);
  }
}

// By worker.
std::vector<std::vector<Feeds>> Gathered(Communicator& workers, const wire::Batches& announcement,
                                         const std::vector<Feeds>& own, const Travels& travels) {
  std::vector<std::vector<Feeds>> all;
  std::vector<wire::Batches> calls;
  OrEndJob(&workers, [&] {
    for (const std::string& bytes :
         AllGather(workers, SerializeBatches(announcement, own, travels))) {
      const bool is_own = std::ssize(all) == workers.rank();
      calls.push_back(announcement);
      all.push_back(is_own ? own : ParseBatches(bytes, calls.back()));
    }
  });
  ExpectOneCall(calls);
  return all;
}

void ConvertFeeds(const InputTypes& inputs, Feeds& batch) {
  for (auto& [name, value] : batch) {
    try {
      if (inputs.contains(name)) value = value.ConvertedTo(inputs.at(name).dtype);
    } catch (const Error&) {
      RethrowAt(fmt::format("the input '{}'", name), std::current_exception());
    }
  }
}

// The values are converted first, as only their worker can tell whether they fit.
std::vector<std::vector<Feeds>> GatheredShapes(const std::string& call, std::vector<Feeds> own,
                                               const InputTypes& inputs, Communicator* workers) {
  if (workers == nullptr) return {own};
  std::exception_ptr refusal;
  try {
    for (Feeds& batch : own) ConvertFeeds(inputs, batch);
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  // Only a worker's first batch can be the one that the shared inputs come from.
  return Gathered(
      *workers, Announcement(call, refusal), own,
      [&](int batch, const std::string& name) { return batch == 0 && IsShared(inputs, name); });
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

void ExpectOwnTowers(const WorkerMap& worker_map) {
  if (worker_map.workers_per_split() == 1) return;
  Fail(
      "a tower spans {} workers, so they cannot each feed rows of their own; give all of them the "
      "global batch, or use fit",
      worker_map.workers_per_split());
}

}  // namespace

void AgreeOnCall(Communicator* workers, const std::string& call,
                 const std::exception_ptr& refusal) {
  if (workers != nullptr) Gathered(*workers, Announcement(call, refusal), {}, Always);
  if (refusal) std::rethrow_exception(refusal);
}

std::vector<Feeds> AllGatherFeeds(Communicator* workers, const std::string& call,
                                  const Feeds& own) {
  if (workers == nullptr) return {own};
  std::vector<Feeds> all;
  for (std::vector<Feeds>& one : Gathered(*workers, Announcement(call, nullptr), {own}, Always)) {
    all.push_back(std::move(one.at(0)));
  }
  return all;
}

Feeds FittedFeeds(const InputTypes& inputs, const Placement& placement, Feeds feeds) {
  ShapeFeeds(inputs, placement, feeds);
  ConvertFeeds(inputs, feeds);
  return feeds;
}

std::string SerializeArrays(const TensorMap& arrays) {
  Feeds feeds;
  for (const auto& [name, array] : arrays) feeds.emplace_back(name, array);
  return SerializeBatches({}, {feeds}, Always);
}

TensorMap ParseArrays(std::string_view bytes) {
  wire::Batches message;
  TensorMap arrays;
  for (const Feeds& feeds : ParseBatches(bytes, message)) {
    for (const auto& [name, array] : feeds) arrays.emplace(name, array);
  }
  return arrays;
}

std::vector<Feeds> JoinTowerBatches(const std::string& call, const std::vector<Feeds>& own,
                                    const InputTypes& inputs, const WorkerMap& worker_map,
                                    Communicator* workers) {
  ExpectOwnTowers(worker_map);
  std::vector<Feeds> towers;
  int worker = 0;
  for (const std::vector<Feeds>& batches : GatheredShapes(call, own, inputs, workers)) {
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

std::optional<std::vector<Feeds>> JoinWorkerBatches(const std::string& call, const Feeds& own,
                                                    const InputTypes& inputs,
                                                    const WorkerMap& worker_map,
                                                    Communicator* workers) {
  ExpectOwnTowers(worker_map);
  std::vector<Feeds> batches;
  std::vector<int64_t> rows;
  for (std::vector<Feeds>& one : GatheredShapes(call, {own}, inputs, workers)) {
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
