// Graphs that need no feeds, for the tests of towers in one process and in several. They follow
// TensorFlow's tests of its collective all-reduce strategy.
#pragma once

#include "graphrun/graph/builder.h"

namespace gr::testing {

// Each run takes a step of 0.05 on (w - 1)², from w = 3, with the towers' gradients summed. The
// outputs "before" and "after" are w.
Graph DescentByHand();

// Trains on two random images per tower, and has the metric "loss".
Graph WideCnnOnRandomImages();

}  // namespace gr::testing
