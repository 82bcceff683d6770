// Runs an elementwise program a block at a time, so that the values between steps stay in cache.
#include <array>
#include <span>
#include <utility>

#include "graphrun/runtime/compiler/fusion/elementwise_program.h"
#include "graphrun/runtime/cpu/kernels/simd.h"
#include "graphrun/runtime/cpu/kernels/simd_float64.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

constexpr int64_t kBlock = 1024;

// Flattened, so that the choice of op is made at compile time.
template <typename T, ScalarOp kOp>
[[gnu::flatten]] void PlainLoop(const void* const* operands, void* out, int64_t count) {
  const auto* a = static_cast<const T*>(operands[0]);
  const auto* b = static_cast<const T*>(operands[1]);
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (kOp == ScalarOp::kWhere) {
      // As bytes, because a caller's buffer of bools may hold any, and this one is an index.
      const auto* holds = static_cast<const uint8_t*>(operands[0]);
      const T choices[] = {static_cast<const T*>(operands[2])[i], b[i]};
      static_cast<T*>(out)[i] = choices[holds[i] != 0];
    } else if constexpr (scalar::IsTest(kOp)) {
      static_cast<bool*>(out)[i] = scalar::Test(kOp, a[i], b[i]);
    } else {
      static_cast<T*>(out)[i] = scalar::Compute(kOp, a[i], b[i]);
    }
  }
}

template <typename T, size_t... kOp>
StepLoop PlainLoopAmong(ScalarOp op, std::index_sequence<kOp...> /*all*/) {
  static constexpr StepLoop kLoops[] = {PlainLoop<T, static_cast<ScalarOp>(kOp)>...};
  return kLoops[static_cast<int>(op)];
}

template <typename From, typename To>
void CastLoop(const void* const* operands, void* out, int64_t count) {
  const auto* x = static_cast<const From*>(operands[0]);
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(out)[i] = scalar::Cast<To>(+x[i]);
}

StepLoop LoopOfStep(const ElementwiseStep& step) {
  if (step.op != ScalarOp::kCast) return LoopFor(step.op, step.from);
  if (step.from == kUInt8 && step.to == kFloat32) return Vectors().bytes_to_floats;
  return VisitDType(step.from, [&]<typename From>(From) {
    return VisitDType(step.to, []<typename To>(To) -> StepLoop { return CastLoop<From, To>; });
  });
}

// Copies what elements [first, first + count) of the result read from a broadcast input.
template <typename Word>
void Gather(std::span<const int64_t> sizes, const int64_t* strides, void* from, int64_t first,
            int64_t count, std::byte* to) {
  const int last = static_cast<int>(sizes.size()) - 1;
  int64_t place[kMaxRank];
  for (int axis = last; axis >= 0; --axis) {
    place[axis] = first % sizes[axis];
    first /= sizes[axis];
  }
  while (count > 0) {
    int64_t offset = 0;
    for (int axis = 0; axis <= last; ++axis) offset += place[axis] * strides[axis];
    const int64_t run = std::min(count, sizes[last] - place[last]);
    const std::byte* source = At(from, offset * sizeof(Word));
    if (strides[last] == 1) {
      std::memcpy(to, source, run * sizeof(Word));
    } else {
      Word word;
      std::memcpy(&word, source, sizeof(Word));
      // A fixed count lets the compiler use vectors.
      constexpr int64_t kAtOnce = 16;
      const auto put = [&](int64_t i) { std::memcpy(to + i * sizeof(Word), &word, sizeof(Word)); };
      int64_t i = 0;
      for (; i + kAtOnce <= run; i += kAtOnce) {
        for (int64_t j = 0; j < kAtOnce; ++j) put(i + j);
      }
      for (; i < run; ++i) put(i);
    }
    to += run * sizeof(Word);
    count -= run;
    place[last] = 0;
    for (int axis = last - 1; axis >= 0 && ++place[axis] == sizes[axis]; --axis) {
      place[axis] = 0;
    }
  }
}

// Whether an input is the same in every row of the result, as a bias is. If blocks are whole rows,
// it is then the same in every block.
bool RepeatsByRow(const ElementwiseProgram& program, int input) {
  const int64_t* strides = program.strides[input];
  return program.rank > 1 && program.sizes[program.rank - 1] <= kBlock &&
         std::all_of(strides, strides + program.rank - 1, [](int64_t step) { return step == 0; });
}

// It keeps only as much of the program as is used, since a session may hold many plans.
class ProgramRunner {
 public:
  ProgramRunner(const OpContext& context, const ElementwiseProgram& program)
      : elements_(program.elements),
        block_(std::min(kBlock, elements_)),
        rank_(program.rank),
        inputs_(program.input_count) {
    values_.reserve(inputs_ + program.step_count);
    layout_.reserve(rank_ * (size_t{1} + inputs_));
    layout_.assign(program.sizes, program.sizes + rank_);
    for (int i = 0; i < inputs_; ++i) {
      const int64_t elements = context.input(i).shape.elements();
      Place place = elements == elements_ ? Place::kInput : Place::kGathered;
      if (place == Place::kGathered && (elements == 1 || RepeatsByRow(program, i))) {
        place = Place::kRepeated;
        block_ = block_ / elements * elements;
      }
      values_.push_back({.place = place, .dtype = program.input_types[i], .index = i});
      layout_.insert(layout_.end(), program.strides[i], program.strides[i] + rank_);
    }
    for (const ElementwiseStep& step : std::span(program.steps, program.step_count)) {
      values_.push_back({.place = Place::kScratch,
                         .dtype = step.to,
                         .operands = std::to_array(step.operands),
                         .loop = LoopOfStep(step)});
    }
    for (int i = 0; i < program.output_count; ++i) {
      values_[program.outputs[i]].place = Place::kOutput;
      values_[program.outputs[i]].index = i;
    }
    for (Slot& value : values_) {
      if (value.place == Place::kInput || value.place == Place::kOutput) continue;
      value.scratch = scratch_.Add(block_ * SizeOf(value.dtype));
    }
  }

  size_t piece_scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const KernelArgs& args) const {
    const int64_t grain = kGrain / kBlock * block_;
    ForRanges(args, elements_, grain, [&](int64_t first, int64_t count, void* scratch) {
      for (int64_t done = 0; done < count; done += block_) {
        RunBlock(args, first + done, std::min(block_, count - done), scratch, done == 0);
      }
    });
  }

 private:
  enum class Place : uint8_t { kInput, kRepeated, kGathered, kScratch, kOutput };
  struct Slot {
    Place place;
    DType dtype;
    // Of a step's result: what it is computed from, and by which loop.
    std::array<uint8_t, 3> operands = {};
    StepLoop loop = nullptr;
    int index = 0;  // Of the input or output.
    uint32_t scratch = 0;
  };

  void RunBlock(const KernelArgs& args, int64_t first, int64_t count, void* scratch,
                bool starts_piece) const {
    std::array<std::byte*, ElementwiseProgram::kMaxInputs + ElementwiseProgram::kMaxSteps> at;
    for (size_t i = 0; i < values_.size(); ++i) {
      const Slot& value = values_[i];
      if (value.place == Place::kInput || value.place == Place::kOutput) {
        void* const* tensors = value.place == Place::kInput ? args.inputs : args.outputs;
        at[i] = At(tensors[value.index], first * SizeOf(value.dtype));
        continue;
      }
      at[i] = At(scratch, value.scratch);
      if (value.place == Place::kGathered || (value.place == Place::kRepeated && starts_piece)) {
        VisitWidth(value.dtype, [&]<typename Word>(Word) {
          Gather<Word>(std::span(layout_).first(rank_), &layout_[rank_ * (i + 1)],
                       args.inputs[value.index], first, count, at[i]);
        });
      }
    }
    for (size_t i = inputs_; i < values_.size(); ++i) {
      const std::array<uint8_t, 3>& from = values_[i].operands;
      const void* operands[] = {at[from[0]], at[from[1]], at[from[2]]};
      values_[i].loop(operands, at[i], count);
    }
  }

  int64_t elements_;
  int64_t block_;
  int rank_;
  int inputs_;
  // The sizes, and then each input's strides.
  Ints layout_;
  std::vector<Slot> values_;
  ScratchLayout scratch_;
};

// One small step on whole inputs needs none of the runner, whose tables take longer to fetch than
// the step takes. What it does need fits inside a std::function.
std::optional<Kernel> MakeSingleStep(const OpContext& context, const ElementwiseProgram& program) {
  if (program.step_count != 1 || program.elements > kGrain) return std::nullopt;
  for (int i = 0; i < program.input_count; ++i) {
    if (context.input(i).shape.elements() != program.elements) return std::nullopt;
  }
  return Kernel{[loop = LoopOfStep(program.steps[0]), count = static_cast<int>(program.elements),
                 from = std::to_array(program.steps[0].operands)](const KernelArgs& args) {
    const void* operands[] = {args.inputs[from[0]], args.inputs[from[1]], args.inputs[from[2]]};
    loop(operands, args.outputs[0], count);
  }};
}

Kernel MakeElementwise(const OpContext& context) {
  const ElementwiseProgram program = ProgramOf(context);
  if (std::optional<Kernel> single = MakeSingleStep(context, program)) return std::move(*single);
  ProgramRunner runner(context, program);
  const size_t scratch = runner.piece_scratch_bytes();
  return {.run = std::move(runner), .piece_scratch_bytes = scratch};
}

const bool kRegistered = [] {
  for (const std::string& op : ElementwiseOps()) CpuKernels().Register(op, MakeElementwise);
  return true;
}();

}  // namespace

StepLoop LoopFor(ScalarOp op, DType dtype) {
  const StepLoop in_vectors = dtype == kFloat32   ? Vectors().step(op)
                              : dtype == kFloat64 ? Float64LoopFor(op)
                                                  : nullptr;
  if (in_vectors != nullptr) return in_vectors;
  return VisitArithmetic(dtype, [&]<typename T>(T) {
    return PlainLoopAmong<T>(op, std::make_index_sequence<kScalarOpCount>());
  });
}

}  // namespace gr::cpu
