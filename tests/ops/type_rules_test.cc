// A graph file may hold anything, so a type rule must refuse whatever its kernel cannot run.
#include "graphrun/graph/op.h"
#include "graphrun/ops/ops.h"
#include "tests/ops/cases/table.h"
#include "tests/ops/each_op.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

class TypeRules : public ::testing::Test {
 protected:
  Value In(const Shape& shape, DType dtype = kFloat32) {
    return g_.Input("x" + std::to_string(inputs_++), dtype, shape);
  }

  Graph g_;
  int inputs_ = 0;
};

TEST_F(TypeRules, AMismatchNamesTheNodeAndBothSides) {
  const NameScope scope(g_, "block");
  EXPECT_TRUE(Refuses([&] { In({kBatch, 3}) + In({4}); }, {"block/Add", "[batch,3]", "[4]"}));
  EXPECT_TRUE(Refuses([&] { In({3}) * In({3}, kInt32); }, {"Mul", "float32", "int32", "Cast"}));
  EXPECT_TRUE(Refuses([&] { MatMul(In({2, 3}), In({4, 5})); }, {"MatMul", "[2,3]", "[4,5]"}));
  EXPECT_TRUE(Refuses(
      [&] {
        Conv(In({1, 8, 8, 3}), In({3, 3, 2, 4}));
      },
      {"[1,8,8,3]", "[3,3,2,4]"}));
  EXPECT_TRUE(Refuses([&] { Concat({In({2, 3}), In({2, 4})}, 0); }, {"[2,3]", "[2,4]"}));
  EXPECT_TRUE(Refuses([&] { Reshape(In({2, 3}), {4, kAnyDim}); }, {"[2,3]", "[4,?]"}));
  EXPECT_TRUE(Refuses([&] { SoftmaxCrossEntropy(In({4, 9}), In({5}, kInt64)); }, {"[4,9]", "[5]"}));
  EXPECT_TRUE(Refuses([&] { Assign(g_.Variable("v", {2}), In({3})); }, {"Assign", "[2]", "[3]"}));
}

TEST_F(TypeRules, AWrongElementTypeIsNamed) {
  EXPECT_TRUE(Refuses([&] { Exp(In({2}, kInt32)); }, {"Exp", "int32"}));
  EXPECT_TRUE(Refuses([&] { ReduceSum(In({2}, kBool)); }, {"ReduceSum", "bool"}));
  EXPECT_TRUE(Refuses([&] { Where(In({2}), In({2}), In({2})); }, {"Where", "bool"}));
  EXPECT_TRUE(Refuses([&] { SoftmaxCrossEntropy(In({4, 9}), In({4})); }, {"labels", "integers"}));
  EXPECT_TRUE(Refuses([&] { In({2}, kUInt8) * 0.5; }, {"0.5", "uint8"}));
}

TEST_F(TypeRules, ABadSettingIsNamed) {
  const Value image = In({kBatch, 4, 4, 1});
  EXPECT_TRUE(Refuses([&] { Conv(image, In({5, 5, 1, 1})); }, {"5", "height of 4"}));
  EXPECT_TRUE(Refuses([&] { Conv(image, In({1, 1, 1, 1}), {.strides = {0}}); }, {"strides"}));
  EXPECT_TRUE(Refuses([&] { MaxPool(image, {.padding = {"full"}}); }, {"padding", "'full'"}));
  EXPECT_TRUE(Refuses(
      [&] {
        image.graph().Add("MaxPool", {image},
                          {{"window", Ints{2, 2}},
                           {"strides", Ints{2, 2}},
                           {"padding", std::string("explicit")},
                           {"pads", Ints{2, 0, 0, 0}}});
      },
      {"pads", "window"}));
  EXPECT_TRUE(Refuses([&] { ReduceSum(image, {1, -3}); }, {"axis 1", "twice"}));
  EXPECT_TRUE(Refuses([&] { ReduceSum(image, {4}); }, {"axis 4"}));
  EXPECT_TRUE(Refuses([&] { Transpose(image, {0, 1}); }, {"order"}));
  EXPECT_TRUE(Refuses([&] { Slice(image, 1, 0, 4, 0); }, {"step"}));
  EXPECT_TRUE(Refuses([&] { ArgMax(In({3, 0})); }, {"empty"}));
  EXPECT_TRUE(Refuses([&] { Dropout(image, 1); }, {"rate"}));
  EXPECT_TRUE(Refuses([&] { Assign(In({2}), In({2})); }, {"ariable"}));
}

TEST_F(TypeRules, MalformedNodesAreNamed) {
  const Value x = In({2, 2});
  EXPECT_TRUE(Refuses([&] { g_.Add("MatMull", {x, x}); }, {"MatMull", "'MatMul'"}));
  EXPECT_TRUE(Refuses([&] { g_.Add("MatMul", {x}); }, {"MatMul", "2", "1"}));
  EXPECT_TRUE(Refuses([&] { g_.Add("Cast", {x}); }, {"Cast", "dtype"}));
  EXPECT_TRUE(Refuses([&] { g_.Add("MatMul", {x, x}, {{"transpose_a", 0.5}}); }, {"transpose_a"}));
  EXPECT_TRUE(Refuses([&] { g_.Add("MatMul", {x, x}, {{"transpose", true}}); }, {"'transpose'"}));
}

// Changes one thing about a case at random.
class Mutator {
 public:
  void Mutate(OpCase& test) {
    const std::vector<AttrDef>& attrs = FindOp(test.op).attrs;
    if (!attrs.empty() && (test.inputs.empty() || Below(2) == 0)) {
      const AttrDef& def = attrs[Below(attrs.size())];
      const Attr* given = test.attrs.Find(def.name);
      test.attrs.Set(def.name, Changed(given != nullptr ? *given : def.value));
      return;
    }
    if (test.inputs.empty()) return;
    const auto input = test.inputs.begin() + Below(test.inputs.size());
    TensorType type = input->type;
    const CaseInput::Source source = input->source;
    switch (Below(8)) {
      case 0:
        test.inputs.erase(input);
        return;
      case 1:
        test.inputs.push_back(CaseInput(*input));
        return;
      case 2:
        type.dtype = kAllTypes[Below(std::size(kAllTypes))];
        break;
      default:
        Change(type.shape, {0, 1, 2, 3, 5});
    }
    *input = Any(type.dtype, type.shape);
    input->source = source;
  }

  int64_t Below(size_t limit) { return static_cast<int64_t>(random_() % limit); }

 private:
  template <typename T>
  T OneOf(const std::vector<T>& choices) {
    return choices[Below(choices.size())];
  }

  void Change(Ints& list, const Ints& choices) {
    const int64_t how = list.empty() ? 0 : Below(6);
    if (how == 0) {
      list.push_back(OneOf(choices));
    } else if (how == 1) {
      list.pop_back();
    } else {
      list[Below(list.size())] = OneOf(choices);
    }
  }

  Attr Changed(Attr attr) {
    const Ints integers = {0,  1, 2,   3,         4,         -1,        -2,
                           -3, 9, 256, INT32_MAX, 1LL << 32, INT64_MAX, INT64_MIN};
    if (Below(20) == 0) return Tensor::Scalar(1);
    if (auto* value = std::get_if<int64_t>(&attr)) *value = OneOf(integers);
    if (auto* value = std::get_if<double>(&attr))
      *value = OneOf<double>({0, 1, -1, 1e300, kInf, kNan});
    if (auto* value = std::get_if<bool>(&attr)) *value = !*value;
    if (auto* value = std::get_if<std::string>(&attr)) {
      *value = OneOf<std::string>({"", "{}", "same", "valid", "explicit", "Exp", "Add", "int32"});
    }
    if (auto* value = std::get_if<Ints>(&attr)) Change(*value, integers);
    if (auto* value = std::get_if<Shape>(&attr)) Change(*value, integers);
    if (auto* value = std::get_if<TensorType>(&attr)) Change(value->shape, integers);
    return attr;
  }

  std::mt19937_64 random_{7};
};

bool IsSmall(const TensorType& type) {
  return type.shape.is_static() && type.shape.elements() < 100000;
}

TEST(MutatedNodes, AreRefusedOrComputedRightly) {
  Mutator mutator;
  int refused = 0;
  int ran = 0;
  for (const std::string& op : OpsWithCases()) {
    std::vector<OpCase> cases = CasesOf(op);
    std::erase_if(cases, [](const OpCase& test) { return InputElements(test) > 1000; });
    const int tries = FindOp(op).attrs.empty() ? 30 : 300;
    for (int i = 0; i < tries; ++i) {
      OpCase test = cases[mutator.Below(cases.size())];
      for (int changes = i % 3 == 0 ? 2 : 1; changes > 0; --changes) mutator.Mutate(test);
      try {
        Graph graph;
        const Node& node = test.AddTo(graph).node();
        if (!std::all_of(node.types.begin(), node.types.end(), IsSmall)) continue;
        std::vector<Tensor> inputs = test.MakeInputs();
        // This throws if the kernel refuses the values.
        RunAwkwardly({graph.def(), node}, inputs);
        test.fails = false;
        test.tolerance = Tolerance::kOfTensor;
        EXPECT_TRUE(AgreesWithReference(test, RunAwkwardly));
        ++ran;
      } catch (const InputError&) {
        ++refused;
      } catch (const NumericsError&) {
        ++ran;
      } catch (const std::exception& error) {
        ADD_FAILURE() << test.Describe() << ": " << error.what();
      }
    }
  }
  EXPECT_GT(refused, 1000);
  EXPECT_GT(ran, 1000);
}

}  // namespace
}  // namespace gr::testing
