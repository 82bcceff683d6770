// The symbolic sizes of a graph's values, which follow from the ops' sharding rules. Not part of
// the public API.
#pragma once

#include <map>
#include <unordered_map>

#include "graphrun/graph/sharding_rule.h"
#include "graphrun/graph/size.h"

namespace gr {

// Each input with rows starts with a symbol of its own for them. Two become one where an op needs
// them equal. The table keeps up with a sorted graph that grows, and must outlive its sizes.
class SizeTable {
 public:
  // Repeated squaring would otherwise double the length of a product each time.
  static constexpr size_t kMostFactors = 16;

  struct Symbol {
    // It is the size of this axis of `origin` or, for -1, the scalar `origin` itself.
    ValueId origin;
    int axis = -1;
    bool is_rows = false;
    bool has_batch = false;
    bool never_negative = true;
    // A symbol that is equal to this one, or itself.
    int same = 0;
  };

  explicit SizeTable(const GraphDef& graph);
  SizeTable(const SizeTable&) = delete;
  SizeTable& operator=(const SizeTable&) = delete;

  Size Along(ValueId value, int axis);
  Sizes Of(ValueId value);
  // The product of the sizes of the axes [first, last).
  Size Elements(ValueId value, int first, int last);
  // The value of an int64 scalar.
  Size ValueOf(ValueId scalar);

  // Those of the first input that has rows, which "$rows" counts.
  Size first_rows() { return FromSymbol(0); }
  // The name of the first input that has these rows; "" for first_rows().
  std::string InputWith(const Size& rows);
  // The inputs whose rows may differ from first_rows(), in groups that must agree.
  std::vector<std::vector<std::string>> SeparateRows();

  const Symbol& symbol(int index) const { return symbols_[index]; }
  // The first of the symbols that are equal to this one.
  int Root(int symbol);
  // A size is its coefficient times its factors.
  static int64_t CoefficientOf(const Size& size) { return size.number_; }
  static const std::vector<int>& FactorsOf(const Size& size) { return size.symbols_; }
  Size FromSymbol(int symbol);

  // For Size, in the builder that owns the table.
  Value ScalarOf(int symbol, Graph graph);
  Size Intern(std::string_view op, const Sizes& operands, bool never_negative, bool local,
              const std::function<ValueId()>& make);

 private:
  void CatchUp();
  void Visit(int n);
  Size NewSymbol(Symbol symbol);
  Size RowsOfInput(int n);
  void Unite(const Size& a, const Size& b);
  Size Tied(const Size& a, const Size& b, bool broadcasts, bool& settled);
  void FollowRowNumbers(int n, const ShardingRule& rule);
  void FollowRule(int n, const ShardingRule& rule);
  void FollowTypes(int n);
  void FinishConcat(const Node& node, std::vector<std::optional<Size>>& sizes);
  void FinishReshape(int n, std::vector<std::optional<Size>>& sizes);
  void Record(ValueId value, const std::vector<std::optional<Size>>& sizes, bool has_batch);
  std::optional<Size> Arithmetic(const Node& node);

  const GraphDef& graph_;
  int visited_ = 0;
  bool is_visiting_ = false;
  std::vector<Symbol> symbols_;
  // Of the values that have open sizes, and of the int64 scalars.
  std::map<ValueId, Sizes> sizes_;
  std::map<ValueId, Size> scalars_;
  // By name, those of the inputs that have rows.
  std::unordered_map<std::string, int> rows_;
  std::unordered_map<std::string, int> derived_;
  // By node, the rows whose numbers its integers follow from.
  std::unordered_map<int, Size> row_numbers_;
  // By symbol, the DimSize node that the builder has made for it.
  std::unordered_map<int, ValueId> measured_;
};

}  // namespace gr
