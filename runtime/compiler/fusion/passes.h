// The general fusion passes. Those that change rounding say so; they depend on the nodes of one
// tower alone, and so do the same in every layout.
#pragma once

#include "graphrun/runtime/compiler/fusion/rewriter.h"

namespace gr::fusion {

// Leaves empty the results of loops and branches that nothing takes.
void DropUnusedResults(GraphDef& graph, const HasKernel& has_kernel);

// Moves a ReLU, its gradient and a bias's gradient to the small side of a max pool. The bias's
// gradient is then added in another order.
void MoveAcrossPools(GraphDef& graph, const HasKernel& has_kernel);

// Joins a convolution with the max pool behind it, and each of its gradients with the pool's. Their
// sums are taken in another order.
void FuseConvPool(GraphDef& graph, const HasKernel& has_kernel);
void ConvPoolFacts(const OpContext& context, Ints& facts);

// Joins a matrix product or a convolution with its bias and activation.
void FuseBiasActivation(GraphDef& graph, const HasKernel& has_kernel);

// Makes one Concat of the gradient of a value that was cut into slices.
void JoinSlices(GraphDef& graph, const HasKernel& has_kernel);
void SliceFacts(const OpContext& context, Ints& facts);

// Has a gradient compute an activation's inner values again, so that they need not be stored.
void RepeatElementwise(GraphDef& graph, const HasKernel& has_kernel);

// Joins connected elementwise nodes of one shape.
void FuseElementwise(GraphDef& graph, const HasKernel& has_kernel);

// Joins the updates that share a rule and its scalars.
void MergeUpdates(GraphDef& graph, const HasKernel& has_kernel);

}  // namespace gr::fusion
