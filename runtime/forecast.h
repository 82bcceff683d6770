// Predicts a step's memory and time, and chooses a layout. It needs none of the devices, and its
// own cost does not grow with their number.
#pragma once

#include "graphrun/runtime/session.h"

#pragma GCC visibility push(default)
namespace gr {

// Of each device. The defaults are roughly an H100's in float32.
struct Hardware {
  double memory_gib = 80;
  double teraflops = 50;
  // In GB/s, one way: to a device of the same worker, and to one of another.
  double link_speed = 450;
  double network_speed = 50;
};

struct Forecast {
  // Of the fullest memory, as PlannedMemory() counts it.
  double peak_bytes = 0;
  // If the devices compute at their full rate, and nothing overlaps.
  double seconds = 0;
};

// The towers and devices that PlaceFor() would give.
Placement PlacementFor(const Graph& graph, const SessionOptions& options);

// For a graph that is not placed, and a global batch of `batch` rows.
Forecast Predict(const Graph& graph, const SessionOptions& options, int64_t batch,
                 const Hardware& hardware);

struct Fitting {
  SessionOptions options;
  Forecast forecast;
};
// The fastest layout on the devices of `options` that is predicted to fit. It chooses the towers,
// stages, tensor shards and micro-batches, and what is sharded or recomputed. Throws if none fits.
Fitting FitLayout(const Graph& graph, const SessionOptions& options, int64_t batch,
                  const Hardware& hardware);

}  // namespace gr
#pragma GCC visibility pop
