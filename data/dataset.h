// The arrays that a graph is trained or evaluated on.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graphrun/data/data_options.h"
#include "graphrun/graph/tensor.h"

// The readers' own, and so not exported.
namespace gr {
class RowSource;
struct TableOrigin;
}  // namespace gr

#pragma GCC visibility push(default)
namespace gr {

// Arrays named after a graph's inputs. For an input that starts with kBatch, the array has one row
// per example; any other input gets its whole array in every step. Copies share the elements.
class Dataset {
 public:
  struct Array {
    // Empty if there is a `source`.
    Tensor values;
    // The file that it came from, if any, for messages.
    std::string file;
    // It came with others from one source, so the graph need not have an input for it.
    bool may_be_unused = false;
    // If the values number classes that have names: those, in order.
    std::vector<std::string> classes;
    // For the user: how the file was understood, and what was passed over.
    std::string note;
    // The readers' own: what reads rows that stay in files, and where a table's cells came from.
    std::shared_ptr<const RowSource> source;
    std::shared_ptr<const TableOrigin> table;
  };
  // One of the two parts that HoldOut() makes.
  struct Part {
    double fraction = 0;
    uint64_t seed = 0;
    bool held_out = false;
  };

  Dataset() = default;
  explicit Dataset(const TensorMap& arrays);

  // Throws if the name is taken.
  void Add(const std::string& name, Array array);

  const std::map<std::string, Array>& arrays() const { return arrays_; }
  bool empty() const { return arrays_.empty(); }

  // Of the arrays that have class names.
  ClassNames classes() const;

  // Two data sets: the rows to train on, and `fraction` of the rows, for evaluation. Which rows
  // those are depends on the seed and the number of rows alone. The arrays of both stay whole.
  std::pair<Dataset, Dataset> HoldOut(double fraction, uint64_t seed) const;
  // The calls of HoldOut() that led to this data set.
  const std::vector<Part>& parts() const { return parts_; }

 private:
  std::map<std::string, Array> arrays_;
  std::vector<Part> parts_;
};

// Whether its values are in memory or not. Images leave open the sizes that an input settles.
TensorType TypeOf(const Dataset::Array& array);

// One readable line that tells data sets apart: the name, type and a checksum of each array, the
// settings of images, and the rows held out. The names and dates of files play no part. It reads
// all of the data.
std::string Fingerprint(const Dataset& data);

// The two halves of a folder that has a test set.
enum class DataSplit : uint8_t { kTrain, kTest };

// Joins the arrays of the sources. Each is one of:
//   FILE.safetensors, FILE.npz  its arrays, under their own names;
//   FILE.h5[:GROUP]             the same for the data sets of an HDF5 file, or of one group;
//   INPUT=FILE                  an IDX or .npy file, gzipped or not, or an ONNX tensor (.pb);
//   INPUT=FILE.csv[:COLUMNS]    columns of a table, by default all;
//   FOLDER                      MNIST's files, or a folder of images for each class; its `split`
//                               gives "images" and "labels";
//   INPUT=FOLDER                the same, with another name for the images.
// Images and large arrays stay in their files, and are read batch by batch.
Dataset OpenData(const std::vector<std::string>& sources, const DataOptions& options = {},
                 DataSplit split = DataSplit::kTrain);

// The same, with the `values` of every array in memory, whatever its size. Images have none.
Dataset LoadData(const std::vector<std::string>& sources, DataSplit split = DataSplit::kTrain);

// Whether the source is a folder that has a test set.
bool HasTestSet(const std::string& source);

// The files that OpenData() would read for the source, in either split.
std::vector<std::string> FilesOfData(const std::string& source);

// For a model whose own file has no class names: keeps them beside it, as MODEL.classes.json, or in
// a folder, as classes.json. With no names, it removes any that were kept there. A file of that
// name that holds something else is neither replaced nor removed.
void SaveClasses(const ClassNames& classes, const std::string& model);
// Empty if none are kept there.
ClassNames LoadClasses(const std::string& model);

}  // namespace gr
#pragma GCC visibility pop
