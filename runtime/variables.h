// The values of a placed graph's variables, on their devices.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/on_demand.h"
#include "graphrun/runtime/compiler/backend.h"
#include "graphrun/runtime/compiler/worker_map.h"
#include "graphrun/runtime/holdings.h"

namespace gr {

int64_t CountNonFinite(const Tensor& value);

// What Session::Variable() gives for a variable of a SessionState.
Tensor ReadFromOutside(const Tensor& stored, VariableSync sync);

// Leaves only a digest of large initial values in Variable nodes, which is enough for a checkpoint
// to tell graphs apart.
class InitialValueDropper {
 public:
  // Returns whether the node had such values.
  bool Drop(Node& node);

 private:
  // By the values, which the copies of a node share.
  std::map<const void*, std::string> digests_;
};

// Users see one tensor per name, however many copies the placer made. In a job, a worker holds
// its own copies. All workers then call the constructor, the methods that set, which
// take the chief's arguments, and those that gather, which give the others nothing.
class Variables {
 public:
  // Gives each its initial value. `workers` is null outside a job. Those that tensor parallelism
  // has cut are looked up in the `tower` that was placed.
  Variables(const GraphDef& placed, const GraphDef& tower, uint64_t seed, Backend& backend,
            const WorkerMap& worker_map, Communicator* workers);

  // Of a Variable node in a graph that was placed alike, or for the towers from `first_tower` on.
  // `memory` counts within this worker.
  void* Address(const Node& node, int memory, int first_tower) const;
  Tensor Download(const Node& node, int memory, int first_tower) const;

  Tensor Get(const std::string& name) const;
  void Set(const std::string& name, const Tensor& value);

  // All but the internal ones.
  TensorMap Model() const;
  TensorMap GatherModel() const;
  // Changes nothing unless all of `values` fit.
  void SetModel(const TensorsOnDemand& values);

  // As in SessionState. Views hold until the variables next change.
  TensorMap GatherAll(bool as_views) const;
  void SetAll(const TensorsOnDemand& values);

  // See Session::Internal::LendVariables(). What the chief holds whole, it gets as views.
  void Lend(bool model_only, const std::function<void(const TensorsOnDemand&)>& use) const;

 private:
  struct Copy {
    int tower;
    int memory;
    std::shared_ptr<void> storage;
    // If it holds only some of the elements: the first and their number.
    Ints shard;
    // Its elements within the stored form, once that is in the order of the tensor shards.
    Range part;
  };
  struct Variable {
    // Of one whole copy.
    TensorType type;
    VariableOptions options;
    // This worker's, by tower and then memory, and those of the whole graph.
    std::vector<Copy> copies;
    std::vector<Holder> holders;
    // The job's, if each has a value of its own.
    int64_t towers = 1;
    // Of the values that it started with or that the user gave it. Some models hold -inf on
    // purpose.
    int64_t given_non_finite = 0;
    std::optional<ShardedVariable> sharded;

    bool is_mirrored() const { return options.sync == VariableSync::kMirrored; }
    bool IsWhole(const Copy& copy) const { return copy.shard.empty() && !sharded; }
    // The stored form has the towers' values stacked, if each has its own.
    TensorType stored_type() const;
  };

  // The variable that a node is a copy or a tensor shard of, and the shard's first element.
  struct Owner {
    std::string name;
    int64_t offset = 0;
  };

  Owner OwnerOf(const Node& node) const;
  void AddCopy(const Node& node, const WorkerMap& worker_map);
  const Variable& Find(const std::string& name) const;
  std::vector<Holding> HoldingsOf(const Variable& variable) const;
  void Download(const Copy& copy, Tensor to) const;
  void Download(const Variable& variable, const Holding& own, const Tensor& to) const;
  // Of a copy on this worker, flat unless it is whole. Shares its elements if the host can read
  // them.
  Tensor Peek(const Variable& variable, const Copy& copy) const;

  // The user's `value` in the stored form. Throws if it does not fit.
  Tensor FromUser(const std::string& name, const Tensor& value) const;
  // A restored state comes from training, and so may have overflowed.
  enum class Origin : bool { kGiven, kTrained };
  // Gives all copies the stored forms that `make` returns on the chief, unless it throws.
  void Store(Origin origin, const std::function<TensorsOnDemand()>& make);
  // These two move a stored form from the chief, and to it.
  void Scatter(Variable& variable, const Tensor& given, Origin origin);
  Tensor Gather(const Variable& variable) const;
  void ExpectCopiesAlike() const;

  // Throws if an update has made it NaN or infinite.
  void ExpectNoOverflow(const std::string& name, const Tensor& value) const;

  Backend& backend_;
  Communicator* workers_;
  int rank_;
  int worker_count_;
  // Without its lists.
  Placement placement_;
  std::map<std::string, Variable> variables_;
  // By the names of the tensor shards.
  std::map<std::string, Owner> owners_;
};

}  // namespace gr
