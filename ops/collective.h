// Ops that cross towers. A graph whose author adds one, TowerCount aside, has the tower's view.
// The placer replaces each with the nodes that do the work, so none of them
// has a kernel. Under micro-batching all but SumOverBatch cross once per micro-batch.
//
// Of those nodes only one needs a kernel:
//
//   TreeReduce{reduction = "sum" | "max" | "min", tensors = k}
//     Takes n contributions of k tensors each: input j * k + i is tensor i of contribution j.
//     Output i combines tensor i of all n, element by element, over a fixed tree: R(a, b) is
//     contribution a if b - a is 1, and else R(a, a + p) op R(a + p, b), with p the largest power
//     of two below b - a. All inputs have one element type, any but bool; the k tensors may differ
//     in shape, and some may be empty. Integer sums wrap, and max and min pass NaN on. There is no
//     limit on n or k.
#pragma once

#include <vector>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

enum class Reduction : uint8_t { kSum, kMean, kMax, kMin };

// The towers' values combined, as a shared value.
Value AllReduce(const Value& x, Reduction reduction = Reduction::kSum);

// The sum over all towers and all micro-batches, as a shared value: the marker that every gradient
// passes through. A shared `x` is added once for each of them.
Value SumOverBatch(const Value& x);

// The towers' values combined, on the tower `root`. The other towers get zeros.
Value ReduceToTower(const Value& x, int root, Reduction reduction = Reduction::kSum);

// Each tower gets its own near-even, consecutive piece of the rows of the sum.
Value ReduceScatter(const Value& x);

// The value of the tower `root`, as a shared value.
Value BroadcastFromTower(const Value& x, int root = 0);

// The towers' rows, in any numbers, joined in tower order, as a shared value.
Value AllGather(const Value& x);

// A shared scalar, for use as a control dependency, that is ready once every tower has `values`.
Value Barrier(const std::vector<Value>& values);

// int64 scalars.
Value TowerIndex(Graph graph);
Value TowerCount(Graph graph);

}  // namespace gr
#pragma GCC visibility pop
