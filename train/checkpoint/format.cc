#include "graphrun/train/checkpoint/format.h"

#include <filesystem>

#include "graphrun/base/messages.h"
#include "graphrun/data/array_formats.h"
#include "graphrun/data/elements.h"
#include "graphrun/data/row_source.h"
#include "graphrun/data/tensor_files.h"
#include "graphrun/graph/tensor_bytes.h"
#include "graphrun/runtime/compiler/checksum.h"
#include "graphrun/runtime/variables.h"

namespace gr {
namespace {

constexpr const char* kRecord = "$checkpoint";
constexpr const char* kHost = "$host";
constexpr const char* kChecksum = "$checksum";

Tensor ViewOf(const std::string& bytes) {
  return Tensor::View({kUInt8, {std::ssize(bytes)}}, bytes.data());
}

std::string ChecksumOf(const TensorMap& arrays) {
  uint32_t sum = 0;
  for (const auto& [name, array] : arrays) {
    sum = Checksum(name + '\0' + ToString(array.type()), sum);
    sum = Checksum(BytesOf(array), sum);
  }
  return fmt::format("{:08x}", sum);
}

std::string TakeBytes(TensorMap& arrays, const char* name, const std::string& path) {
  const auto entry = arrays.extract(name);
  if (entry.empty() || entry.mapped().dtype() != kUInt8) {
    Fail<DamagedCheckpoint>("{}: damaged, or no checkpoint: it lacks the bytes '{}'", path, name);
  }
  return std::string(BytesOf(entry.mapped()));
}

void ExpectModelVariables(const Checkpoint& checkpoint) {
  for (const auto& [name, sync] : checkpoint.model) {
    const auto found = checkpoint.state.variables.find(name);
    if (found == checkpoint.state.variables.end()) Fail("it lacks the variable '{}'", name);
    const Shape& shape = found->second.shape();
    if (sync != VariableSync::kMirrored && (shape.empty() || shape[0] != checkpoint.towers)) {
      Fail("the variable '{}' has the shape {}; expected one row for each of {} towers", name,
           ToString(shape), checkpoint.towers);
    }
  }
}

}  // namespace

void WriteCheckpoint(const Checkpoint& checkpoint, const std::string& path) {
  TensorMap arrays = checkpoint.state.variables;
  const auto add = [&](const char* name, const std::string& bytes) {
    if (!arrays.emplace(name, ViewOf(bytes)).second) {
      Fail("{}: checkpoints keep the name '{}' for themselves; rename the variable", path, name);
    }
  };
  for (const auto& [name, variable] : arrays) {
    if (checkpoint.own.empty() || !name.starts_with(kOwnPrefix)) continue;
    Fail("{}: checkpoints keep the name '{}' for themselves; rename the variable", path, name);
  }
  arrays.insert(checkpoint.own.begin(), checkpoint.own.end());
  const std::string record = ToRecord(checkpoint);
  add(kRecord, record);
  add(kHost, checkpoint.loop.host);
  const std::string checksum = ChecksumOf(arrays);
  add(kChecksum, checksum);
  WriteSafetensors(arrays, path);
}

Checkpoint ReadCheckpoint(const std::string& path) {
  TensorMap arrays;
  try {
    arrays = ReadSafetensors(path);
  } catch (const InputError& error) {
    throw DamagedCheckpoint(error.what());
  }
  return CheckpointFrom(std::move(arrays), path);
}

bool IsCheckpoint(const TensorMap& arrays) {
  return arrays.contains(kRecord) || arrays.contains(kChecksum);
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

Checkpoint CheckpointFrom(TensorMap arrays, const std::string& path) {
  const std::string checksum = TakeBytes(arrays, kChecksum, path);
  if (checksum != ChecksumOf(arrays)) {
    Fail<DamagedCheckpoint>("{}: damaged: its checksum does not match", path);
  }
  const std::string record = TakeBytes(arrays, kRecord, path);
  Checkpoint checkpoint;
  try {
    checkpoint = FromRecord(record);
    const bool has_own = checkpoint.loop.recipe.contains(kOwnersSetting);
    for (auto& [name, array] : arrays) {
      const bool is_own = has_own && name.starts_with(kOwnPrefix);
      (is_own ? checkpoint.own : checkpoint.state.variables).emplace(name, std::move(array));
    }
    ExpectModelVariables(checkpoint);
  } catch (const Error&) {
    RethrowAt(path, std::current_exception());
  }
  checkpoint.loop.host = TakeBytes(checkpoint.state.variables, kHost, path);
  return checkpoint;
}

TensorMap WeightsOf(const Checkpoint& checkpoint) {
  TensorMap weights;
  for (const auto& [name, sync] : checkpoint.model) {
    const auto found = checkpoint.state.variables.find(name);
    if (found == checkpoint.state.variables.end()) Fail("there is no variable '{}'", name);
    weights.emplace(name, ReadFromOutside(found->second, sync));
  }
  return weights;
}

}  // namespace gr
