// Writes results batch by batch. Not part of the public API.
#pragma once

#include <memory>
#include <set>

#include "graphrun/base/files.h"
#include "graphrun/data/examples.h"

namespace gr {

// What a table says besides the numbers.
struct PredictionLabels {
  // The results, in the order of their columns.
  std::vector<std::string> names;
  std::vector<std::string> classes;
  // They may have names for their rows, and must outlive the file.
  const Examples* examples = nullptr;
  // The results whose scores, if they are one for each class, get probabilities beside them.
  std::set<std::string> logits;
};

class PredictionFile {
 public:
  explicit PredictionFile(const std::string& path) : path_(path), file_(path) {}
  virtual ~PredictionFile() = default;

  // Takes the types of the whole results.
  virtual void Start(const std::map<std::string, TensorType>& types) = 0;
  // Takes the next rows of each.
  virtual void Add(const TensorMap& results) = 0;
  void Commit() { file_.Commit(); }

 protected:
  const std::string path_;
  FileReplacement file_;
};

// In the format that the path's ending names.
std::unique_ptr<PredictionFile> CreatePredictionFile(const std::string& path,
                                                     const PredictionLabels& labels);

}  // namespace gr
