// The records of the ops. tracing.cc builds their nodes.
#include "graphrun/ops/control_flow.h"

#include <algorithm>

#include "graphrun/graph/subgraph.h"
#include "graphrun/ops/body_pieces.h"
#include "graphrun/ops/control_flow_gradients.h"

namespace gr {
namespace {

GraphDef BodyOf(const OpContext& context, std::string_view name) {
  Types inputs;
  for (int i = 0; i < context.input_count(); ++i) inputs.push_back(context.input(i));
  return BodyFor(context.attrs().GetGraph(name),
                 ArgumentTypes(context.node().op->name, inputs, context.attrs()));
}

int CountOf(const OpContext& context, std::string_view name, int64_t least, int64_t most) {
  const int64_t count = context.attrs().GetInt(name);
  if (count < least || count > most)
    Fail("'{}' must be from {} to {}, not {}", name, least, most, count);
  return static_cast<int>(count);
}

// The body's results, with each carry as it starts.
Types LoopResults(const OpContext& context, int carries) {
  Types results = ResultTypes(BodyOf(context, "body"));
  if (std::ssize(results) < carries) Fail("its body gives fewer results than it has carries");
  for (int k = 0; k < carries; ++k) {
    const TensorType& start = context.input(k);
    if (results[k].dtype != start.dtype || !Compatible(results[k].shape, start.shape)) {
      Fail("a carry starts as {}, but the body makes it {}", ToString(start), ToString(results[k]));
    }
    results[k] = start;
  }
  return results;
}

Types Finished(const OpContext& context, Types results, int carries = 0) {
  const Ints& pieces = context.attrs().GetInts("pieces");
  if (results.empty()) Fail("it has no results");
  if (!pieces.empty() && pieces.size() != results.size())
    Fail("'pieces' needs one entry for each result");
  const int first_row = CountOf(context, "first_row", -1, context.input_count() - 1);
  if (first_row >= 0) ExpectType(context.input(first_row), {kInt64, {}}, "the first row");
  for (const int64_t k : context.attrs().GetInts("unused")) {
    if (k < carries || k >= std::ssize(results)) Fail("result {} cannot be left out", k);
    std::ranges::fill(results[k].shape, 0);
    if (results[k].shape.empty()) results[k].shape = {0};
  }
  return results;
}

Types InferScan(const OpContext& context) {
  const int carries = CountOf(context, "carries", 0, context.input_count() - 1);
  const int sequences = CountOf(context, "sequences", 1, context.input_count() - carries);
  Types results = LoopResults(context, carries);
  int64_t turns = context.input(carries).shape[0];
  for (int i = carries; i < carries + sequences; ++i) {
    const int64_t own = context.input(i).shape[0];
    if (!Compatible(own, turns)) Fail("its sequences have the lengths {} and {}", turns, own);
    if (turns < 0 && own != kAnyDim) turns = own;
  }
  const int sums = CountOf(context, "sums", 0, std::ssize(results) - carries);
  for (int k = carries; k < std::ssize(results); ++k) {
    if (k < std::ssize(results) - sums) {
      results[k].shape.insert(results[k].shape.begin(), turns);
    } else {
      ExpectFloat(results[k], "a sum");
    }
  }
  return Finished(context, std::move(results), carries);
}

Types InferWhile(const OpContext& context) {
  const int carries = CountOf(context, "carries", 1, context.input_count());
  CountOf(context, "most_turns", 1, INT32_MAX);
  ExpectType(context.input(0), {kBool, {}}, "the condition");
  Types results = LoopResults(context, carries);
  if (std::ssize(results) != carries) Fail("its body must give just the carries");
  return Finished(context, std::move(results), carries);
}

Types InferCond(const OpContext& context) {
  ExpectType(context.input(0), {kBool, {}}, "the condition");
  Types results = ResultTypes(BodyOf(context, "then"));
  const Types others = ResultTypes(BodyOf(context, "else"));
  if (results.size() != others.size())
    Fail("one branch gives {} values, and the other {}", results.size(), others.size());
  for (size_t k = 0; k < results.size(); ++k) {
    if (results[k].dtype != others[k].dtype || !Compatible(results[k].shape, others[k].shape)) {
      Fail("one branch gives {} where the other gives {}", ToString(results[k]),
           ToString(others[k]));
    }
    for (int axis = 0; axis < results[k].shape.rank(); ++axis) {
      if (results[k].shape[axis] == kAnyDim) results[k].shape[axis] = others[k].shape[axis];
    }
  }
  return Finished(context, std::move(results));
}

double FlopsOfBody(const OpContext& context, std::string_view name) {
  const GraphDef body = BodyOf(context, name);
  double flops = 0;
  for (const Node& node : body.nodes) flops += Flops({body, node});
  return flops;
}

OpDef WithBody(OpDef op) {
  op.max_inputs = kAnyCount;
  op.attrs.insert(op.attrs.end(),
                  {{"pieces", Ints{}}, {"first_row", int64_t{-1}}, {"unused", Ints{}}});
  op.sharding_rule = RuleFromPieces;
  op.takes_halves = true;
  return op;
}

const OpFamily kControlFlowOps({
    WithBody(
        {.name = "Scan",
         .summary =
             "(carries..., sequences..., others...) -> the last carries, and each turn's results",
         .attrs = {{"body", Subgraph(), kRequired},
                   {"carries", int64_t{0}},
                   {"sequences", int64_t{1}},
                   {"sums", int64_t{0}},
                   {"reverse", false},
                   {"recompute", false}},
         .infer = InferScan,
         .gradient = ScanGradient,
         .flops =
             [](const OpContext& c) {
               const int64_t turns =
                   c.input(static_cast<int>(c.attrs().GetInt("carries"))).shape[0];
               return static_cast<double>(turns) * FlopsOfBody(c, "body");
             }}),
    WithBody({.name = "While",
              .summary = "(carries..., others...) -> the carries once the first of them is false",
              .attrs = {{"body", Subgraph(), kRequired},
                        {"carries", int64_t{1}},
                        {"most_turns", int64_t{0}, kRequired}},
              .infer = InferWhile,
              .gradient = WhileGradient,
              .flops = [](const OpContext& c) { return FlopsOfBody(c, "body"); }}),
    WithBody({.name = "Cond",
              .summary = "(condition, others...) -> the results of one of two bodies",
              .attrs = {{"then", Subgraph(), kRequired}, {"else", Subgraph(), kRequired}},
              .infer = InferCond,
              .gradient = CondGradient,
              .flops =
                  [](const OpContext& c) {
                    return std::max(FlopsOfBody(c, "then"), FlopsOfBody(c, "else"));
                  }}),
    {.name = "Argument",
     .summary = "(like) -> what a loop's body was built on; it has no value",
     .infer = [](const OpContext& context) { return Types{context.input(0)}; },
     .shape_only_from = 0,
     .impure = true,
     .elementwise = true},
});

}  // namespace
}  // namespace gr
