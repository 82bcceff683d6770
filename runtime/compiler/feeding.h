// Works out which of the caller's bytes each Input node of a placed graph gets.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "graphrun/placer/placer.h"
#include "graphrun/runtime/compiler/specialize.h"

namespace gr {

// By name, as declared; without the reserved ones.
using InputTypes = std::map<std::string, TensorType>;
InputTypes InputsOf(const GraphDef& graph);

// The names and types of one batch, in the caller's order.
using FeedTypes = std::vector<std::pair<std::string, TensorType>>;

// By the names of the nodes that decide them.
using DataSizes = std::map<std::string, int64_t, std::less<>>;

// Whether an input of this shape is cut among the towers.
inline bool HasRows(const Shape& declared) { return !declared.empty() && declared[0] == kBatch; }

// 0, or 1 + the place of the input's group in Placement::separate_rows.
int RowGroupOf(const Placement& placement, std::string_view input);

// Gives each feed its input's element type, and its shape in place of a flat one. Returns the
// number of rows of each group; one without feeds has that of the first feed. Throws if they do not
// fit.
std::vector<int64_t> FitBatch(const InputTypes& inputs, const Placement& placement,
                              FeedTypes& batch);

// The rows that some of the towers take of a global batch.
struct Share {
  // Of the whole batch.
  int64_t rows = 0;
  Range towers;

  // One range per micro-batch, which may be empty.
  std::vector<Range> Ranges(const Placement& placement) const;
};

class Feeding {
 public:
  // Where an input's values start: in which batch, in which of its feeds, and at which byte once
  // the feed has the input's element type.
  struct Source {
    int batch = 0;
    int feed = 0;
    size_t offset = 0;
  };

  // Takes one global batch, or the `share` of one, or if `per_tower` one batch per tower. Throws if
  // they do not fit.
  Feeding(const InputTypes& inputs, const Placement& placement, std::vector<FeedTypes> batches,
          bool per_tower, bool training, const std::optional<Share>& share = {});

  // One that is not given is taken to be 1.
  void set_sizes(DataSizes sizes) { sizes_ = std::move(sizes); }

  // Of the shapes, as far as they must be the same on all workers.
  uint32_t Checksum() const;

  InputBinding Bind(const Node& input) const;
  // None for a reserved input, and for one that is not fed.
  std::optional<Source> SourceOf(const Node& input) const;

 private:
  // The rows of the node's tower and micro-batch within their batch.
  Range RowsOf(const Node& input) const;
  // Where they start among the rows that were given.
  int64_t FirstGivenRow(const Node& input) const;
  int BatchOf(const Node& input) const;
  int GroupOf(const Node& input) const;
  // In the first batch that has the input, from `first_batch` on.
  std::optional<Source> FindFeed(const Node& input, int first_batch) const;
  InputBinding BindReserved(const Node& input) const;

  // Without its devices.
  Placement placement_;
  bool per_tower_;
  bool training_;
  // With the inputs' element types, and their shapes in place of flat ones.
  std::vector<FeedTypes> batches_;
  // By name and batch: the place among its feeds.
  std::map<std::pair<std::string, int>, int> feeds_;
  // By batch and group: its rows within the global batch.
  std::vector<std::vector<Range>> rows_;
  // By group.
  std::vector<int64_t> all_rows_;
  // Empty if the whole batch was given.
  std::vector<Range> share_;
  DataSizes sizes_;
};

}  // namespace gr
