// Interprets elementwise programs. A thread keeps the program's values in shared memory, since
// registers cannot be indexed.
#include "graphrun/runtime/compiler/fusion/elementwise_program.h"
#include "graphrun/runtime/cuda/kernels/indexing.h"
#include "graphrun/runtime/cuda/kernels/kernels.h"
#include "graphrun/runtime/cuda/kernels/threads.h"

namespace gr::cuda {
namespace {

constexpr int kMaxInputs = ElementwiseProgram::kMaxInputs;
constexpr int kMaxOutputs = ElementwiseProgram::kMaxOutputs;

// Compact, and with the first things needed first: a small kernel's time goes into reading this.
struct Program {
  struct Input {
    const void* data;
    DType dtype;
    enum class Layout : uint8_t { kDense, kScalar, kBroadcast } layout;
  };
  struct Output {
    void* data;
    DType dtype;
    uint8_t value;
  };

  GR_DEVICE int OffsetIn(int input, int element) const {
    if (inputs[input].layout == Input::Layout::kDense) return element;
    return inputs[input].layout == Input::Layout::kScalar ? 0 : maps[input](element);
  }

  int elements, input_count, step_count, output_count;
  Input inputs[kMaxInputs];
  ElementwiseStep steps[ElementwiseProgram::kMaxSteps];
  Output outputs[kMaxOutputs];
  IndexMap maps[kMaxInputs];
};

// Any program, one element to a thread. A value lies in the low bytes of a word.
struct GeneralBody {
  static constexpr int kThreads = 128;
  static constexpr int kElementsPerThread = 1;
  using Value = uint64_t;

  template <typename T>
  static GR_DEVICE T As(Value word) {
    if constexpr (std::is_same_v<T, bool>) return word != 0;
    T value;
    memcpy(&value, &word, sizeof value);
    return value;
  }

  template <typename T>
  static GR_DEVICE Value WordOf(T value) {
    Value word = 0;
    memcpy(&word, &value, sizeof value);
    return word;
  }

  GR_DEVICE Value Load(int input, int element) const {
    const void* data = program.inputs[input].data;
    const int offset = program.OffsetIn(input, element);
    const size_t size = SizeOf(program.inputs[input].dtype);
    if (size == 8) return static_cast<const uint64_t*>(data)[offset];
    if (size == 4) return static_cast<const uint32_t*>(data)[offset];
    return static_cast<const uint8_t*>(data)[offset];
  }

  // Of the types for which HasGpuKernel() holds.
  template <typename Action>
  static GR_DEVICE Value Visit(DType dtype, const Action& action) {
    if (dtype == kFloat32) return action(float{});
    if (dtype == kFloat64) return action(double{});
    if (dtype == kInt32) return action(int32_t{});
    if (dtype == kInt64) return action(int64_t{});
    return dtype == kUInt8 ? action(uint8_t{}) : action(bool{});
  }

  static GR_DEVICE Value Evaluate(const ElementwiseStep& step, Value a, Value b, Value c) {
    if (step.op == ScalarOp::kWhere) return a != 0 ? b : c;
    return Visit(step.from, [&](auto from) {
      using T = decltype(from);
      if (step.op == ScalarOp::kCast) {
        return Visit(step.to,
                     [&](auto to) { return WordOf(scalar::Cast<decltype(to)>(As<T>(a))); });
      }
      if (scalar::IsTest(step.op)) return WordOf(scalar::Test(step.op, As<T>(a), As<T>(b)));
      return WordOf(scalar::Compute(step.op, As<T>(a), As<T>(b)));
    });
  }

  GR_DEVICE void operator()() const {
    const int element = BlockX() * kThreads + ThreadId();
    if (element >= program.elements) return;
    const auto value = [](int i) -> Value& {
      return SharedMemory<Value>()[i * kThreads + ThreadId()];
    };
    // Four at a time, so that the loads overlap.
    GR_NO_UNROLL
    for (int first = 0; first < program.input_count; first += 4) {
      Value loaded[4] = {};
      GR_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (first + i < program.input_count) loaded[i] = Load(first + i, element);
      }
      GR_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (first + i < program.input_count) value(first + i) = loaded[i];
      }
    }
    GR_NO_UNROLL
    for (int i = 0; i < program.step_count; ++i) {
      const ElementwiseStep& step = program.steps[i];
      value(program.input_count + i) =
          Evaluate(step, value(step.operands[0]), value(step.operands[1]), value(step.operands[2]));
    }
    GR_NO_UNROLL
    for (int i = 0; i < program.output_count; ++i) {
      const Program::Output& output = program.outputs[i];
      const size_t size = SizeOf(output.dtype);
      if (size == 8) static_cast<uint64_t*>(output.data)[element] = value(output.value);
      if (size == 4) static_cast<uint32_t*>(output.data)[element] = value(output.value);
      if (size == 1) static_cast<uint8_t*>(output.data)[element] = value(output.value);
    }
  }

  Program program;
};

// A program that computes in float32 alone, four elements to a thread. Bools and bytes are held as
// floats.
struct FloatBody {
  static constexpr int kThreads = 128;
  static constexpr int kElementsPerThread = 4;
  using Value = Float4;

  static bool CanRun(const ElementwiseStep& step) {
    if (step.op == ScalarOp::kCast) {
      return step.to == kFloat32 && (step.from == kUInt8 || step.from == kBool);
    }
    return step.from == kFloat32;
  }

  GR_DEVICE void StartLoad(int i, int first, int count, Float4& to) const {
    const Program::Input& input = program.inputs[i];
    const bool whole = input.layout == Program::Input::Layout::kDense && count >= 4;
    if (input.dtype == kFloat32) {
      const auto* data = static_cast<const float*>(input.data);
      if (whole && IsAligned(data)) return StartCopy<4>(to.at, data + first);
      if (input.layout == Program::Input::Layout::kScalar) {
        GR_UNROLL
        for (float& element : to.at) StartCopy<1>(&element, data);
        return;
      }
      GR_NO_UNROLL
      for (int j = 0; j < 4; ++j) {
        StartCopy<1>(to.at + j, j < count ? data + program.OffsetIn(i, first + j) : nullptr);
      }
      return;
    }
    const auto* data = static_cast<const uint8_t*>(input.data);
    uint32_t bytes = 0;
    if (whole && IsAligned(data, sizeof bytes)) {
      bytes = *reinterpret_cast<const uint32_t*>(data + first);
    } else {
      GR_NO_UNROLL
      for (int j = 0; j < std::min(count, 4); ++j) {
        bytes |= uint32_t{data[program.OffsetIn(i, first + j)]} << 8 * j;
      }
    }
    Float4 floats;
    GR_UNROLL
    for (int j = 0; j < 4; ++j) floats.at[j] = static_cast<uint8_t>(bytes >> 8 * j);
    to = floats;
  }

  static GR_DEVICE_CALL float Evaluate(ScalarOp op, float a, float b, float c) {
    if (op == ScalarOp::kWhere) return a != 0 ? b : c;
    if (scalar::IsTest(op)) return scalar::Test(op, a, b) ? 1 : 0;
    return scalar::Compute(op, a, b);
  }

  template <ScalarOp kOp>
  static GR_DEVICE Float4 Inline(Float4 a, const Float4& b) {
    GR_UNROLL
    for (int j = 0; j < 4; ++j) a.at[j] = scalar::Compute(kOp, a.at[j], b.at[j]);
    return a;
  }

  // A GPU's division takes its slow path for a numerator of 0, of which images are full.
  static GR_DEVICE Float4 Divide(Float4 a, const Float4& b) {
    GR_UNROLL
    for (int j = 0; j < 4; ++j) {
      const bool zero = a.at[j] == 0 && b.at[j] != 0 && std::isfinite(b.at[j]);
      const float quotient = (zero ? 1 : a.at[j]) / b.at[j];
      a.at[j] = zero ? a.at[j] * b.at[j] : quotient;
    }
    return a;
  }

  // The cheapest ops would take less time than the calls.
  static GR_DEVICE Float4 Evaluate(ScalarOp op, Float4 a, const Float4& b, const Float4& c) {
    if (op == ScalarOp::kCast || op == ScalarOp::kIdentity) return a;
    if (op == ScalarOp::kMul) return Inline<ScalarOp::kMul>(a, b);
    if (op == ScalarOp::kAdd) return Inline<ScalarOp::kAdd>(a, b);
    if (op == ScalarOp::kSub) return Inline<ScalarOp::kSub>(a, b);
    if (op == ScalarOp::kDiv) return Divide(a, b);
    if (op == ScalarOp::kRelu) return Inline<ScalarOp::kRelu>(a, b);
    if (op == ScalarOp::kReluGrad) return Inline<ScalarOp::kReluGrad>(a, b);
    GR_UNROLL
    for (int j = 0; j < 4; ++j) a.at[j] = Evaluate(op, a.at[j], b.at[j], c.at[j]);
    return a;
  }

  GR_DEVICE void operator()() const {
    const int first = (BlockX() * kThreads + ThreadId()) * 4;
    const int count = program.elements - first;
    if (count <= 0) return;
    const auto value = [](int i) -> Value& {
      return SharedMemory<Value>()[i * kThreads + ThreadId()];
    };
    GR_NO_UNROLL
    for (int i = 0; i < program.input_count; ++i) StartLoad(i, first, count, value(i));
    EndCopyGroup();
    AwaitCopies<0>();
    GR_NO_UNROLL
    for (int i = 0; i < program.step_count; ++i) {
      const ElementwiseStep& step = program.steps[i];
      value(program.input_count + i) = Evaluate(step.op, value(step.operands[0]),
                                                value(step.operands[1]), value(step.operands[2]));
    }
    GR_NO_UNROLL
    for (int i = 0; i < program.output_count; ++i) {
      const Program::Output& output = program.outputs[i];
      const Float4& result = value(output.value);
      if (output.dtype == kFloat32) {
        StoreUpTo4(static_cast<float*>(output.data) + first, count, result);
        continue;
      }
      for (int j = 0; j < std::min(count, 4); ++j) {
        static_cast<bool*>(output.data)[first + j] = result.at[j] != 0;
      }
    }
  }

  Program program;
};

Program Compile(const ElementwiseProgram& source) {
  Program program = {static_cast<int>(source.elements), source.input_count, source.step_count,
                     source.output_count};
  for (int i = 0; i < source.input_count; ++i) {
    int64_t elements = 1;
    for (int axis = 0; axis < source.rank; ++axis) {
      program.maps[i].AddAxis(source.sizes[axis], source.strides[i][axis]);
      if (source.strides[i][axis] != 0) elements *= source.sizes[axis];
    }
    using Layout = Program::Input::Layout;
    const Layout stretched = elements == 1 ? Layout::kScalar : Layout::kBroadcast;
    program.inputs[i] = {nullptr, source.input_types[i],
                         elements == source.elements ? Layout::kDense : stretched};
  }
  std::copy_n(source.steps, source.step_count, program.steps);
  for (int i = 0; i < source.output_count; ++i) {
    const uint8_t value = source.outputs[i];
    program.outputs[i] = {nullptr, source.steps[value - source.input_count].to, value};
  }
  return program;
}

template <typename Body>
Kernel Interpret(const Program& program) {
  const size_t values = program.input_count + program.step_count;
  const Grid grid = {.x = CeilDiv(program.elements, Body::kThreads * Body::kElementsPerThread),
                     .shared_bytes = values * Body::kThreads * sizeof(typename Body::Value)};
  return {[=](const KernelArgs& args) {
    Body body = {program};
    for (int i = 0; i < program.input_count; ++i) body.program.inputs[i].data = args.inputs[i];
    for (int i = 0; i < program.output_count; ++i) body.program.outputs[i].data = args.outputs[i];
    Launch(args, grid, body);
  }};
}

Kernel MakeElementwise(const OpContext& context, Device& /*device*/) {
  const Program program = Compile(ProgramOf(context));
  const bool floats =
      std::all_of(program.steps, program.steps + program.step_count, FloatBody::CanRun);
  return floats ? Interpret<FloatBody>(program) : Interpret<GeneralBody>(program);
}

}  // namespace

Factories ElementwiseFactories() {
  Factories factories;
  for (const std::string& op : ElementwiseOps()) factories[op] = MakeElementwise;
  return factories;
}

}  // namespace gr::cuda
