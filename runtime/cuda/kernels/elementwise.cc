// Writes each elementwise program as the source of a loop; see loop.h.
#include "graphrun/base/messages.h"
#include "graphrun/runtime/compiler/fusion/elementwise_program.h"
#include "graphrun/runtime/cuda/kernels/libraries.h"

namespace gr::cuda {
namespace {

static_assert(LoopArguments::kMaxInputs == ElementwiseProgram::kMaxInputs &&
              LoopArguments::kMaxOutputs == ElementwiseProgram::kMaxOutputs);

std::string TypeName(DType dtype) {
  if (dtype == kFloat32) return "float";
  if (dtype == kFloat64) return "double";
  if (dtype == kFloat16) return "Float16";
  if (dtype == kBFloat16) return "BFloat16";
  return dtype == kBool ? "bool" : ToString(dtype) + "_t";
}

const char* SpreadOf(const ElementwiseProgram& program, int input) {
  int64_t elements = 1;
  for (int axis = 0; axis < program.rank; ++axis) {
    if (program.strides[input][axis] != 0) elements *= program.sizes[axis];
  }
  if (elements == program.elements) return "kDense";
  if (elements == 1) return "kScalar";
  const int last = program.rank - 1;
  if (program.sizes[last] % 4 != 0) return "kScattered";
  return program.strides[input][last] == 0 ? "kOnePerRow" : "kAlongRow";
}

// All loads come first, since an output may take an input's memory.
std::string SourceOf(const ElementwiseProgram& program) {
  std::string source;
  int value = 0;
  for (int i = 0; i < program.input_count; ++i) {
    source += fmt::format("const auto v{} = LoadFour<{}, Spread::{}>(a, {}, first);\n", value++,
                          TypeName(program.input_types[i]), SpreadOf(program, i), i);
  }
  for (const ElementwiseStep& step : std::span(program.steps, program.step_count)) {
    source += fmt::format("const auto v{} = Apply<{}, {}>(v{}, v{}, v{});\n", value++,
                          static_cast<int>(step.op), TypeName(step.to), step.operands[0],
                          step.operands[1], step.operands[2]);
  }
  for (int i = 0; i < program.output_count; ++i)
    source += fmt::format("StoreFour(a, {}, first, v{});\n", i, program.outputs[i]);
  return source;
}

Kernel MakeElementwise(const OpContext& context, Device& device) {
  const ElementwiseProgram program = ProgramOf(context);
  LoopArguments arguments = {static_cast<int>(program.elements)};
  for (int i = 0; i < program.input_count; ++i) {
    for (int axis = 0; axis < program.rank; ++axis)
      arguments.maps[i].AddAxis(program.sizes[axis], program.strides[i][axis]);
  }
  return {[arguments, loop = CompileLoop(SourceOf(program), device), inputs = program.input_count,
           outputs = program.output_count](const KernelArgs& args) {
    LoopArguments bound = arguments;
    std::copy_n(args.inputs, inputs, bound.inputs);
    std::copy_n(args.outputs, outputs, bound.outputs);
    loop(args, bound);
  }};
}

}  // namespace

std::string LoopSourceOf(const OpContext& context) { return SourceOf(ProgramOf(context)); }

Factories ElementwiseFactories() {
  Factories factories;
  for (const std::string& op : ElementwiseOps()) factories[op] = MakeElementwise;
  return factories;
}

}  // namespace gr::cuda
