// The values of a placed graph's variables, on their devices.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graphrun/graph/core_ops.h"
#include "graphrun/runtime/devices/backend.h"

namespace gr {

// Users see one tensor per name, however many copies the placer made.
class Variables {
 public:
  // Gives each its initial value.
  Variables(const GraphDef& placed, uint64_t seed, Backend& backend);

  // Of a Variable node, in a graph that was placed alike.
  void* Address(const Node& node, int memory) const;
  Tensor Download(const Node& node, int memory) const;

  Tensor Get(const std::string& name) const;
  void Set(const std::string& name, const Tensor& value);

  // All but the internal ones.
  TensorMap Model() const;
  // Changes nothing unless all of `values` fit.
  void SetModel(const TensorMap& values);

  // As in SessionState.
  TensorMap All() const;
  void SetAll(const TensorMap& values);

 private:
  struct Copy {
    int tower;
    int memory;
    std::shared_ptr<void> storage;
    // If it holds only some of the elements: the first and their number.
    Ints shard;
  };
  struct Variable {
    // Of one whole copy.
    TensorType type;
    VariableOptions options;
    // By tower, then memory.
    std::vector<Copy> copies;
  };

  const Variable& Find(const std::string& name) const;
  Tensor Download(const TensorType& type, int memory, const void* address) const;
  // Of a shard, only its part.
  void Upload(const Copy& copy, const Tensor& value);
  // `value` with the variable's element type. Throws if it does not fit.
  Tensor Fitted(const std::string& name, const Tensor& value) const;

  Backend& backend_;
  std::map<std::string, Variable> variables_;
};

}  // namespace gr
