#include <array>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/cpu/kernels/body.h"
#include "graphrun/runtime/cpu/kernels/simd.h"

namespace gr::cpu {
namespace {

// What Scan and While share: a body, and two places for each carry, which take turns.
class Loop {
 public:
  Loop(const OpContext& context, int sequences)
      : inputs(context.input_count()),
        carries(static_cast<int>(context.attrs().GetInt("carries"))),
        body_(context.attrs().GetGraph("body"), ArgumentsOf(context, carries, sequences),
              context.attrs().GetInts("unused")) {
    layout.Add(body_.scratch_bytes());
    ends_at_ = layout.Add((inputs + context.output_count()) * sizeof(void*));
    for (int k = 0; k < carries; ++k) {
      const size_t bytes = context.input(k).bytes();
      const size_t even = layout.Add(bytes);
      carries_.push_back({bytes, {even, layout.Add(bytes)}});
    }
  }

  // Returns the body's arguments and results, with the carries and what stays the same filled in.
  void** Start(const KernelArgs& args) const {
    void** const ends = At<void*>(args.scratch, ends_at_);
    std::copy_n(args.inputs, inputs, ends);
    return ends;
  }

  void RunTurn(const KernelArgs& args, void** ends, int64_t turn) const {
    for (int k = 0; k < carries; ++k) ends[inputs + k] = At(args.scratch, carries_[k].at[turn % 2]);
    try {
      body_.Run(ends, args.scratch, *args.workers);
    } catch (const Error&) {
      RethrowAt(fmt::format("turn {}", turn + 1), std::current_exception());
    }
    std::copy_n(ends + inputs, carries, ends);
  }

  void Finish(const KernelArgs& args, void** ends) const {
    for (int k = 0; k < carries; ++k) CopyBytes(args, args.outputs[k], ends[k], carries_[k].bytes);
  }

  Kernel WithRun(std::function<void(const KernelArgs&)> run) const {
    return {std::move(run), layout.bytes(), body_.piece_scratch_bytes()};
  }

  const int inputs;
  const int carries;
  ScratchLayout layout;

 private:
  struct Carry {
    size_t bytes;
    std::array<size_t, 2> at;
  };

  static std::vector<InputBinding> ArgumentsOf(const OpContext& context, int carries,
                                               int sequences) {
    std::vector<InputBinding> arguments;
    for (int i = 0; i < context.input_count(); ++i) {
      InputBinding& argument = arguments.emplace_back(ArgumentOf(context, i));
      if (i < carries + sequences) argument.constant.reset();
      if (i >= carries && i < carries + sequences)
        argument.type.shape.erase(argument.type.shape.begin());
    }
    return arguments;
  }

  PlannedBody body_;
  size_t ends_at_ = 0;
  std::vector<Carry> carries_;
};

// An input or a result that has a slice for each turn.
struct Sliced {
  int index;
  size_t bytes;

  // One that lends only its type, or is unused, has no memory.
  void* In(void* whole, int64_t place) const {
    return whole != nullptr ? At(whole, place * bytes) : nullptr;
  }
};

struct Sum {
  int index;
  TensorType type;
  size_t term_at;
};

void AddTerm(const KernelArgs& args, const Sum& sum) {
  const int64_t elements = sum.type.shape.elements();
  VisitDType(sum.type.dtype, [&]<typename T>(T) {
    T* const total = args.output<T>(sum.index);
    const T* const term = At<T>(args.scratch, sum.term_at);
    ForRanges(args, elements, kGrain, [&](int64_t first, int64_t count, void*) {
      if constexpr (std::is_floating_point_v<T>) {
        FinishRows(term + first, ScalarOp::kIdentity, total + first, 1, count, count);
      } else {
        for (int64_t i = first; i < first + count; ++i)
          total[i] = static_cast<T>(total[i] + term[i]);
      }
    });
  });
}

Kernel MakeScan(const OpContext& context) {
  const int sequences = static_cast<int>(context.attrs().GetInt("sequences"));
  Loop loop(context, sequences);
  const int64_t turns = context.input(loop.carries).shape[0];
  const auto sliced = [&](int index, const TensorType& type) {
    return Sliced{index, type.bytes() / std::max<int64_t>(turns, 1)};
  };
  std::vector<Sliced> taken;
  std::vector<Sliced> stacked;
  std::vector<Sum> sums;
  for (int i = loop.carries; i < loop.carries + sequences; ++i)
    taken.push_back(sliced(i, context.input(i)));
  for (int k = loop.carries; k < context.output_count(); ++k) {
    const TensorType& type = context.output(k);
    if (k < context.output_count() - context.attrs().GetInt("sums")) {
      stacked.push_back(sliced(k, type));
    } else {
      sums.push_back({k, type, loop.layout.Add(type.bytes())});
    }
  }
  return loop.WithRun([=, reverse = context.attrs().GetBool("reverse")](const KernelArgs& args) {
    void** const ends = loop.Start(args);
    void** const results = ends + loop.inputs;
    for (const Sum& sum : sums) {
      ZeroBytes(args, args.outputs[sum.index], static_cast<int64_t>(sum.type.bytes()));
      results[sum.index] = At(args.scratch, sum.term_at);
    }
    for (int64_t turn = 0; turn < turns; ++turn) {
      const int64_t place = reverse ? turns - 1 - turn : turn;
      for (const Sliced& input : taken)
        ends[input.index] = input.In(args.inputs[input.index], place);
      for (const Sliced& result : stacked)
        results[result.index] = result.In(args.outputs[result.index], place);
      loop.RunTurn(args, ends, turn);
      for (const Sum& sum : sums) AddTerm(args, sum);
    }
    loop.Finish(args, ends);
  });
}

Kernel MakeWhile(const OpContext& context) {
  const Loop loop(context, 0);
  return loop.WithRun([loop, most = context.attrs().GetInt("most_turns")](const KernelArgs& args) {
    void** const ends = loop.Start(args);
    for (int64_t turn = 0; *static_cast<const bool*>(ends[0]); ++turn) {
      if (turn == most) Fail("the loop has not ended after {} turns, which is its limit", most);
      loop.RunTurn(args, ends, turn);
    }
    loop.Finish(args, ends);
  });
}

Kernel MakeCond(const OpContext& context) {
  std::vector<InputBinding> arguments;
  for (int i = 1; i < context.input_count(); ++i) arguments.push_back(ArgumentOf(context, i));
  const Ints& unused = context.attrs().GetInts("unused");
  const PlannedBody if_true(context.attrs().GetGraph("then"), arguments, unused);
  const PlannedBody if_false(context.attrs().GetGraph("else"), arguments, unused);
  ScratchLayout layout;
  layout.Add(std::max(if_true.scratch_bytes(), if_false.scratch_bytes()));
  const size_t ends_at = layout.Add((arguments.size() + context.output_count()) * sizeof(void*));
  const auto run = [=, taken = arguments.size(),
                    given = context.output_count()](const KernelArgs& args) {
    void** const ends = At<void*>(args.scratch, ends_at);
    std::copy_n(args.outputs, given, std::copy_n(args.inputs + 1, taken, ends));
    (*args.input<bool>(0) ? if_true : if_false).Run(ends, args.scratch, *args.workers);
  };
  return {run, layout.bytes(),
          std::max(if_true.piece_scratch_bytes(), if_false.piece_scratch_bytes())};
}

Kernel RefuseArgument(const OpContext& /*context*/) {
  Fail(
      "a value of a loop's body is used outside it; have the body give it as a carry or an output");
}

const KernelFamily kControlFlowKernels(CpuKernels(), {{"Scan", MakeScan},
                                                      {"While", MakeWhile},
                                                      {"Cond", MakeCond},
                                                      {"Argument", RefuseArgument}});

}  // namespace
}  // namespace gr::cpu
