#include "graphrun/runtime/compiler/fusion/elementwise_program.h"

#include <algorithm>
#include <array>

#include "graphrun/graph/dtypes.h"
#include "graphrun/ops/scalar_ops.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

constexpr int kStepWidth = 5;

void CheckFusedSteps(const OpContext& context) {
  const Ints& steps = context.attrs().GetInts("steps");
  if (steps.empty() || steps.size() % kStepWidth != 0 ||
      steps.size() > kStepWidth * ElementwiseProgram::kMaxSteps) {
    Fail("'steps' must hold 1 to {} steps of {} numbers", ElementwiseProgram::kMaxSteps,
         kStepWidth);
  }
  std::vector<DType> values;
  values.reserve(context.input_count());
  for (int i = 0; i < context.input_count(); ++i) values.push_back(context.input(i).dtype);
  const auto below = [](int64_t number, size_t limit) {
    if (number < 0 || number >= limit) Fail("the number {} in its program is out of range", number);
    return number;
  };
  for (size_t at = 0; at < steps.size(); at += kStepWidth) {
    const auto op = static_cast<ScalarOp>(below(steps[at], kScalarOpCount));
    const auto to = static_cast<DType>(below(steps[at + 1], std::size(kDTypes)));
    Types operands;
    for (int i = 0; i < OperandCount(op); ++i) {
      operands.push_back({values[below(steps[at + 2 + i], values.size())], {}});
    }
    if (op != ScalarOp::kCast && ResultDType(op, operands) != to) {
      Fail("step {} does not give {}", at / kStepWidth, ToString(to));
    }
    values.push_back(to);
  }

  const Ints& outputs = context.attrs().GetInts("outputs");
  if (outputs.empty() || outputs.size() > ElementwiseProgram::kMaxOutputs ||
      outputs[0] != static_cast<int64_t>(values.size()) - 1) {
    Fail("'outputs' must hold 1 to {} values, the last step's first",
         ElementwiseProgram::kMaxOutputs);
  }
  for (const int64_t output : outputs) {
    if (output < context.input_count() || std::count(outputs.begin(), outputs.end(), output) > 1) {
      Fail("the outputs {} must be the results of different steps", Listed(outputs));
    }
    below(output, values.size());
  }
}

// Fills in the steps and outputs of a FusedElementwise node that has been checked.
void ReadFusedSteps(const OpContext& context, ElementwiseProgram& program) {
  const Ints& steps = context.attrs().GetInts("steps");
  const int inputs = context.input_count();
  for (size_t at = 0; at < steps.size(); at += kStepWidth) {
    ElementwiseStep& step = program.steps[program.step_count++];
    step.op = static_cast<ScalarOp>(steps[at]);
    step.to = static_cast<DType>(steps[at + 1]);
    const int count = OperandCount(step.op);
    for (int i = 0; i < 3; ++i) step.operands[i] = steps[at + 2 + (i < count ? i : 0)];
    const int last = step.operands[count - 1];
    step.from = last < inputs ? context.input(last).dtype : program.steps[last - inputs].to;
  }
  for (const int64_t output : context.attrs().GetInts("outputs")) {
    program.outputs[program.output_count++] = output;
  }
}

Types InferFused(const OpContext& context) {
  const Shape& shape = context.attrs().GetShape("shape");
  if (!shape.is_static()) Fail("the shape {} must be static", ToString(shape));
  for (int i = 0; i < context.input_count(); ++i) ExpectBroadcastsTo(context.input(i).shape, shape);
  CheckFusedSteps(context);
  ElementwiseProgram program{};
  ReadFusedSteps(context, program);
  Types types;
  for (int i = 0; i < program.output_count; ++i) {
    types.push_back({program.steps[program.outputs[i] - context.input_count()].to, shape});
  }
  return types;
}

// Fills in the sizes and strides. Two axes merge if every input is broadcast along both or neither.
void LayOut(const OpContext& context, ElementwiseProgram& program) {
  const Shape& shape = context.output().shape;
  std::array<uint32_t, kMaxRank> present{};  // Per merged axis, a bit for each input that has it.
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    uint32_t bits = 0;
    for (int i = 0; i < program.input_count; ++i) {
      const Shape& input = context.input(i).shape;
      const int own_axis = axis - shape.rank() + input.rank();
      if (own_axis >= 0 && input[own_axis] != 1) bits |= 1U << i;
    }
    if (program.rank > 0 && present[program.rank - 1] == bits) {
      program.sizes[program.rank - 1] *= shape[axis];
    } else {
      present[program.rank] = bits;
      program.sizes[program.rank++] = shape[axis];
    }
  }
  if (program.rank == 0) {
    present[0] = ~0U;
    program.sizes[program.rank++] = 1;
  }
  program.elements = shape.elements();
  for (int i = 0; i < program.input_count; ++i) {
    int64_t stride = 1;
    for (int axis = program.rank - 1; axis >= 0; --axis) {
      if ((present[axis] >> i & 1) == 0) continue;
      program.strides[i][axis] = stride;
      stride *= program.sizes[axis];
    }
  }
}

const OpFamily kFusedElementwise({{
    .name = "FusedElementwise",
    .summary = "(inputs...) -> the results of a chain of elementwise ops",
    .max_inputs = ElementwiseProgram::kMaxInputs,
    .attrs = {{"steps", Ints{}, kRequired},
              {"outputs", Ints{}, kRequired},
              {"shape", Shape{}, kRequired}},
    .infer = InferFused,
    .flops =
        [](const OpContext& context) {
          const size_t steps = context.attrs().GetInts("steps").size() / kStepWidth;
          return static_cast<double>(context.output().shape.elements()) *
                 static_cast<double>(steps);
        },
    .in_place = true,
    .belongs_in = OpDef::BelongsIn::kPlans,
    .elementwise = true,
    .gpu = OpDef::Gpu::kNarrowToo,
}});

}  // namespace

std::vector<std::string> ElementwiseOps() {
  std::vector<std::string> names = ScalarOpNames();
  names.insert(names.end(), {"FusedElementwise", "Rescale"});
  return names;
}

ElementwiseProgram ProgramOf(const OpContext& context) {
  ElementwiseProgram program{};
  if (context.node().Is("FusedElementwise")) {
    program.input_count = context.input_count();
    ReadFusedSteps(context, program);
  } else if (const std::optional<ScalarOp> op = ScalarOpNamed(context.node().op->name)) {
    const int count = OperandCount(*op);
    program.input_count = count;
    ElementwiseStep& step = program.steps[program.step_count++];
    step = {*op, context.input(count - 1).dtype, context.output().dtype, {}};
    for (int i = 0; i < count; ++i) step.operands[i] = i;
    program.outputs[program.output_count++] = count;
  } else {  // Rescale.
    const DType dtype = context.output().dtype;
    program.input_count = 4;
    program.steps[program.step_count++] = {ScalarOp::kSub, dtype, dtype, {0, 1, 0}};
    program.steps[program.step_count++] = {ScalarOp::kMul, dtype, dtype, {4, 2, 4}};
    program.steps[program.step_count++] = {ScalarOp::kAdd, dtype, dtype, {5, 3, 5}};
    program.outputs[program.output_count++] = 6;
  }
  for (int i = 0; i < program.input_count; ++i) program.input_types[i] = context.input(i).dtype;
  LayOut(context, program);
  return program;
}

}  // namespace gr
