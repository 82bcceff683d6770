#include "graphrun/train/checkpoint/format.h"

#include <filesystem>

#include "graphrun/base/checksum.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/array_formats.h"
#include "graphrun/data/elements.h"
#include "graphrun/data/row_source.h"
#include "graphrun/data/tensor_files.h"
#include "graphrun/graph/tensor_bytes.h"
#include "graphrun/runtime/variables.h"

namespace gr {
namespace {

constexpr const char* kRecord = "$checkpoint";
constexpr const char* kHost = "$host";
constexpr const char* kChecksum = "$checksum";

Tensor ViewOf(const std::string& bytes) {
  return Tensor::View({kUInt8, {std::ssize(bytes)}}, bytes.data());
}

void AddToChecksum(uint32_t& sum, const std::string& name, const Tensor& array) {
  sum = Checksum(BytesOf(array), Checksum(name + '\0' + ToString(array.type()), sum));
}

std::string TakeBytes(TensorsOnDemand& arrays, const char* name, const std::string& path) {
  const auto entry = arrays.extract(name);
  if (entry.empty() || entry.mapped().type.dtype != kUInt8) {
    Fail<DamagedCheckpoint>("{}: damaged, or no checkpoint: it lacks the bytes '{}'", path, name);
  }
  return std::string(BytesOf(entry.mapped().get()));
}

// Without the checksum.
TensorsOnDemand VerifiedArrays(const std::string& path) try {
  TensorsOnDemand arrays = SafetensorsOnDemand(path);
  const std::string checksum = TakeBytes(arrays, kChecksum, path);
  uint32_t sum = 0;
  for (const auto& [name, array] : arrays) AddToChecksum(sum, name, array.get());
  if (checksum != fmt::format("{:08x}", sum))
    Fail("{}: damaged: its checksum does not match", path);
  return arrays;
} catch (const InputError& error) {
  throw DamagedCheckpoint(error.what());
}

void ExpectModelVariables(const Checkpoint& checkpoint) {
  for (const auto& [name, sync] : checkpoint.model) {
    const auto found = checkpoint.variables.find(name);
    if (found == checkpoint.variables.end()) Fail("it lacks the variable '{}'", name);
    const Shape& shape = found->second.type.shape;
    if (sync != VariableSync::kMirrored && (shape.empty() || shape[0] != checkpoint.towers)) {
      Fail("the variable '{}' has the shape {}; expected one row for each of {} towers", name,
           ToString(shape), checkpoint.towers);
    }
  }
}

}  // namespace

void WriteCheckpoint(const Checkpoint& checkpoint, const std::string& path) {
  const std::string record = ToRecord(checkpoint);
  TensorMap others = checkpoint.own;
  others.insert({{kRecord, ViewOf(record)}, {kHost, ViewOf(checkpoint.loop.host)}});
  TensorsOnDemand arrays = OnDemand(others);
  for (const auto& [name, variable] : checkpoint.variables) {
    const bool is_taken =
        name == kChecksum || (!checkpoint.own.empty() && name.starts_with(kOwnPrefix));
    if (is_taken || !arrays.emplace(name, variable).second) {
      Fail("{}: checkpoints keep the name '{}' for themselves; rename the variable", path, name);
    }
  }
  uint32_t sum = 0;
  std::vector<std::string> order;
  for (auto& named : arrays) {
    order.push_back(named.first);
    named.second.get = [&sum, name = named.first, get = named.second.get] {
      Tensor array = get();
      AddToChecksum(sum, name, array);
      return array;
    };
  }
  order.emplace_back(kChecksum);
  arrays[kChecksum] = {{kUInt8, {8}}, [&] { return ViewOf(fmt::format("{:08x}", sum)).Clone(); }};
  WriteSafetensors(arrays, {}, path, order);
}

bool IsCheckpointFile(const std::string& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  try {
    const NamedArrays arrays = OpenSafetensors(path, {.most_bytes_in_memory = 0});
    return arrays.contains(kRecord) || arrays.contains(kChecksum);
  } catch (const InputError&) {
    return false;
  }
}

std::string PeekInputRecipe(const std::string& path) {
  Metadata metadata;
  const NamedArrays arrays = OpenSafetensors(path, {.most_bytes_in_memory = 0}, &metadata);
  const auto record = arrays.find(kRecord);
  if (record == arrays.end() || !record->second.source) return metadata[kInputRecipeKey];
  try {
    const RowSource& bytes = *record->second.source;
    return FromRecord(BytesOf(ReadRows(bytes, 0, bytes.type().shape[0]))).input_recipe;
  } catch (const Error&) {
    RethrowAt(path, std::current_exception());
  }
}

Checkpoint ReadCheckpoint(const std::string& path) {
  TensorsOnDemand arrays = VerifiedArrays(path);
  const std::string record = TakeBytes(arrays, kRecord, path);
  Checkpoint checkpoint;
  try {
    checkpoint = FromRecord(record);
    const bool has_own = checkpoint.loop.recipe.contains(kOwnersSetting);
    for (auto& [name, array] : arrays) {
      if (has_own && name.starts_with(kOwnPrefix)) {
        checkpoint.own.emplace(name, array.get());
      } else {
        checkpoint.variables.emplace(name, std::move(array));
      }
    }
    ExpectModelVariables(checkpoint);
  } catch (const Error&) {
    RethrowAt(path, std::current_exception());
  }
  checkpoint.loop.host = TakeBytes(checkpoint.variables, kHost, path);
  return checkpoint;
}

TensorsOnDemand WeightsOf(const Checkpoint& checkpoint) {
  TensorsOnDemand weights;
  for (const auto& [name, sync] : checkpoint.model) {
    const auto found = checkpoint.variables.find(name);
    if (found == checkpoint.variables.end()) Fail("there is no variable '{}'", name);
    weights[name] = sync == VariableSync::kMirrored
                        ? found->second
                        : OnDemand({{name, ReadFromOutside(found->second.get(), sync)}}).at(name);
  }
  return weights;
}

}  // namespace gr
