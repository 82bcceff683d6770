#include "tests/ops/mutations.h"

#include <algorithm>
#include <set>

#include "graphrun/graph/op.h"
#include "tests/ops/cases/table.h"

namespace gr::testing {
namespace {

using Mutations = std::vector<Mutation>;

constexpr int64_t kIntegers[] = {0, 1,     2,         3,         -1,        -2,        -3,
                                 9, 32768, INT32_MAX, 1LL << 32, 1LL << 40, INT64_MAX, INT64_MIN};
constexpr int64_t kHugeSize = int64_t{1} << 36;

// With one more, one less, or one other element.
template <typename List>
std::vector<List> ListsNear(const List& list) {
  std::vector<List> lists = {list, List()};
  lists[0].push_back(1);
  if (!list.empty()) lists.emplace_back(list).pop_back();
  for (size_t i = 0; i < list.size(); ++i) {
    for (const int64_t value : kIntegers) lists.emplace_back(list)[i] = value;
  }
  return lists;
}

std::vector<Attr> ValuesNear(const Attr& attr) {
  std::vector<Attr> values = {Tensor::Scalar(1)};
  const auto add = [&](const auto& some) {
    for (const auto& value : some) values.emplace_back(value);
  };
  if (std::holds_alternative<int64_t>(attr)) add(kIntegers);
  if (std::holds_alternative<double>(attr)) add(std::vector<double>{0, 1, -1, 1e300, kInf, kNan});
  if (const auto* flag = std::get_if<bool>(&attr)) values.emplace_back(!*flag);
  if (std::holds_alternative<std::string>(attr)) {
    add(std::vector<std::string>{"", "{}", "same", "valid", "ceil", "Exp", "Add", "int32", "max"});
  }
  if (const auto* ints = std::get_if<Ints>(&attr)) add(ListsNear(*ints));
  if (const auto* shape = std::get_if<Shape>(&attr)) add(ListsNear(*shape));
  if (const auto* type = std::get_if<TensorType>(&attr)) {
    for (const Shape& shape : ListsNear(type->shape)) {
      values.emplace_back(TensorType{type->dtype, shape});
    }
  }
  return values;
}

void AddAttrMutations(const OpCase& test, Mutations& mutations) {
  for (const AttrDef& def : FindOp(test.op).attrs) {
    const Attr* given = test.attrs.Find(def.name);
    for (const Attr& value : ValuesNear(given != nullptr ? *given : def.value)) {
      mutations.emplace_back([&def, value](OpCase& mutant) { mutant.attrs.Set(def.name, value); });
    }
  }
}

// Integers keep their values, so that indices stay in range. Floats get some whose sums are exact.
void Retype(CaseInput& input, const TensorType& type) {
  // None is half of another, which would put it on the edge between two analog levels.
  const Numbers values = {0.75, -1, 0.3125, 1, -0.6875, 0.75, 0.8125};
  if (IsFloat(type.dtype)) {
    input.fill = Listed(type.dtype, type.shape, values).fill;
  } else if (type.dtype != input.type.dtype) {
    input.fill = Any(type.dtype, type.shape).fill;
  }
  input.type = type;
}

std::vector<TensorType> TypesNear(const TensorType& type) {
  std::vector<TensorType> types;
  for (const DType dtype : kAllTypes) {
    if (dtype != type.dtype) types.push_back({dtype, type.shape});
  }
  types.emplace_back(type).shape.push_back(1);
  types.emplace_back(type).shape.clear();
  if (!type.shape.empty()) types.emplace_back(type).shape.pop_back();
  for (int axis = 0; axis < type.shape.rank(); ++axis) {
    for (const int64_t size : {int64_t{0}, int64_t{1}, type.shape[axis] + 1, kHugeSize, kAnyDim}) {
      types.emplace_back(type).shape[axis] = size;
    }
  }
  return types;
}

void AddInputMutations(const OpCase& test, int i, Mutations& mutations) {
  mutations.emplace_back([i](OpCase& mutant) { mutant.inputs.erase(mutant.inputs.begin() + i); });
  mutations.emplace_back(
      [input = test.inputs[i]](OpCase& mutant) { mutant.inputs.push_back(input); });
  const TensorType& own = test.inputs[i].type;
  for (const TensorType& type : TypesNear(own)) {
    mutations.emplace_back([i, type](OpCase& mutant) { Retype(mutant.inputs[i], type); });
  }
  if (IsFloat(own.dtype) || own.dtype == kBool) return;
  const Numbers edges = EdgeValues(own.dtype);
  for (const long double value : {edges[2], edges.end()[-2], edges.back()}) {
    mutations.emplace_back([i, fill = Listed(own.dtype, own.shape, {value}).fill](OpCase& mutant) {
      mutant.inputs[i].fill = fill;
    });
  }
}

void Resize(OpCase& mutant, int64_t from, int64_t to) {
  for (CaseInput& input : mutant.inputs) {
    TensorType type = input.type;
    std::ranges::replace(type.shape, from, to);
    if (type != input.type) Retype(input, type);
  }
}

void AddSizeMutations(const OpCase& test, Mutations& mutations) {
  std::set<int64_t> sizes;
  for (const CaseInput& input : test.inputs) {
    sizes.insert(input.type.shape.begin(), input.type.shape.end());
  }
  for (const int64_t size : sizes) {
    for (const int64_t to : {int64_t{0}, int64_t{1}, size + 16, kHugeSize, kAnyDim}) {
      mutations.emplace_back([=](OpCase& mutant) { Resize(mutant, size, to); });
    }
    // An empty tensor costs no memory, whatever its other sizes are.
    for (const int64_t emptied : sizes) {
      if (emptied == size) continue;
      mutations.emplace_back([=](OpCase& mutant) {
        Resize(mutant, size, kHugeSize);
        Resize(mutant, emptied, 0);
      });
    }
  }
}

}  // namespace

std::vector<Mutation> MutationsOf(const OpCase& test) {
  Mutations mutations;
  AddAttrMutations(test, mutations);
  for (int i = 0; i < std::ssize(test.inputs); ++i) AddInputMutations(test, i, mutations);
  AddSizeMutations(test, mutations);
  return mutations;
}

}  // namespace gr::testing
