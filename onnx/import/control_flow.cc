// If, Scan and Loop.
#include "graphrun/graph/op.h"
#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

using Arrays = std::vector<Array>;
using Results = std::vector<Binding>;

Array Of(const Value& value) { return {value, SizesOf(value)}; }

// The bindings [first, last) as plain values.
Values PlainOf(const Call& call, Results bindings, size_t first, size_t last) {
  if (last > bindings.size()) Fail("its body gives too few outputs");
  Values values;
  for (size_t i = first; i < last; ++i) values.push_back(bindings[i].In(call.graph()).Plain());
  return values;
}

Values InputsFrom(const Call& call, int first, int last) {
  Values values;
  for (int i = first; i < last; ++i) values.push_back(call.input(i).Plain());
  return values;
}

// `values` stand for the node's inputs from `first` on.
void AppendLike(const Call& call, int first, const Values& values, Results& arguments) {
  for (const Value& value : values)
    arguments.emplace_back(Of(value)).half = call.binding(first++).half;
}

Binding GiveAll(Call& call, const Results& results) {
  if (std::ssize(results) < call.output_count()) Fail("its body gives too few outputs");
  for (int i = 1; i < call.output_count(); ++i) call.Give(i, results[i]);
  return results[0];
}

// Each of the `values` with the precision of the body's result that it comes from.
Results Like(const Arrays& values, const Results& of_body, size_t first) {
  Results results;
  for (const Array& value : values) results.emplace_back(value).half = of_body[first++].half;
  return results;
}

Arrays ArraysOf(const Values& first, const Values& more = {}) {
  Arrays arrays;
  for (const Values* values : {&first, &more}) {
    for (const Value& value : *values) arrays.push_back(Of(value));
  }
  return arrays;
}

bool IsTrue(const Binding& condition) {
  const Tensor* constant = condition.constant();
  return constant != nullptr && constant->elements() == 1 && constant->At(0) != 0;
}

Binding ConvertIf(Call& call) {
  if (call.binding(0).constant() != nullptr)
    return GiveAll(
        call, call.around().run_body(IsTrue(call.binding(0)) ? "then_branch" : "else_branch", {}));
  Results last;
  const auto branch = [&](const char* name) {
    return [&, name] {
      last = call.around().run_body(name, {});
      return PlainOf(call, last, 0, last.size());
    };
  };
  const Values results =
      Cond(ScalarOf(call.input(0), "the condition"), branch("then_branch"), branch("else_branch"));
  return GiveAll(call, Like(ArraysOf(results), last, 0));
}

Array Reversed(const Array& x) { return Part(x, 0, x.size(0) - 1, x.size(0), -1); }

// Entry `i` of an attribute that has one for each sequence, or 0.
int64_t EntryOf(const Call& call, std::string_view name, size_t i) {
  const Ints entries = call.IntList(name, Ints());
  if (!entries.empty() && i >= entries.size()) Fail("'{}' is too short", name);
  return entries.empty() ? 0 : entries[i];
}

Binding ConvertScan(Call& call) {
  const int64_t scanned = call.Int("num_scan_inputs");
  if (scanned < 1 || scanned > call.input_count()) Fail("it cannot scan {} of its inputs", scanned);
  const int carried = call.input_count() - static_cast<int>(scanned);
  Values sequences;
  for (int i = 0; i < scanned; ++i) {
    const Array& given = call.input(carried + i);
    const Array x = WithAxisMoved(given, given.Axis(EntryOf(call, "scan_input_axes", i)), 0);
    sequences.push_back((EntryOf(call, "scan_input_directions", i) != 0 ? Reversed(x) : x).Plain());
  }
  Results last;
  const ScanResult all = Scan(InputsFrom(call, 0, carried), sequences,
                              [&](const Values& carries, const Values& slices) {
                                Results arguments;
                                AppendLike(call, 0, carries, arguments);
                                AppendLike(call, carried, slices, arguments);
                                last = call.around().run_body("body", arguments);
                                const Values next = PlainOf(call, last, 0, carried);
                                return ScanResult{next, PlainOf(call, last, carried, last.size())};
                              });
  Arrays results = ArraysOf(all.carries, all.outputs);
  for (size_t k = 0; k < all.outputs.size(); ++k) {
    Array& y = results[carried + k];
    if (EntryOf(call, "scan_output_directions", k) != 0) y = Reversed(y);
    y = WithAxisMoved(y, 0, y.Axis(EntryOf(call, "scan_output_axes", k)));
  }
  return GiveAll(call, Like(results, last, 0));
}

// The inputs are the most turns, a condition and the carries. The body takes the turn's number in
// place of the first, and gives the condition, the carries and what is stacked.
class LoopConverter {
 public:
  explicit LoopConverter(Call& call)
      : call_(call), graph_(call.graph()), carried_(std::max(call.input_count() - 2, 0)) {}

  Results Run() {
    if (call_.around().body_takes_settings("body")) return Unrolled();
    starts_ = InputsFrom(call_, 2, 2 + carried_);
    // A first turn, which nothing will need, shows whether the condition can change.
    Turn(graph_.Scalar(0, kInt64), starts_);
    const bool is_counted = !call_.has_input(1) || (IsTrue(call_.binding(1)) && IsTrue(last_[0]));
    if (is_counted && !call_.has_input(0))
      Fail("the loop never ends: it has no count, and its condition always holds");
    if (is_counted) return Counted(Larger(call_.SizeIn(0), 0));

    const Values ends = UntilFalse();
    bool stacks = false;
    for (int k = carried_; k < call_.output_count(); ++k) stacks |= call_.is_read(k);
    if (stacks && draws_)
      Fail(
          "a loop that stacks its outputs cannot both draw random numbers and decide when it ends");
    if (stacks) return Counted(DataSize(ends[0]));
    Results results = Like(ArraysOf({ends.begin() + 2, ends.end()}), last_, 1);
    results.resize(std::max(call_.output_count(), carried_), Tensor());
    return results;
  }

 private:
  // Returns the next carries.
  Values Turn(const Value& number, const Values& carries) {
    Results arguments = {Array(number), Tensor::Scalar(1, kBool)};
    AppendLike(call_, 2, carries, arguments);
    const size_t before = graph_.def().nodes.size();
    last_ = call_.around().run_body("body", arguments);
    for (size_t n = before; n < graph_.def().nodes.size(); ++n)
      draws_ |= graph_.def().nodes[n].op->random;
    return PlainOf(call_, last_, 1, 1 + carried_);
  }

  Results Counted(const Size& turns) {
    const ScanResult all =
        Scan(starts_, {Iota(graph_, turns)}, [&](const Values& carries, const Values& slices) {
          const Values next = Turn(slices[0], carries);
          return ScanResult{next, PlainOf(call_, last_, 1 + carried_, last_.size())};
        });
    return Like(ArraysOf(all.carries, all.outputs), last_, 1);
  }

  // Gives the number of turns, the condition and the carries.
  Values UntilFalse() {
    const Value most = call_.has_input(0) ? ScalarOf(call_.input(0), "the count") : Value();
    Values carries = starts_;
    carries.insert(carries.begin(),
                   {graph_.Scalar(0, kInt64), ScalarOf(call_.input(1), "the condition")});
    const auto goes_on = [&](const Values& now) {
      return most ? And(now[1], now[0] < most) : now[1];
    };
    return While(carries, goes_on, [&](const Values& now) {
      Values next = Turn(now[0], {now.begin() + 2, now.end()});
      next.insert(next.begin(), {now[0] + 1, ScalarOf(last_[0].In(graph_), "the condition")});
      return next;
    });
  }

  // Where a turn's number or a carry decides a shape, each turn gets nodes of its own.
  Results Unrolled() {
    const Size turns = call_.has_input(0) ? call_.SizeIn(0) : Size(kMaxElements);
    Results now = {Tensor::Scalar(1, kBool)};
    if (call_.has_input(1)) now[0] = call_.binding(1);
    for (int i = 0; i < carried_; ++i) now.push_back(call_.binding(2 + i));
    std::vector<Arrays> stacks(std::max(call_.output_count() - carried_, 0));
    for (int64_t turn = 0; !turns.known() || turn < turns.number(); ++turn) {
      if (!turns.known() || turn == kLongestList ||
          (call_.has_input(1) && now[0].constant() == nullptr)) {
        Fail("its turns decide shapes, so it needs a constant number of them, at most {}",
             kLongestList);
      }
      if (call_.has_input(1) && !IsTrue(now[0])) break;
      now.insert(now.begin(), Tensor::Of<int64_t>({}, {turn}));
      now = call_.around().run_body("body", now);
      if (now.size() < 1 + carried_ + stacks.size()) Fail("its body gives too few outputs");
      for (size_t k = 0; k < stacks.size(); ++k)
        stacks[k].push_back(Unsqueezed(now[1 + carried_ + k].In(graph_), 0));
      now.erase(now.begin() + 1 + carried_, now.end());
    }
    now.erase(now.begin());
    for (const Arrays& stack : stacks) {
      if (stack.empty()) Fail("it has no turn, so what it stacks has no shape");
      now.emplace_back(Joined(stack, 0));
    }
    return now;
  }

  Call& call_;
  Graph graph_;
  const int carried_;
  Values starts_;
  // What the body gave when it was last converted.
  Results last_;
  bool draws_ = false;
};

}  // namespace

std::vector<Operator> ControlFlowOperators() {
  return {
      {"If", ConvertIf, 1, 1, kAny, "else_branch then_branch"},
      {"Loop",
       [](Call& call) { return GiveAll(call, LoopConverter(call).Run()); },
       0,
       kAny,
       kAny,
       "body",
       {0, 1}},
      {"Scan", ConvertScan, 1, kAny, kAny,
       "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions"},
  };
}

}  // namespace gr::onnx_import
