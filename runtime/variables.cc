#include "graphrun/runtime/variables.h"

#include <algorithm>

#include "graphrun/graph/messages.h"
#include "graphrun/ops/initial_value.h"
#include "graphrun/runtime/plan/float_mode.h"

namespace gr {
namespace {

// The type that users see.
TensorType OutsideType(TensorType type, VariableSync sync, size_t copies) {
  if (sync == VariableSync::kPerTower) {
    type.shape.insert(type.shape.begin(), static_cast<int64_t>(copies));
  }
  return type;
}

// Shares the elements.
Tensor PartFor(const Ints& shard, const Tensor& whole) {
  return shard.empty() ? whole : whole.Reshaped({whole.elements()}).Rows(shard[0], shard[1]);
}

// The sum of the stacked towers' values, divided by `divisor`.
Tensor Combined(const Tensor& stacked, const TensorType& type, int64_t divisor) {
  Tensor result(type);
  const int64_t elements = result.elements();
  VisitDType(type.dtype, [&]<typename T>(T) {
    // A double would round large whole numbers. Their sum wraps, as it does in a graph.
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double, __int128_t>;
    const T* terms = stacked.data<T>();
    for (int64_t i = 0; i < elements; ++i) {
      Wide sum = 0;
      for (int64_t at = i; at < stacked.elements(); at += elements) sum += terms[at];
      result.data<T>()[i] = static_cast<T>(sum / divisor);
    }
  });
  return result;
}

}  // namespace

Variables::Variables(const GraphDef& placed, uint64_t seed, Backend& backend) : backend_(backend) {
  const StepFloatMode mode;
  for (const Node& node : placed.nodes) {
    if (!node.Is("Variable")) continue;
    const TensorType& type = node.attrs.GetType("type");
    Variable& variable =
        variables_.try_emplace(PublicName(node), Variable{type, OptionsOf(node)}).first->second;
    if (variable.type != type) {
      Fail("{} is {}, but another copy of '{}' is {}", Describe(node), ToString(type),
           PublicName(node), ToString(variable.type));
    }
    try {
      const int memory = placed.memory(node);
      variable.copies.push_back({node.tower, memory,
                                 backend.Allocate(memory, node.types[0].bytes()),
                                 node.attrs.GetInts("shard")});
      Upload(variable.copies.back(), InitialValue(node, seed, node.tower));
    } catch (const Error&) {
      RethrowAt(Describe(node), std::current_exception());
    }
  }
  for (auto& [name, variable] : variables_) {
    std::stable_sort(variable.copies.begin(), variable.copies.end(),
                     [](const Copy& a, const Copy& b) { return a.tower < b.tower; });
  }
}

void* Variables::Address(const Node& node, int memory) const {
  for (const Copy& copy : Find(PublicName(node)).copies) {
    if (copy.tower == node.tower && copy.memory == memory &&
        copy.shard == node.attrs.GetInts("shard")) {
      return copy.storage.get();
    }
  }
  Fail("{} has no copy in memory {}", Describe(node), memory);
}

Tensor Variables::Download(const Node& node, int memory) const {
  return Download(node.types[0], memory, Address(node, memory));
}

Tensor Variables::Get(const std::string& name) const {
  const auto& [type, options, copies] = Find(name);
  if (options.sync == VariableSync::kMirrored) {
    for (const Copy& copy : copies) {
      if (copy.shard.empty()) return Download(type, copy.memory, copy.storage.get());
    }
    Tensor whole(type);
    for (const Copy& copy : copies) {
      Tensor part = PartFor(copy.shard, whole);
      if (part.bytes() > 0)
        backend_.Download(copy.memory, part.raw(), copy.storage.get(), part.bytes());
    }
    return whole;
  }
  Tensor stacked(OutsideType(type, VariableSync::kPerTower, copies.size()));
  for (size_t i = 0; i < copies.size() && type.bytes() > 0; ++i) {
    backend_.Download(copies[i].memory, stacked.Rows(static_cast<int64_t>(i), 1).raw(),
                      copies[i].storage.get(), type.bytes());
  }
  if (options.sync == VariableSync::kPerTower) return stacked;
  const bool mean = options.sync == VariableSync::kMeanOnRead;
  return Combined(stacked, type, mean ? std::ssize(copies) : 1);
}

void Variables::Set(const std::string& name, const Tensor& value) {
  const Tensor fitted = Fitted(name, value);
  const auto& [type, options, copies] = Find(name);
  for (int64_t i = 0; i < std::ssize(copies); ++i) {
    if (options.sync == VariableSync::kPerTower) {
      Upload(copies[i], fitted.Rows(i, 1));
    } else if (options.sync == VariableSync::kSumOnRead && i > 0) {
      // The first tower takes it all, which unlike equal shares reads back exactly.
      Upload(copies[i], Tensor(type));
    } else {
      Upload(copies[i], fitted);
    }
  }
}

TensorMap Variables::Model() const {
  TensorMap values;
  for (const auto& [name, variable] : variables_) {
    if (variable.options.use != VariableUse::kInternal) values.emplace(name, Get(name));
  }
  return values;
}

void Variables::SetModel(const TensorMap& values) {
  TensorMap fitted;
  for (const auto& [name, value] : values) {
    if (Find(name).options.use == VariableUse::kInternal)
      Fail("'{}' is not part of the model", name);
    fitted.emplace(name, Fitted(name, value));
  }
  std::vector<std::string> missing;
  for (const auto& [name, variable] : variables_) {
    if (variable.options.use != VariableUse::kInternal && !values.contains(name)) {
      missing.push_back("'" + name + "'");
    }
  }
  if (!missing.empty()) Fail("the weights lack {}", Join(missing));
  for (const auto& [name, value] : fitted) Set(name, value);
}

TensorMap Variables::All() const {
  TensorMap values;
  for (const auto& [name, variable] : variables_) {
    const auto& [type, options, copies] = variable;
    if (options.sync == VariableSync::kMirrored) {
      values.emplace(name, Get(name));
      continue;
    }
    Tensor stacked(OutsideType(type, VariableSync::kPerTower, copies.size()));
    for (size_t i = 0; i < copies.size() && type.bytes() > 0; ++i) {
      backend_.Download(copies[i].memory, stacked.Rows(static_cast<int64_t>(i), 1).raw(),
                        copies[i].storage.get(), type.bytes());
    }
    values.emplace(name, std::move(stacked));
  }
  return values;
}

void Variables::SetAll(const TensorMap& values) {
  for (const auto& [name, value] : values) {
    const auto& [type, options, copies] = Find(name);
    const bool stacked = options.sync != VariableSync::kMirrored;
    const TensorType expected =
        stacked ? OutsideType(type, VariableSync::kPerTower, copies.size()) : type;
    if (value.type() != expected) {
      Fail("the variable '{}' is {}, but was given {}", name, ToString(expected),
           ToString(value.type()));
    }
  }
  for (const auto& [name, variable] : variables_) {
    if (!values.contains(name)) Fail("the state lacks '{}'", name);
  }
  for (const auto& [name, variable] : variables_) {
    const bool stacked = variable.options.sync != VariableSync::kMirrored;
    for (int64_t i = 0; i < std::ssize(variable.copies); ++i) {
      Upload(variable.copies[i], stacked ? values.at(name).Rows(i, 1) : values.at(name));
    }
  }
}

const Variables::Variable& Variables::Find(const std::string& name) const {
  if (const auto found = variables_.find(name); found != variables_.end()) return found->second;
  std::vector<std::string> known;
  known.reserve(variables_.size());
  for (const auto& entry : variables_) known.push_back(entry.first);
  Fail("the graph has no variable '{}'{}", name, Suggestion(name, known));
}

Tensor Variables::Download(const TensorType& type, int memory, const void* address) const {
  Tensor value(type);
  if (value.bytes() > 0) backend_.Download(memory, value.raw(), address, value.bytes());
  return value;
}

void Variables::Upload(const Copy& copy, const Tensor& value) {
  const Tensor part = PartFor(copy.shard, value);
  if (part.bytes() > 0) backend_.Upload(copy.memory, copy.storage.get(), part.raw(), part.bytes());
}

Tensor Variables::Fitted(const std::string& name, const Tensor& value) const {
  const auto& [type, options, copies] = Find(name);
  const TensorType expected = OutsideType(type, options.sync, copies.size());
  if (value.shape() != expected.shape) {
    Fail("the variable '{}' is {}, but was given {}", name, ToString(expected),
         ToString(value.type()));
  }
  try {
    return value.ConvertedTo(type.dtype);
  } catch (const InputError&) {
    RethrowAt(fmt::format("the variable '{}'", name), std::current_exception());
  }
}

}  // namespace gr
