#include <algorithm>
#include <array>

#include "graphrun/base/messages.h"
#include "graphrun/graph/sharding.h"
#include "graphrun/runtime/cpu/kernels/body.h"
#include "graphrun/runtime/cpu/kernels/row_blocks.h"
#include "graphrun/runtime/cpu/kernels/simd.h"

namespace gr::cpu {
namespace {

bool StartsWithBatch(const TensorType& type) {
  return !type.shape.empty() && type.shape[0] == kBatch;
}

// What Scan and While share: a body, and two places for each carry, which take turns.
class Loop {
 public:
  // With `rows`, for so many rows of the batch.
  Loop(const OpContext& context, int sequences, std::optional<int64_t> rows = {})
      : inputs(context.input_count()),
        carries(static_cast<int>(context.attrs().GetInt("carries"))),
        arguments_(ArgumentsOf(context, carries, sequences, rows)),
        body_(context.attrs().GetGraph("body"), arguments_, context.attrs().GetInts("unused")) {
    layout.Add(body_.scratch_bytes());
    ends_at_ = layout.Add((inputs + context.output_count()) * sizeof(void*));
    for (int k = 0; k < carries; ++k) {
      const size_t bytes = arguments_[k].type.bytes();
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

  static std::vector<InputBinding> ArgumentsOf(const OpContext& context, int carries, int sequences,
                                               std::optional<int64_t> rows) {
    std::vector<InputBinding> arguments = TurnArguments(context, carries, sequences);
    for (int i = 0; rows && i < context.input_count(); ++i) {
      if (!StartsWithBatch(context.attrs().GetGraph("body").def().nodes[i].types[0])) continue;
      InputBinding& argument = arguments[i];
      argument.type.shape[0] = *rows;
      argument.constant.reset();
    }
    return arguments;
  }

  std::vector<InputBinding> arguments_;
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

Kernel MakeScanOf(const OpContext& context, std::optional<int64_t> rows) {
  const int sequences = static_cast<int>(context.attrs().GetInt("sequences"));
  Loop loop(context, sequences, rows);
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

// A batch that a scan can take in blocks of rows, each through all turns.
std::optional<RowBlocks> RowsOf(const OpContext& context) {
  // Each block reads all the weights in each turn, so they must stay in a core's cache.
  constexpr size_t kMostSharedBytes = 1 << 20;
  const Attrs& attrs = context.attrs();
  if (std::ranges::count(attrs.GetInts("pieces"), int64_t{Mark::kSplit}) !=
          context.output_count() ||
      attrs.GetInt("sums") > 0 || attrs.GetInt("first_row") >= 0) {
    return std::nullopt;
  }
  const GraphDef& body = attrs.GetGraph("body").def();
  const int64_t carries = attrs.GetInt("carries");
  RowBlocks blocks;
  size_t shared = 0;
  for (int i = 0; i < context.input_count() + context.output_count(); ++i) {
    const int k = i - context.input_count();
    const TensorType& declared = k < 0 ? body.nodes[i].types[0] : body.type(body.outputs[k].value);
    TensorType type = k < 0 ? context.input(i) : context.output(k);
    if (k >= 0 && type.bytes() == 0) {
      blocks.row_bytes.push_back(0);
      continue;
    }
    if (k < 0 ? i >= carries && i < carries + attrs.GetInt("sequences") : k >= carries)
      type.shape.erase(type.shape.begin());
    const bool has_rows = StartsWithBatch(declared);
    // An int64 scalar may be the number of rows.
    if (std::ranges::count(declared.shape, kBatch) != has_rows ||
        (type.dtype == kInt64 && type.shape.empty()))
      return std::nullopt;
    if (has_rows && (type.shape[0] == 0 || (blocks.rows != 0 && blocks.rows != type.shape[0])))
      return std::nullopt;
    if (has_rows) blocks.rows = type.shape[0];
    blocks.row_bytes.push_back(has_rows ? type.bytes() / blocks.rows : 0);
    shared += has_rows ? 0 : type.bytes();
  }
  return shared <= kMostSharedBytes ? std::optional(blocks) : std::nullopt;
}

// A small turn is too short to share between threads, so those share out the rows instead.
Kernel MakeScan(const OpContext& context) {
  constexpr int64_t kFewestRows = 8;
  constexpr int64_t kMostRows = 64;
  std::optional<RowBlocks> blocks = RowsOf(context);
  if (!blocks || blocks->rows < 2 * kFewestRows) return MakeScanOf(context, {});
  blocks->rows_per_block = CeilDiv(blocks->rows, 2 * CeilDiv(blocks->rows, 2 * kMostRows));
  return InBlocksOfRows(context, *blocks, [&](int64_t rows) { return MakeScanOf(context, rows); });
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
