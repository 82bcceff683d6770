// Ops that work element by element, and those that change nothing in inference.
#include <algorithm>
#include <cmath>

#include "graphrun/base/messages.h"
#include "graphrun/onnx/export/rules.h"

namespace gr::onnx_export {
namespace {

Ref OnWide(const Call& call, const char* op, const Attrs& attrs = {}) {
  Refs inputs;
  for (int i = 0; i < call.input_count(); ++i) inputs.push_back(call.Wide(i));
  return call.draft.Add(op, inputs, attrs);
}

Rule Arithmetic(const char* op) {
  return [op](const Call& call) { return call.Narrowed(OnWide(call, op)); };
}

// An integer divided by 0 gives 0 here, and is an error in ONNX.
Rule Division(const char* op, const Attrs& attrs = {}) {
  return [op, attrs](const Call& call) {
    Draft& draft = call.draft;
    const Tensor* known = draft.Known(call.in[1]);
    if (IsFloat(call.dtype()) ||
        (known != nullptr && known->elements() == 1 && known->At(0) != 0)) {
      return call.Narrowed(OnWide(call, op, attrs));
    }
    const Ref divisor = call.Wide(1);
    const Ref zero = draft.Scalar(0, call.wide());
    const Ref by_zero = draft.Add("Equal", {divisor, zero});
    const Ref safe = draft.Add("Where", {by_zero, draft.Scalar(1, call.wide()), divisor});
    const Ref result = draft.Add(op, {call.Wide(0), safe}, attrs);
    return call.Narrowed(draft.Add("Where", {by_zero, zero, result}));
  };
}

Rule Comparison(const char* op) {
  return [op](const Call& call) { return OnWide(call, op); };
}

Ref Relu(const Call& call) {
  Draft& draft = call.draft;
  if (IsFloat(call.dtype())) return draft.Add("Relu", call.in);
  return call.Narrowed(draft.Add("Max", {call.Wide(), draft.Scalar(0, call.wide())}));
}

// log(u) for the rounded u = 1 + x, corrected by the ratio of x to what u kept of it.
Ref Log1p(const Call& call) {
  Draft& draft = call.draft;
  const Ref x = call.in[0];
  const Ref one = draft.Scalar(1, call.dtype());
  const Ref u = draft.Add("Add", {x, one});
  const Ref kept = draft.Add("Sub", {u, one});
  const Ref log = draft.Add("Log", {u});
  const Ref corrected = draft.Add("Mul", {log, draft.Add("Div", {x, kept})});
  const Ref unless_tiny = draft.Add("Where", {draft.Add("Equal", {kept, x}), log, corrected});
  return draft.Add("Where", {draft.Add("Equal", {u, one}), x, unless_tiny});
}

Ref IsFinite(const Call& call, int i) {
  Draft& draft = call.draft;
  return draft.Add("Less", {draft.Add("Abs", {call.in[i]}), draft.Scalar(INFINITY, call.dtype(i))});
}

Ref AllFinite(const Call& call) {
  Draft& draft = call.draft;
  Ref all = draft.Scalar(1, kBool);
  for (int i = 0; i < call.input_count(); ++i) {
    if (!IsFloat(call.dtype(i))) continue;
    const Ref bad = draft.Cast(draft.Add("Not", {IsFinite(call, i)}), kBool, kInt64);
    const Ref count = draft.Add("ReduceSum", {bad}, {{"keepdims", int64_t{0}}});
    all = draft.Add("And", {all, draft.Add("Equal", {count, draft.Scalar(0, kInt64)})});
  }
  return all;
}

// A choice by the training mode is made here, so that what only training needs is left out.
Ref Where(const Call& call) {
  if (const Tensor* known = call.draft.Known(call.in[0]); known && known->shape().empty()) {
    const int taken = known->At(0) != 0 ? 1 : 2;
    const Shape& other = call.shape(3 - taken);
    // A size that is not known might stretch one that turns out to be 1.
    if (call.shape(taken) == call.output().shape && std::ranges::count(other, kAnyDim) == 0) {
      return call.in[taken];
    }
  }
  return call.Narrowed(call.draft.Add("Where", {call.in[0], call.Wide(1), call.Wide(2)}));
}

Ref Dropout(const Call& call) {
  const Tensor* training = call.draft.Known(call.in[3]);
  const bool off = training != nullptr && training->At(0) == 0;
  if (!off && call.attrs().GetFloat("rate") != 0) Fail("that acts in evaluation too");
  return call.in[0];
}

// The same distribution, but the numbers are the runtime's own.
Rule Random(const char* op) {
  return [op](const Call& call) {
    return call.draft.Add(op, {call.draft.Zeros(call.ShapeOf(2), call.output().dtype)});
  };
}

}  // namespace

Rules ElementwiseRules() {
  Rules rules = {
      {"Maximum", Arithmetic("Max")},
      {"Minimum", Arithmetic("Min")},
      {"Div", Division("Div")},
      {"Mod", Division("Mod", {{"fmod", int64_t{1}}})},
      {"Equal", Comparison("Equal")},
      {"Less", Comparison("Less")},
      {"LessEqual", Comparison("LessOrEqual")},
      {"Relu", Relu},
      {"Log1p", Log1p},
      {"IsFinite", [](const Call& call) { return IsFinite(call, 0); }},
      {"AllFinite", AllFinite},
      {"Where", Where},
      {"Cast",
       [](const Call& call) {
         return call.draft.Cast(call.in[0], call.dtype(), call.output().dtype);
       }},
      {"Dropout", Dropout},
      {"RandomUniform", Random("RandomUniformLike")},
      {"RandomNormal", Random("RandomNormalLike")},
  };
  for (const char* op : {"Add", "Sub", "Mul", "Neg", "Abs", "Sign"}) rules[op] = Arithmetic(op);
  for (const char* op : {"Floor", "Ceil", "Round", "Sqrt", "Exp", "Log", "Sin", "Cos", "Atan",
                         "BitwiseAnd", "Tanh", "Sigmoid", "Erf", "Pow", "Not", "And", "Or"}) {
    rules[op] = Plain(op);
  }
  for (const char* op :
       {"Identity", "DataSize", "ReadVariable", "Check", "CheckNumerics", "CheckWeights"}) {
    rules[op] = FirstInput;
  }
  // A node, which the file's metadata can name.
  rules["StopGradient"] = Plain("Identity");
  return rules;
}

}  // namespace gr::onnx_export
