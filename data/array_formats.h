// The formats of files of arrays. Not part of the public API.
#pragma once

#include "graphrun/data/dataset.h"
#include "graphrun/data/elements.h"
#include "graphrun/graph/on_demand.h"

namespace gr {

struct ArrayHeader {
  Encoding encoding;
  Shape shape;
  // The first axis varies fastest.
  bool fortran_order = false;

  int64_t bytes() const { return shape.elements() * encoding.bytes; }
};

using NamedArrays = std::map<std::string, Dataset::Array>;

// A safetensors file's own texts, by key.
using Metadata = std::map<std::string, std::string>;

// The options with which no array stays in its file.
DataOptions AllInMemory();

// Whether its name is that of a file of several arrays.
bool IsArchive(const std::string& path);

// Errors of these name the file.
Dataset::Array OpenArray(const std::string& path, const DataOptions& options);
NamedArrays OpenSafetensors(const std::string& path, const DataOptions& options,
                            Metadata* metadata = nullptr);
NamedArrays OpenNpz(const std::string& path, const DataOptions& options);
NamedArrays OpenHdf5(const std::string& path, const DataOptions& options);

// Archives often hold strings or objects beside the numbers. Those are an error only if used.
Dataset::Array UnreadableArray(const std::string& name, const std::string& cause);

// Of an IDX or .npy file.
ArrayHeader ReadArrayHeader(ByteStream& file);
// The rest of the file.
Tensor ReadArrayValues(ByteStream& file, const ArrayHeader& header);
// Both start after the first byte, which told the format.
ArrayHeader ReadIdxHeader(ByteStream& file);
ArrayHeader ReadNpyHeader(ByteStream& file);

// All that comes before the elements.
std::string NpyHeader(const TensorType& type);

struct SafetensorsLayout {
  std::string header;
  // The arrays follow in this order.
  std::vector<std::string> order;
};
// `path` is for messages.
SafetensorsLayout LayOutSafetensors(const std::map<std::string, TensorType>& types,
                                    const std::string& path, const Metadata& metadata = {});
// Unlike ReadSafetensors(), it widens no type that a tensor can have.
TensorsOnDemand SafetensorsOnDemand(const std::string& path, Metadata* metadata = nullptr);
// Asks for them in the file's order or, unless that is empty, in the `order` given.
void WriteSafetensors(const TensorsOnDemand& arrays, const Metadata& metadata,
                      const std::string& path, const std::vector<std::string>& order = {});
TensorMap ReadSafetensors(const std::string& path, Metadata& metadata);
void WriteSafetensors(const TensorMap& arrays, const Metadata& metadata, const std::string& path);

}  // namespace gr
