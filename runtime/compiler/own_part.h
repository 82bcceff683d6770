// Cuts one worker's part out of a call that spans several. Not part of the public API.
#pragma once

#include <cstdint>
#include <string_view>

#include "graphrun/runtime/compiler/worker_map.h"

namespace gr {

// What each worker tells all others in the deciding round of a call.
struct Note {
  static constexpr std::string_view kInput = "$note";

  // These must be the same on all.
  int64_t call = 0;
  int64_t random_counter = 0;
  int64_t epoch = 0;

  int64_t stop_wanted = 0;
};

// Before lowering: repeats the metrics and outputs once for each worker. A worker computes its own
// where it has all that they need, which saves a round. NCCL's own sum stays only where it spans
// all devices, and only if `nccl_sums`.
GraphDef ForEveryWorker(GraphDef placed, const WorkerMap& worker_map, bool nccl_sums);

// What remains to be known of a call once the other workers' nodes are gone.
struct WholeCall {
  // A checksum of all but its types, and those, each once. Together they give Note::call.
  uint32_t outline = 0;
  std::vector<TensorType> types;
  // With others in place of these, the rounds might be others too.
  Ints sizes_relied_on;
};

// `call` is lowered and has static shapes. It keeps this worker's nodes, on this worker's devices,
// and gets exchanges (round.h) for the edges to the rest. Its outputs become this worker's,
// followed by one with the notes of all workers.
WholeCall KeepOwnPart(GraphDef& call, const WorkerMap& worker_map);

}  // namespace gr
