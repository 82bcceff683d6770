// The named settings of a node.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "graphrun/graph/tensor.h"

#pragma GCC visibility push(default)
namespace gr {

using Ints = std::vector<int64_t>;

struct GraphDef;

// The body of a loop or a branch: a function from its leading Blank nodes to its outputs. Copies
// share it.
class Subgraph {
 public:
  Subgraph();
  // Throws if a node writes a variable or needs other towers.
  explicit Subgraph(GraphDef def);

  const GraphDef& def() const { return *def_; }
  // Whether they compute alike, whatever their nodes' names.
  bool operator==(const Subgraph& other) const;

 private:
  std::shared_ptr<const GraphDef> def_;
};

using Attr =
    std::variant<int64_t, double, bool, std::string, Ints, Shape, TensorType, Tensor, Subgraph>;

// The kind of `attr` as graph files spell it, such as "ints".
std::string_view KindName(const Attr& attr);

// Floats compare by their bits.
bool Same(const Attr& a, const Attr& b);

class Attrs {
 public:
  using Entry = std::pair<std::string, Attr>;

  Attrs();
  Attrs(std::initializer_list<Entry> entries);
  // Out of line, because copying a variant is much code.
  Attrs(const Attrs&);
  Attrs(Attrs&&) noexcept;
  Attrs& operator=(const Attrs&);
  Attrs& operator=(Attrs&&) noexcept;
  ~Attrs();

  void Set(std::string_view name, Attr value);
  const Attr* Find(std::string_view name) const;

  // These throw if the attribute is absent or of another kind.
  int64_t GetInt(std::string_view name) const;
  double GetFloat(std::string_view name) const;
  bool GetBool(std::string_view name) const;
  const std::string& GetString(std::string_view name) const;
  const Ints& GetInts(std::string_view name) const;
  const Shape& GetShape(std::string_view name) const;
  const TensorType& GetType(std::string_view name) const;
  const Tensor& GetTensor(std::string_view name) const;
  const Subgraph& GetGraph(std::string_view name) const;

  // Sorted by name.
  const std::vector<Entry>& entries() const { return entries_; }
  bool operator==(const Attrs& other) const;
  size_t Hash() const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace gr
#pragma GCC visibility pop
