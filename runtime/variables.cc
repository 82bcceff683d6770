#include "graphrun/runtime/variables.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graphrun/base/checksum.h"
#include "graphrun/base/float_mode.h"
#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/tensor_bytes.h"
#include "graphrun/ops/initial_value.h"
#include "graphrun/runtime/comm/wire.h"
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
    const bool zeros = start.kind == "constant" && start.a == 0 && start.values.elements() == 0 &&
                       !first.read_values;
    const size_t wholes = first.per_tower ? worker_map.own_placement().towers + 1 : zeros ? 0 : 1;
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
  if (!is_mirrored()) stored.shape.insert(stored.shape.begin(), towers);
  return stored;
}

Variables::Variables(const GraphDef& placed, const GraphDef& tower, uint64_t seed, Backend& backend,
                     const WorkerMap& worker_map, Communicator* workers)
    : backend_(backend),
      workers_(workers),
      rank_(worker_map.rank()),
      worker_count_(worker_map.workers()),
      placement_{.towers = placed.placement->towers,
                 .replicas = placed.placement->replicas,
                 .own_replica = placed.placement->own_replica} {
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
    if (!variable.is_mirrored()) variable.towers = std::ssize(copies) * placement_.replicas;
    const auto start_of = [&](const Node& node, int tower) {
      try {
        return InitialValue(node, seed, tower);
      } catch (const Error&) {
        RethrowAt(Describe(node), std::current_exception());
      }
    };
    Tensor stored;
    if (rank_ == 0 && variable.is_mirrored())
      stored = start_of(variable.sharded ? *wholes.at(name) : *copies[0], -1);
    if (rank_ == 0 && !variable.is_mirrored()) {
      stored = Tensor(variable.stored_type());
      for (int i = 0; i < variable.towers; ++i)
        SetRow(stored, i, start_of(*copies[i % copies.size()], i));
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
  Copy copy{.tower = node.tower,
            .memory = worker_map.MemoryOf(node.device),
            .shard = shard,
            .part = {offset + (shard.empty() ? 0 : shard[0]), node.types[0].shape.elements()}};
  if (!variable.is_mirrored()) {
    copy.part.first +=
        (PlacedTowers(placement_).first + std::ssize(variable.holders)) * type.shape.elements();
  }
  const int worker = worker_map.WorkerOf(node.device);
  variable.holders.push_back({{worker, copy.part, !shard.empty()},
                              {offset, type.shape.elements()},
                              node.attrs.GetInt("shard_pieces"),
                              !variable.is_mirrored()});
  if (worker != rank_) return;
  try {
    copy.storage = backend_.Allocate(copy.memory, node.types[0].bytes());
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
    if (copy->memory == memory && copy->shard == shard &&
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
  for (const Holding& source : Sources(HoldingsOf(variable), rank_)) {
    if (source.worker != rank_) {
      Fail(
          "worker {} does not hold all of the variable '{}'; have all workers call GatherWeights() "
          "or State()",
          rank_, name);
    }
    Download(variable, source, Elements(stored, source.part));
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

void Variables::SetModel(const TensorsOnDemand& values) {
  Store(Origin::kGiven, [&] {
    TensorsOnDemand stored;
    for (const auto& [name, value] : values) {
      if (Find(name).options.use == VariableUse::kInternal) {
        Fail("'{}' is not part of the model", name);
      }
      // What may turn out not to fit is fetched before anything changes.
      const TensorType& type = Find(name).type;
      if (Find(name).is_mirrored() && value.type.shape == type.shape &&
          (value.type.dtype == type.dtype ||
           (IsHalf(value.type.dtype) && type.dtype == kFloat32))) {
        stored[name] = {type, [get = value.get, &type] { return get().ConvertedTo(type.dtype); }};
      } else {
        stored.merge(OnDemand({{name, FromUser(name, value.get())}}));
      }
    }
    std::vector<std::string> missing;
    for (const auto& [name, variable] : variables_) {
      if (variable.options.use != VariableUse::kInternal && !values.contains(name)) {
        missing.push_back("'" + name + "'");
      }
    }
    if (!missing.empty()) Fail("the weights lack {}", Join(missing));
    return stored;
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
    const bool is_here =
        variable.is_mirrored() && !variable.copies.empty() && variable.IsWhole(variable.copies[0]);
    Tensor value = is_here ? Peek(variable, variable.copies[0]) : Gather(Find(ask_for(name)));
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

void Variables::Download(const Variable& variable, const Holding& own, const Tensor& to) const {
  int64_t next = own.part.first;
  for (const Copy& copy : variable.copies) {
    if (copy.shard.empty() == own.is_shard || copy.part.first != next ||
        next + copy.part.count > own.part.first + own.part.count)
      continue;
    Download(copy, to.Rows(next - own.part.first, copy.part.count));
    next += copy.part.count;
  }
}

std::vector<Holding> Variables::HoldingsOf(const Variable& variable) const {
  return HoldingsInJob(variable.holders, placement_, worker_count_);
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
  const int64_t takers = sync == VariableSync::kSumOnRead ? 1 : variable.towers;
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
  const std::vector<Range> parts = PartsByWorker(HoldingsOf(variable), worker_count_);
  const Range own = parts[rank_];
  Tensor values = rank_ == 0 ? Elements(stored, own) : Tensor(variable.type.dtype, {own.count});
  const Relay relay = RelayOf(parts, rank_);
  if (rank_ != 0) {
    const Communicator::Receive receive{relay.from, values.raw(), values.bytes()};
    workers_->Exchange({}, {&receive, 1});
  }
  std::vector<Communicator::Send> sends;
  for (const int worker : relay.to) {
    const Tensor theirs = rank_ == 0 ? Elements(stored, parts[worker]) : values;
    sends.push_back({worker, theirs.raw(), theirs.bytes()});
  }
  if (!sends.empty()) workers_->Exchange(sends, {});
  if (origin == Origin::kGiven && variable.options.use == VariableUse::kTrainable) {
    variable.given_non_finite = CountNonFinite(rank_ == 0 ? stored : values);
  }
  for (const Copy& copy : variable.copies) {
    if (copy.part.count == 0) continue;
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
    for (const Holding& source : Sources(HoldingsOf(variable), 0)) {
      if (rank_ != 0 && rank_ != source.worker) continue;
      Tensor& part =
          parts.emplace_back(rank_ == 0 ? Elements(stored, source.part)
                                        : Tensor(variable.type.dtype, {source.part.count}));
      if (source.worker == rank_) Download(variable, source, part);
      if (source.worker != rank_) receives.push_back({source.worker, part.raw(), part.bytes()});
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
  // For each whole copy: its variable's number, its first element and its checksum.
  std::vector<std::string> names;
  const std::vector<wire::Numbers> all = OrEndJob(workers_, [&] {
    wire::Numbers own;
    for (const auto& [name, variable] : variables_) {
      for (const Copy& copy : variable.copies) {
        if (!variable.is_mirrored() || !copy.shard.empty()) continue;
        own.add_values(std::ssize(names));
        own.add_values(copy.part.first);
        own.add_values(Checksum(BytesOf(Peek(variable, copy))));
      }
      names.push_back(name);
    }
    return wire::AllGatherMessages(*workers_, own);
  });
  std::map<std::pair<size_t, int64_t>, std::pair<size_t, int64_t>> firsts;
  for (size_t worker = 0; worker < all.size(); ++worker) {
    const auto& told = all[worker].values();
    for (int i = 0; i < told.size(); i += 3) {
      const auto number = static_cast<size_t>(told[i]);
      if (i + 3 > told.size() || number >= names.size()) wire::FailOutOfStep();
      const auto [first, expected] =
          firsts.try_emplace({number, told[i + 1]}, worker, told[i + 2]).first->second;
      if (told[i + 2] == expected) continue;
      Fail<RunError>(
          "the copies of the variable '{}' have parted: worker {} has another than worker {}",
          names[number], worker, first);
    }
  }
}

}  // namespace gr
