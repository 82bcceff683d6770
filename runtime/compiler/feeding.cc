#include "graphrun/runtime/compiler/feeding.h"

#include <algorithm>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/runtime/compiler/checksum.h"

namespace gr {
namespace {

// The shape that `count` elements give an input with at most one open size.
std::optional<Shape> Unflattened(int64_t count, Shape shape) {
  const auto open = std::find_if(shape.begin(), shape.end(), [](int64_t size) { return size < 0; });
  if (open != shape.end()) {
    *open = 1;
    if (shape.elements() <= 0) return std::nullopt;
    *open = count / shape.elements();
  }
  if (shape.elements() != count) return std::nullopt;
  return shape;
}

TensorType Fitted(const InputTypes& inputs, const std::string& name, const TensorType& given) {
  const auto input = inputs.find(name);
  if (input == inputs.end()) {
    std::vector<std::string> known;
    for (const auto& entry : inputs) known.push_back(entry.first);
    Fail("the graph has no input '{}'; it has {}", name, known.empty() ? "none" : Join(known));
  }
  const TensorType& declared = input->second;
  if (Compatible(given.shape, declared.shape)) return {declared.dtype, given.shape};
  if (given.shape.rank() == 1) {
    if (const auto shape = Unflattened(given.shape[0], declared.shape)) {
      return {declared.dtype, *shape};
    }
  }
  Fail("the input '{}' is {}, but was given {}", name, ToString(declared), ToString(given));
}

}  // namespace

int RowGroupOf(const Placement& placement, std::string_view input) {
  for (int group = 0; group < std::ssize(placement.separate_rows); ++group) {
    if (std::ranges::count(placement.separate_rows[group], input) > 0) return group + 1;
  }
  return 0;
}

std::vector<int64_t> FitBatch(const InputTypes& inputs, const Placement& placement,
                              FeedTypes& batch) {
  std::vector<const FeedTypes::value_type*> firsts(placement.separate_rows.size() + 1);
  std::optional<int64_t> any_rows;
  std::set<std::string_view> given;
  for (auto& feed : batch) {
    const std::string& name = feed.first;
    feed.second = Fitted(inputs, name, feed.second);
    if (!given.insert(name).second) Fail("the input '{}' was given twice", name);
    if (!HasRows(inputs.at(name).shape)) continue;
    const FeedTypes::value_type*& first = firsts[RowGroupOf(placement, name)];
    if (first == nullptr) first = &feed;
    if (feed.second.shape[0] != first->second.shape[0]) {
      Fail("'{}' has {} rows, but '{}' has {}", first->first, first->second.shape[0], name,
           feed.second.shape[0]);
    }
    any_rows = any_rows.value_or(feed.second.shape[0]);
  }
  std::vector<int64_t> rows;
  rows.reserve(firsts.size());
  for (const FeedTypes::value_type* first : firsts) {
    rows.push_back(first != nullptr ? first->second.shape[0] : any_rows.value_or(0));
  }
  return rows;
}

std::vector<Range> Share::Ranges(const Placement& placement) const {
  std::vector<Range> ranges(placement.micro_batches);
  for (int m = 0; m < placement.micro_batches && towers.count > 0; ++m) {
    const Range micro_batch = EvenPiece(rows, placement.micro_batches, m);
    ranges[m] = EvenPieces(micro_batch.count, placement.towers, towers);
    ranges[m].first += micro_batch.first;
  }
  return ranges;
}

InputTypes InputsOf(const GraphDef& graph) {
  InputTypes inputs;
  for (const Node& node : graph.nodes) {
    if (!node.is_input() || IsReservedInput(node)) continue;
    const TensorType& type = inputs.try_emplace(PublicName(node), node.types[0]).first->second;
    if (type != node.types[0]) {
      Fail("{} is {}, but another copy of '{}' is {}", Describe(node), ToString(node.types[0]),
           PublicName(node), ToString(type));
    }
  }
  return inputs;
}

Feeding::Feeding(const InputTypes& inputs, const Placement& placement,
                 std::vector<FeedTypes> batches, bool per_tower, bool training,
                 const std::optional<Share>& share)
    : placement_{.towers = placement.towers,
                 .micro_batches = placement.micro_batches,
                 .separate_rows = placement.separate_rows},
      per_tower_(per_tower),
      training_(training),
      batches_(std::move(batches)) {
  if (per_tower && std::ssize(batches_) != placement_.towers) {
    Fail("expected one batch for each of the {} towers, but got {}", placement_.towers,
         batches_.size());
  }
  all_rows_.resize(placement.separate_rows.size() + 1);
  for (FeedTypes& batch : batches_) {
    for (int feed = 0; feed < std::ssize(batch); ++feed) {
      feeds_[{batch[feed].first, static_cast<int>(rows_.size())}] = feed;
    }
    try {
      std::vector<Range> groups;
      for (const int64_t count : FitBatch(inputs, placement, batch)) {
        int64_t& so_far = all_rows_[groups.size()];
        groups.push_back({so_far, count});
        so_far += count;
      }
      rows_.push_back(std::move(groups));
    } catch (const InputError&) {
      if (!per_tower) throw;
      RethrowAt(fmt::format("the batch of tower {}", rows_.size()), std::current_exception());
    }
  }
  if (!share || std::ranges::none_of(batches_[0], [&](const auto& feed) {
        return HasRows(inputs.at(feed.first).shape);
      })) {
    return;
  }
  if (share->rows < 0) Fail("a batch cannot have {} rows", share->rows);
  share_ = share->Ranges(placement);
  int64_t expected = 0;
  for (const Range& range : share_) expected += range.count;
  for (size_t group = 0; group < all_rows_.size(); ++group) {
    if (all_rows_[group] != expected) {
      Fail("this worker's share of a batch of {} rows is {} rows, but it was given {}", share->rows,
           expected, all_rows_[group]);
    }
    all_rows_[group] = rows_[0][group].count = share->rows;
  }
}

uint32_t Feeding::Checksum() const {
  RunningChecksum checksum;
  checksum.Add(int64_t{training_});
  for (const int64_t rows : all_rows_) checksum.Add(rows);
  for (const auto& [place, feed] : feeds_) {
    TensorType type = batches_[place.second][feed].second;
    if (!type.shape.empty()) type.shape[0] = 0;
    checksum.Add(type);
  }
  return checksum.value();
}

int Feeding::BatchOf(const Node& input) const { return per_tower_ ? std::max(input.tower, 0) : 0; }

int Feeding::GroupOf(const Node& input) const {
  const std::string& name = PublicName(input);
  return RowGroupOf(placement_, IsReservedInput(input) ? reserved::InputOf(name) : name);
}

Range Feeding::RowsOf(const Node& input) const {
  const int64_t rows = rows_[BatchOf(input)][GroupOf(input)].count;
  const Range micro_batch = EvenPiece(rows, placement_.micro_batches, input.micro_batch);
  if (per_tower_ || input.tower < 0) return micro_batch;
  const Range tower = EvenPiece(micro_batch.count, placement_.towers, input.tower);
  return {micro_batch.first + tower.first, tower.count};
}

int64_t Feeding::FirstGivenRow(const Node& input) const {
  int64_t first = RowsOf(input).first;
  if (share_.empty()) return first;
  first -= share_[input.micro_batch].first;
  for (int m = 0; m < input.micro_batch; ++m) first += share_[m].count;
  return first;
}

std::optional<Feeding::Source> Feeding::FindFeed(const Node& input, int first_batch) const {
  const auto found = feeds_.lower_bound({PublicName(input), first_batch});
  if (found == feeds_.end() || found->first.first != PublicName(input)) return std::nullopt;
  return Source{found->first.second, found->second};
}

std::optional<Feeding::Source> Feeding::SourceOf(const Node& input) const {
  std::optional<Source> source = FindFeed(input, BatchOf(input));
  if (!source || source->batch != BatchOf(input)) return std::nullopt;
  if (input.tower < 0) return source;
  const TensorType& type = batches_[source->batch][source->feed].second;
  const size_t row_bytes = type.shape.elements(1, type.shape.rank()) * SizeOf(type.dtype);
  source->offset = FirstGivenRow(input) * row_bytes;
  return source;
}

InputBinding Feeding::Bind(const Node& input) const {
  if (IsReservedInput(input)) return BindReserved(input);
  const TensorType& declared = input.types[0];
  if (HasRows(declared.shape) != (input.tower >= 0)) {
    Fail("{}: an input has a tower if, and only if, its first size is the batch", Describe(input));
  }
  std::optional<Source> source = SourceOf(input);
  // A tower with no feeds has no rows, and the other sizes of a tower that has some.
  if (input.tower >= 0 && batches_[BatchOf(input)].empty()) source = FindFeed(input, 0);
  TensorType type = source ? batches_[source->batch][source->feed].second : declared;
  if (input.tower >= 0) type.shape[0] = RowsOf(input).count;
  return {type, source.has_value()};
}

InputBinding Feeding::BindReserved(const Node& input) const {
  const std::string_view name = reserved::BaseName(PublicName(input));
  InputBinding binding{input.types[0]};
  if (name == reserved::kTraining) {
    binding.constant = Tensor::Of<bool>({}, {training_});
  } else if (name == reserved::kRows) {
    binding.constant = Tensor::Of<int64_t>({}, {RowsOf(input).count});
  } else if (name == reserved::kFirstRow) {
    const int64_t of_batch = rows_[BatchOf(input)][GroupOf(input)].first;
    binding.constant = Tensor::Of<int64_t>({}, {of_batch + RowsOf(input).first});
  } else if (name == reserved::kSize) {
    const auto size = sizes_.find(reserved::InputOf(PublicName(input)));
    binding.constant = Tensor::Of<int64_t>({}, {size == sizes_.end() ? 1 : size->second});
  } else if (name == reserved::kAllRows) {
    binding.constant = Tensor::Of<int64_t>({}, {all_rows_[GroupOf(input)]});
  }
  return binding;
}

}  // namespace gr
