#include "graphrun/train/reservoir.h"

#include <Random123/philox.h>

#include <cstring>
#include <numeric>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/comm/wire.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/own_feeds.h"
#include "graphrun/runtime/session_options.h"
#include "graphrun/runtime/variables.h"
#include "graphrun/train/steps.h"

namespace gr {
namespace {

constexpr const char* kReservoirCounts = "reservoir/counts";
constexpr std::string_view kReservoirRows = "reservoir/rows/";

enum class DrawFor : uint8_t { kKeeping, kSampling, kSharing };

// From 0 to below `bound`.
int64_t DrawBelow(int64_t bound, DrawFor purpose, uint64_t seed, int rank, int64_t call,
                  int64_t item = 0) {
  const auto word = [](auto number) { return static_cast<uint64_t>(number); };
  const uint64_t bits =
      r123::Philox4x64()({{word(purpose), word(rank), word(call), word(item)}}, {{seed, 0}})[0];
  return static_cast<int64_t>(bits % word(bound));
}

void CopyOneRow(const Tensor& from, int64_t row, Tensor& to, int64_t place) {
  const size_t bytes = from.bytes() / from.shape()[0];
  if (bytes == 0) return;
  std::memcpy(static_cast<char*>(to.raw()) + place * bytes,
              static_cast<const char*>(from.raw()) + row * bytes, bytes);
}

TensorType WithRowCount(TensorType type, int64_t rows) {
  type.shape[0] = rows;
  return type;
}

}  // namespace

Reservoir::Reservoir(const Session& session, int64_t capacity)
    : session_(&session), capacity_(capacity) {
  if (capacity < 1) Fail("a reservoir cannot hold {} rows", capacity);
}

bool Reservoir::HasRowsFor(const std::string& input) const {
  return HasRows(session_->inputs().at(input).shape);
}

void Reservoir::Allocate(const Feeds& like) {
  TensorMap given;
  for (const auto& [name, value] : like) given.emplace(name, value);
  // An input that the first rows lack could never be added.
  TrainingExamples(*session_, Dataset(given));
  for (auto& [name, value] : given) {
    value = Tensor(HasRowsFor(name) ? WithRowCount(value.type(), capacity_) : value.type());
  }
  held_ = std::move(given);
}

void Reservoir::ExpectLikeTheFirst(const Feeds& rows) const {
  for (const auto& [name, held] : held_) {
    if (std::ranges::count(rows, name, &Feed::name) > 0) continue;
    Fail("the reservoir holds the input '{}', which these rows lack", name);
  }
  for (const auto& [name, value] : rows) {
    const auto held = held_.find(name);
    if (held == held_.end()) Fail("the reservoir's first rows had no input '{}'", name);
    if (!HasRowsFor(name) || WithRowCount(value.type(), capacity_) == held->second.type()) continue;
    Fail("the reservoir holds '{}' as {}, but was given {}; pad all rows to one shape", name,
         ToString(WithRowCount(held->second.type(), kBatch)), ToString(value.type()));
  }
}

void Reservoir::Add(const Feeds& rows) {
  const Feeds fitted = FittedFeeds(session_->inputs(), *session_->placed().placement, rows);
  std::set<int64_t> counts;
  for (const auto& [name, value] : fitted) {
    if (HasRowsFor(name)) counts.insert(value.shape()[0]);
    if (CountNonFinite(value) > 0) {
      Fail<NumericsError>(
          "'{}' holds NaN or an infinity, which would stay in the reservoir; leave such rows out, "
          "or give 0 where a mask hides it",
          name);
    }
  }
  if (counts.size() > 1) Fail("a reservoir needs equally many rows of each input");
  const int64_t count = counts.empty() ? 0 : *counts.begin();
  if (count == 0) return;
  if (held_.empty()) Allocate(fitted);
  ExpectLikeTheFirst(fitted);

  for (const auto& [name, value] : fitted) {
    if (!HasRowsFor(name)) held_[name] = value.Clone();
  }
  for (int64_t row = 0; row < count; ++row, ++added_) {
    const int64_t place = added_ < capacity_
                              ? added_
                              : DrawBelow(added_ + 1, DrawFor::kKeeping, session_->options().seed,
                                          session_->rank(), added_);
    if (place >= capacity_) continue;
    for (const auto& [name, value] : fitted) {
      if (HasRowsFor(name)) CopyOneRow(value, row, held_[name], place);
    }
  }
}

int64_t Reservoir::ShareOfBatch(int64_t batch) const {
  Communicator* const workers = WorkersOf(session_->options());
  if (workers == nullptr) return batch;
  AgreeOnCall(workers, fmt::format("sample {} rows", batch));
  wire::Numbers own;
  own.add_values(added_);
  int64_t before = 0;
  int64_t total = 0;
  int worker = 0;
  for (const auto& told :
       OrEndJob(workers, [&] { return wire::AllGatherMessages(*workers, own); })) {
    if (worker++ == workers->rank()) before = total;
    total = std::accumulate(told.values().begin(), told.values().end(), total);
  }
  if (total == 0) return 0;
  // All round by the same random amount, so that the shares add up and a small one gets its turn.
  const int64_t offset = DrawBelow(total, DrawFor::kSharing, session_->options().seed, 0, samples_);
  const auto rows_up_to = [&](int64_t added) {
    return static_cast<int64_t>((static_cast<__int128_t>(added) * batch + offset) / total);
  };
  return rows_up_to(before + added_) - rows_up_to(before);
}

Feeds Reservoir::Sample(int64_t batch) {
  if (batch < 1) Fail("the batch size is {}; expected at least 1", batch);
  const int64_t count = std::min(ShareOfBatch(batch), size());
  // Floyd's method.
  std::set<int64_t> chosen;
  for (int64_t last = size() - count; last < size(); ++last) {
    const int64_t row = DrawBelow(last + 1, DrawFor::kSampling, session_->options().seed,
                                  session_->rank(), samples_, last);
    chosen.insert(chosen.contains(row) ? last : row);
  }
  ++samples_;
  Feeds sample;
  for (const auto& [name, held] : held_) {
    Feed& feed = sample.emplace_back(name, held);
    if (!HasRowsFor(name)) continue;
    feed.value = Tensor(WithRowCount(held.type(), count));
    int64_t place = 0;
    for (const int64_t row : chosen) CopyOneRow(held, row, feed.value, place++);
  }
  return sample;
}

TensorMap Reservoir::State() const {
  TensorMap state = {{kReservoirCounts, Tensor::Of<int64_t>({3}, {capacity_, added_, samples_})}};
  for (const auto& [name, held] : held_) {
    state.emplace(std::string(kReservoirRows) + name,
                  HasRowsFor(name) ? held.Rows(0, size()) : held);
  }
  return state;
}

void Reservoir::SetState(const TensorMap& state) {
  Reservoir restored(*session_, capacity_);
  if (const auto counts = state.find(kReservoirCounts); counts != state.end()) {
    constexpr int64_t kMostCount = int64_t{1} << 48;
    if (counts->second.type() != TensorType{kInt64, {3}})
      Fail("the reservoir's counts are damaged");
    const std::span<const int64_t> told = counts->second.values<int64_t>();
    if (told[0] != capacity_)
      Fail("the reservoir was saved for {} rows, not {}", told[0], capacity_);
    Feeds rows;
    for (const auto& [name, array] : state) {
      if (name.starts_with(kReservoirRows))
        rows.emplace_back(name.substr(kReservoirRows.size()), array);
    }
    restored.Add(rows);
    if (restored.added_ != std::min(told[1], capacity_) || told[2] < 0 ||
        std::max(told[1], told[2]) > kMostCount) {
      Fail("the reservoir's counts are damaged");
    }
    restored.added_ = told[1];
    restored.samples_ = told[2];
  }
  *this = std::move(restored);
}

}  // namespace gr
