#include "graphrun/runtime/variables.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/tensor_bytes.h"
#include "graphrun/ops/initial_value.h"
#include "graphrun/runtime/comm/wire.h"
#include "graphrun/runtime/compiler/checksum.h"
#include "graphrun/runtime/compiler/step_float_mode.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/shard_order.h"

namespace gr {
namespace {

// Shares the elements.
Tensor Elements(const Tensor& whole, Range range) {
  return whole.Reshaped({whole.elements()}).Rows(range.first, range.count);
}

void SetRow(const Tensor& stacked, int64_t row, const Tensor& value) {
  if (value.bytes() > 0) std::memcpy(stacked.Rows(row, 1).raw(), value.raw(), value.bytes());
}

// The sum of the stacked towers' values, divided by `divisor`.
Tensor Combined(const Tensor& stacked, const TensorType& type, int64_t divisor) {
  const DefaultFloatMode float_mode;
  Tensor result(type);
  const int64_t elements = result.elements();
  VisitDType(type.dtype, [&]<typename T>(T) {
    // A double would round large whole numbers. Their sum wraps, as it does in a graph.
    using Wide = std::conditional_t<IsFloat(DTypeOf<T>()), double, __int128_t>;
    const T* terms = stacked.data<T>();
    for (int64_t i = 0; i < elements; ++i) {
      Wide sum = 0;
      for (int64_t at = i; at < stacked.elements(); at += elements) sum += terms[at];
      result.data<T>()[i] = static_cast<T>(sum / divisor);
    }
  });
  return result;
}

[[noreturn]] void FailToFit(const std::string& name, const TensorType& expected,
                            const TensorType& given) {
  Fail("the variable '{}' is {}, but was given {}", name, ToString(expected), ToString(given));
}

TensorMap CopiesOf(const TensorsOnDemand& values) {
  TensorMap copies;
  for (const auto& [name, value] : values) copies.emplace(name, value.get().Clone());
  return copies;
}

constexpr const char* kSpreadThem =
    "--shard-weights or --tensor-parallel spreads the variables over several workers or GPUs";

using CopiesByName = std::map<std::string, std::vector<const Node*>>;

// The host memory that the variables take while they get their initial values. Each is made whole
// before it is handed to its copies. Zeros take none until they are written.
void ExpectMemoryForVariables(const CopiesByName& variables, const WorkerMap& worker_map,
                              bool on_host) {
  double held = 0;
  double passing = 0;
  const Node* largest = nullptr;
  for (const auto& [name, copies] : variables) {
    for (const Node* copy : copies) {
      if (largest == nullptr || copy->types[0].bytes() > largest->types[0].bytes()) largest = copy;
      if (!on_host || worker_map.WorkerOf(copy->device) != worker_map.rank()) continue;
      held += static_cast<double>(copy->types[0].bytes());
    }
    const Node& first = *copies[0];
    const Initializer start = InitializerOf(first);
    const bool zeros = start.kind == "constant" && start.a == 0 && start.values.elements() == 0;
    const size_t wholes = first.per_tower ? copies.size() + 1 : zeros ? 0 : 1;
    const auto whole = static_cast<double>(first.attrs.GetType("type").bytes());
    if (worker_map.rank() == 0) passing = std::max(passing, whole * static_cast<double>(wholes));
  }
  if (largest == nullptr) return;
  try {
    ExpectMemory(held + passing, fmt::format("the variables, of which the largest is '{}', {}",
                                             PublicName(*largest), ToString(largest->types[0])));
  } catch (const OutOfMemory& error) {
    Fail<OutOfMemory>("{}; {}", error.what(), kSpreadThem);
  }
}

}  // namespace

int64_t CountNonFinite(const Tensor& value) {
  if (!IsFloat(value.dtype())) return 0;
  return VisitDType(value.dtype(), [&]<typename T>(T) -> int64_t {
    return std::ranges::count_if(value.values<T>(), [](T one) { return !std::isfinite(+one); });
  });
}

Tensor ReadFromOutside(const Tensor& stored, VariableSync sync) {
  if (sync == VariableSync::kMirrored || sync == VariableSync::kPerTower) return stored;
  if (stored.shape().empty() || stored.shape()[0] == 0) {
    Fail("expected a value for each tower, got {}", ToString(stored.type()));
  }
  TensorType type = stored.type();
  type.shape.erase(type.shape.begin());
  return Combined(stored, type, sync == VariableSync::kMeanOnRead ? stored.shape()[0] : 1);
}

bool InitialValueDropper::Drop(Node& node) {
  constexpr size_t kLeastBytes = 4096;
  if (!node.is_variable()) return false;
  const Tensor values = node.attrs.GetTensor("values");
  if (values.bytes() < kLeastBytes) return false;
  std::string& digest = digests_[values.raw()];
  if (digest.empty()) digest = Digest(BytesOf(values));
  node.attrs.Set("values", Tensor());
  node.attrs.Set("values_forgotten", digest);
  return true;
}

TensorType Variables::Variable::stored_type() const {
  TensorType stored = type;
  if (!is_mirrored()) stored.shape.insert(stored.shape.begin(), std::ssize(copies));
  return stored;
}

std::vector<const Variables::Copy*> Variables::Variable::Sources(int reader) const {
  std::map<int64_t, const Copy*> by_start;
  for (const Copy& copy : copies) {
    if (!copy.shard.empty()) continue;
    const Copy*& best = by_start[copy.part.first];
    if (best == nullptr || (best->worker != reader && copy.worker == reader)) best = &copy;
  }
  // The piece that a sharded optimizer keeps beside a weight is only its scratch space.
  for (const Copy& copy : copies) {
    const auto next = by_start.upper_bound(copy.part.first);
    const Range before = next == by_start.begin() ? Range() : std::prev(next)->second->part;
    if (copy.part.count > 0 && copy.part.first >= before.first + before.count)
      by_start[copy.part.first] = &copy;
  }
  std::vector<const Copy*> sources;
  sources.reserve(by_start.size());
  for (const auto& [first, copy] : by_start) sources.push_back(copy);
  return sources;
}

Range Variables::Variable::PartOf(int worker) const {
  int64_t first = INT64_MAX;
  int64_t end = 0;
  for (const Copy& copy : copies) {
    if (copy.worker != worker) continue;
    first = std::min(first, copy.part.first);
    end = std::max(end, copy.part.first + copy.part.count);
  }
  return first < end ? Range{first, end - first} : Range{};
}

Variables::Variables(const GraphDef& placed, const GraphDef& tower, uint64_t seed, Backend& backend,
                     const WorkerMap& worker_map, Communicator* workers)
    : backend_(backend), workers_(workers), rank_(worker_map.rank()) {
  std::map<std::string_view, const Node*> wholes;
  for (const Node& node : tower.nodes) {
    if (node.is_variable()) wholes.emplace(node.name, &node);
  }
  for (const ShardedVariable& sharded : placed.placement->sharded_variables) {
    const Node& whole = *wholes.at(sharded.name);
    variables_[sharded.name] = {
        .type = whole.types[0], .options = OptionsOf(whole), .sharded = sharded};
    for (int k = 0; k < std::ssize(sharded.shards); ++k) {
      owners_[sharded.shards[k]] = {sharded.name,
                                    StartOfShard(sharded, whole.types[0].shape.elements(), k)};
    }
  }
  CopiesByName nodes;
  for (const Node& node : placed.nodes) {
    if (node.is_variable()) nodes[OwnerOf(node).name].push_back(&node);
  }
  ExpectMemoryForVariables(nodes, worker_map, backend.SharesHostMemory());
  const StepFloatMode mode;
  for (auto& [name, copies] : nodes) {
    std::ranges::stable_sort(copies, {}, &Node::tower);
    for (const Node* node : copies) AddCopy(*node, worker_map);
    Variable& variable = variables_.at(name);
    const auto start_of = [&](const Node& node) {
      try {
        return InitialValue(node, seed, node.tower);
      } catch (const Error&) {
        RethrowAt(Describe(node), std::current_exception());
      }
    };
    Tensor stored;
    if (rank_ == 0 && variable.is_mirrored())
      stored = start_of(variable.sharded ? *wholes.at(name) : *copies[0]);
    if (rank_ == 0 && !variable.is_mirrored()) {
      stored = Tensor(variable.stored_type());
      for (int i = 0; i < std::ssize(copies); ++i) SetRow(stored, i, start_of(*copies[i]));
    }
    Scatter(variable, stored, Origin::kGiven);
  }
}

Variables::Owner Variables::OwnerOf(const Node& node) const {
  const auto owner = owners_.find(PublicName(node));
  return owner == owners_.end() ? Owner{PublicName(node)} : owner->second;
}

void Variables::AddCopy(const Node& node, const WorkerMap& worker_map) {
  const TensorType& type = node.attrs.GetType("type");
  const auto [name, offset] = OwnerOf(node);
  Variable& variable = variables_.try_emplace(name, Variable{type, OptionsOf(node)}).first->second;
  if (variable.type != type && !variable.sharded) {
    Fail("{} is {}, but another copy of '{}' is {}", Describe(node), ToString(type),
         PublicName(node), ToString(variable.type));
  }
  const Ints& shard = node.attrs.GetInts("shard");
  Copy copy{.worker = worker_map.WorkerOf(node.device),
            .tower = node.tower,
            .memory = worker_map.MemoryOf(node.device),
            .shard = shard,
            .part = {offset + (shard.empty() ? 0 : shard[0]), node.types[0].shape.elements()}};
  if (!variable.is_mirrored())
    copy.part.first += std::ssize(variable.copies) * type.shape.elements();
  try {
    if (copy.worker == rank_) copy.storage = backend_.Allocate(copy.memory, node.types[0].bytes());
  } catch (const OutOfMemory& error) {
    Fail<OutOfMemory>("{}: {}; {}", Describe(node), error.what(), kSpreadThem);
  } catch (const Error&) {
    RethrowAt(Describe(node), std::current_exception());
  }
  variable.copies.push_back(std::move(copy));
}

void* Variables::Address(const Node& node, int memory, int first_tower) const {
  const int tower = node.tower < 0 ? node.tower : first_tower + node.tower;
  const auto [name, offset] = OwnerOf(node);
  const Variable& variable = Find(name);
  const Ints& shard = node.attrs.GetInts("shard");
  const std::vector<Copy>& copies = variable.copies;
  auto copy = std::ranges::lower_bound(copies, tower, {}, &Copy::tower);
  for (; copy != copies.end() && copy->tower == tower; ++copy) {
    if (copy->worker == rank_ && copy->memory == memory && copy->shard == shard &&
        (!variable.sharded || copy->part.first == offset + (shard.empty() ? 0 : shard[0]))) {
      return copy->storage.get();
    }
  }
  Fail(
      "worker {} does not hold all of the variable '{}', and so cannot run alone; that needs "
      "mirrored variables that are not sharded",
      rank_, name);
}

Tensor Variables::Download(const Node& node, int memory, int first_tower) const {
  Tensor value(node.types[0]);
  const void* address = Address(node, memory, first_tower);
  if (value.bytes() > 0) backend_.Download(memory, value.raw(), address, value.bytes());
  return value;
}

Tensor Variables::Get(const std::string& name) const {
  const Variable& variable = Find(name);
  Tensor stored(variable.stored_type());
  for (const Copy* copy : variable.Sources(rank_)) {
    if (copy->worker != rank_) {
      Fail(
          "worker {} does not hold all of the variable '{}'; have all workers call GatherWeights() "
          "or State()",
          rank_, name);
    }
    Download(*copy, Elements(stored, copy->part));
  }
  return ReadFromOutside(FromShardOrder(stored, variable.sharded), variable.options.sync);
}

void Variables::Set(const std::string& name, const Tensor& value) {
  Store(Origin::kGiven, [&] { return OnDemand({{name, FromUser(name, value)}}); });
}

TensorMap Variables::Model() const {
  TensorMap values;
  for (const auto& [name, variable] : variables_) {
    if (variable.options.use != VariableUse::kInternal) values.emplace(name, Get(name));
  }
  for (const auto& [name, value] : values) ExpectNoOverflow(name, value);
  return values;
}

TensorMap Variables::GatherModel() const {
  TensorMap values;
  Lend(/*model_only=*/true, [&](const TensorsOnDemand& all) { values = CopiesOf(all); });
  return values;
}

void Variables::SetModel(const TensorMap& values) {
  Store(Origin::kGiven, [&] {
    TensorMap stored;
    for (const auto& [name, value] : values) {
      if (Find(name).options.use == VariableUse::kInternal) {
        Fail("'{}' is not part of the model", name);
      }
      stored.emplace(name, FromUser(name, value));
    }
    std::vector<std::string> missing;
    for (const auto& [name, variable] : variables_) {
      if (variable.options.use != VariableUse::kInternal && !values.contains(name)) {
        missing.push_back("'" + name + "'");
      }
    }
    if (!missing.empty()) Fail("the weights lack {}", Join(missing));
    return OnDemand(stored);
  });
}

TensorMap Variables::GatherAll(bool as_views) const {
  TensorMap values;
  Lend(/*model_only=*/false,
       [&](const TensorsOnDemand& all) { values = as_views ? GetAll(all) : CopiesOf(all); });
  return values;
}

void Variables::Lend(bool model_only,
                     const std::function<void(const TensorsOnDemand&)>& use) const {
  ExpectCopiesAlike();
  const auto ask_for = [&](const std::string& name) {
    return workers_ == nullptr ? name
                               : OrEndJob(workers_, [&] { return Broadcast(*workers_, name); });
  };
  const auto get = [&](const std::string& name) {
    const Variable& variable = Find(name);
    const Copy& first = variable.copies[0];
    const bool is_here = variable.is_mirrored() && first.worker == 0 && variable.IsWhole(first);
    Tensor value = is_here ? Peek(variable, first) : Gather(Find(ask_for(name)));
    if (model_only) value = ReadFromOutside(value, variable.options.sync);
    ExpectNoOverflow(name, value);
    return value;
  };
  std::exception_ptr error;
  if (rank_ == 0) {
    TensorsOnDemand all;
    for (const auto& [name, variable] : variables_) {
      if (model_only && variable.options.use == VariableUse::kInternal) continue;
      const bool is_combined = model_only && variable.options.sync != VariableSync::kPerTower;
      all[name] = {is_combined ? variable.type : variable.stored_type(),
                   std::bind_front(get, name)};
    }
    try {
      use(all);
    } catch (const std::exception&) {
      error = std::current_exception();
    }
  }
  for (std::string name; !(name = ask_for("")).empty();) Gather(Find(name));
  const std::string overflow = OnChief(workers_, [&]() -> std::string {
    try {
      if (error) std::rethrow_exception(error);
    } catch (const NumericsError& numerics) {
      return numerics.what();
    }
    return "";
  });
  if (!overflow.empty()) throw NumericsError(overflow);
}

void Variables::SetAll(const TensorsOnDemand& values) {
  Store(Origin::kTrained, [&] {
    TensorsOnDemand stored = values;
    for (auto& [name, value] : stored) {
      const TensorType expected = Find(name).stored_type();
      // ReadSafetensors() widens to 32 bits.
      if (SizeOf(expected.dtype) < 4 && SizeOf(value.type.dtype) == 4 &&
          IsFloat(value.type.dtype) == IsFloat(expected.dtype)) {
        value = OnDemand({{name, value.get().ConvertedTo(expected.dtype)}}).at(name);
      }
      if (value.type != expected) FailToFit(name, expected, value.type);
    }
    for (const auto& [name, variable] : variables_) {
      if (!values.contains(name)) Fail("the state lacks '{}'", name);
    }
    return stored;
  });
}

const Variables::Variable& Variables::Find(const std::string& name) const {
  if (const auto found = variables_.find(name); found != variables_.end()) return found->second;
  std::vector<std::string> known;
  known.reserve(variables_.size());
  for (const auto& entry : variables_) known.push_back(entry.first);
  Fail("the graph has no variable '{}'{}", name, Suggestion(name, known));
}

void Variables::Download(const Copy& copy, Tensor to) const {
  if (to.bytes() > 0) backend_.Download(copy.memory, to.raw(), copy.storage.get(), to.bytes());
}

Tensor Variables::Peek(const Variable& variable, const Copy& copy) const {
  const TensorType type =
      variable.IsWhole(copy) ? variable.type : TensorType{variable.type.dtype, {copy.part.count}};
  if (backend_.SharesHostMemory()) return Tensor::View(type, copy.storage.get(), copy.storage);
  Tensor value(type);
  Download(copy, value);
  return value;
}

Tensor Variables::FromUser(const std::string& name, const Tensor& value) const {
  const Variable& variable = Find(name);
  const VariableSync sync = variable.options.sync;
  const bool as_stored = variable.is_mirrored() || sync == VariableSync::kPerTower;
  const TensorType expected = as_stored ? variable.stored_type() : variable.type;
  if (value.shape() != expected.shape) FailToFit(name, expected, value.type());
  Tensor fitted;
  try {
    fitted = value.ConvertedTo(expected.dtype);
  } catch (const InputError&) {
    RethrowAt(fmt::format("the variable '{}'", name), std::current_exception());
  }
  if (as_stored) return fitted;
  // Of a sum, the first tower takes it all, which unlike equal shares reads back exactly.
  const int64_t takers = sync == VariableSync::kSumOnRead ? 1 : std::ssize(variable.copies);
  Tensor stacked(variable.stored_type());
  for (int64_t tower = 0; tower < takers; ++tower) SetRow(stacked, tower, fitted);
  return stacked;
}

void Variables::Store(Origin origin, const std::function<TensorsOnDemand()>& make) {
  TensorsOnDemand stored;
  const std::string told = OnChief(workers_, [&] {
    stored = make();
    wire::Texts names;
    for (const auto& [name, value] : stored) names.add_values(name);
    return wire::Serialize(names);
  });
  OrEndJob(workers_, [&] {
    const auto names = wire::Parse<wire::Texts>(told);
    for (const std::string& name : names.values()) {
      Scatter(variables_.at(name), rank_ == 0 ? stored.at(name).get() : Tensor(), origin);
    }
  });
}

void Variables::Scatter(Variable& variable, const Tensor& given, Origin origin) {
  const Tensor stored = rank_ == 0 ? ToShardOrder(given, variable.sharded) : given;
  const Range own = variable.PartOf(rank_);
  Tensor values = rank_ == 0 ? Elements(stored, own) : Tensor(variable.type.dtype, {own.count});
  if (rank_ != 0) {
    const Communicator::Receive receive{0, values.raw(), values.bytes()};
    workers_->Exchange({}, {&receive, 1});
  } else if (workers_ != nullptr) {
    std::vector<Communicator::Send> sends;
    for (int worker = 1; worker < workers_->size(); ++worker) {
      const Tensor theirs = Elements(stored, variable.PartOf(worker));
      sends.push_back({worker, theirs.raw(), theirs.bytes()});
    }
    workers_->Exchange(sends, {});
  }
  if (origin == Origin::kGiven && variable.options.use == VariableUse::kTrainable) {
    variable.given_non_finite = CountNonFinite(rank_ == 0 ? stored : values);
  }
  for (const Copy& copy : variable.copies) {
    if (copy.worker != rank_ || copy.part.count == 0) continue;
    const Tensor part = values.Rows(copy.part.first - own.first, copy.part.count);
    backend_.Upload(copy.memory, copy.storage.get(), part.raw(), part.bytes());
  }
}

Tensor Variables::Gather(const Variable& variable) const {
  return OrEndJob(workers_, [&] {
    Tensor stored = rank_ == 0 ? Tensor(variable.stored_type()) : Tensor();
    std::vector<Tensor> parts;
    std::vector<Communicator::Send> sends;
    std::vector<Communicator::Receive> receives;
    for (const Copy* copy : variable.Sources(0)) {
      if (rank_ != 0 && rank_ != copy->worker) continue;
      Tensor& part =
          parts.emplace_back(rank_ == 0 ? Elements(stored, copy->part)
                                        : Tensor(variable.type.dtype, {copy->part.count}));
      if (copy->worker == rank_) Download(*copy, part);
      if (copy->worker != rank_) receives.push_back({copy->worker, part.raw(), part.bytes()});
      if (rank_ != 0) sends.push_back({0, part.raw(), part.bytes()});
    }
    if (!sends.empty() || !receives.empty()) workers_->Exchange(sends, receives);
    return rank_ == 0 ? FromShardOrder(stored, variable.sharded) : stored;
  });
}

void Variables::ExpectNoOverflow(const std::string& name, const Tensor& value) const {
  const Variable& variable = Find(name);
  if (variable.options.use != VariableUse::kTrainable ||
      CountNonFinite(value) <= variable.given_non_finite)
    return;
  Fail<NumericsError>(
      "an update has overflowed: the variable '{}' is not finite, so these weights are not saved; "
      "lower the learning rate, or clip the gradients",
      name);
}

void Variables::ExpectCopiesAlike() const {
  if (workers_ == nullptr) return;
  const auto for_each_mirror = [&](const auto& visit) {
    for (const auto& [name, variable] : variables_) {
      for (const Copy& copy : variable.copies) {
        if (variable.is_mirrored() && copy.shard.empty()) visit(name, variable, copy);
      }
    }
  };
  const std::vector<wire::Numbers> checksums = OrEndJob(workers_, [&] {
    wire::Numbers own;
    for_each_mirror([&](const std::string&, const Variable& variable, const Copy& copy) {
      if (copy.worker == rank_) own.add_values(Checksum(BytesOf(Peek(variable, copy))));
    });
    return wire::AllGatherMessages(*workers_, own);
  });
  std::vector<int> taken(checksums.size());
  std::map<std::pair<std::string, int64_t>, std::pair<int, int64_t>> firsts;
  for_each_mirror([&](const std::string& name, const Variable&, const Copy& copy) {
    if (taken[copy.worker] == checksums[copy.worker].values_size()) wire::FailOutOfStep();
    const int64_t checksum = checksums[copy.worker].values(taken[copy.worker]++);
    const auto [worker, expected] =
        firsts.try_emplace({name, copy.part.first}, copy.worker, checksum).first->second;
    if (checksum == expected) return;
    Fail<RunError>(
        "the copies of the variable '{}' have parted: worker {} has another than worker {}", name,
        copy.worker, worker);
  });
}

}  // namespace gr
