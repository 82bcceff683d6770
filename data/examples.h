// A data set, matched with a graph's inputs. Not part of the public API.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graphrun/data/row_source.h"
#include "graphrun/runtime/session.h"

namespace gr {

struct RaggedRows;

struct Examples {
  struct Column {
    std::string input;
    // Of the input's type, or else uint8: bytes are widened only batch by batch.
    Tensor values;
    DType input_dtype = kFloat32;
    // If set, it has the rows, and `values` has only their shape.
    std::shared_ptr<const RowSource> source;
    // Names the array in messages.
    std::string place;
    // If set, it has the rows, and `values` has the shape of the widest.
    std::shared_ptr<const RaggedRows> ragged;
    bool width_follows_batch = false;

    // Of `count` rows out of a batch.
    Shape ShapeFor(std::span<const int64_t> batch, int64_t count) const;

    // Fills `to`, of the input's type, with these rows of the array.
    void Gather(std::span<const int64_t> rows, const ReadContext& context, Tensor& to) const;
  };

  // For the inputs that start with kBatch.
  std::vector<Column> columns;
  int64_t rows = 0;
  // The columns' row for each example, if some are held out.
  std::shared_ptr<const std::vector<int64_t>> chosen;
  // For the other inputs.
  Feeds whole;
  // Just the arrays that have an input: what a run's Fingerprint() should cover.
  Dataset used;

  int64_t RowOf(int64_t example) const { return chosen ? (*chosen)[example] : example; }
  // Consecutive examples, as evaluation sees them: views, where they lie in memory in that order.
  Feeds Slice(int64_t first, int64_t count) const;
  // Copies of any examples.
  Feeds Gather(std::span<const int64_t> examples, const ReadContext& context = {}) const;
  // In one pass over the rows; without columns, 1.
  int64_t CountBatches(int64_t batch) const;
};

// The input that the array of this name is for. Images take their size from their input, so they
// go to the one input that can be meant, whatever its name.
std::string InputFor(const std::string& name, const Dataset& data,
                     const std::map<std::string, TensorType>& inputs);

// Says which arrays there are.
[[noreturn]] void RefuseMissing(const Dataset& data, const std::string& input,
                                const TensorType& type);

// Checks names, row counts, shapes and the values that are in memory, with errors that name the
// file. Each of the inputs in `needed` must have an array.
Examples MatchInputs(const Dataset& data, const std::map<std::string, TensorType>& inputs,
                     const std::vector<std::string>& needed);

}  // namespace gr
