// The arrays that a graph is trained or evaluated on.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graphrun/graph/tensor.h"

namespace gr {

// Arrays named after a graph's inputs. For an input that starts with kBatch, the array has one row
// per example; any other input gets its whole array in every step. Copies share the elements.
class Dataset {
 public:
  struct Array {
    Tensor values;
    // The file that it came from, if any, for messages.
    std::string file;
    // It came with others from one source, so the graph need not have an input for it.
    bool may_be_unused = false;
  };

  Dataset() = default;
  explicit Dataset(const TensorMap& arrays);

  // Throws if the name is taken.
  void Add(const std::string& name, Array array);

  const std::map<std::string, Array>& arrays() const { return arrays_; }
  bool empty() const { return arrays_.empty(); }

 private:
  std::map<std::string, Array> arrays_;
};

// The two halves of a folder laid out as MNIST's.
enum class DataSplit : uint8_t { kTrain, kTest };

// Joins the arrays of the sources. Each is one of:
//   FILE.safetensors  its arrays, under their own names;
//   INPUT=FILE        an IDX or .npy file, gzipped or not;
//   FOLDER            an MNIST-style folder, whose `split` gives "images" and "labels".
Dataset LoadData(const std::vector<std::string>& sources, DataSplit split = DataSplit::kTrain);

// Whether the source is an MNIST-style folder that has a test set.
bool HasTestSet(const std::string& source);

}  // namespace gr
