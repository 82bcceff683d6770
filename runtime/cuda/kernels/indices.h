// The indices of the ops that gather and scatter.
#pragma once

#include "graphrun/runtime/cuda/kernels/indexing.h"
#include "graphrun/runtime/cuda/kernels/kernels.h"
#include "graphrun/runtime/cuda/kernels/status.h"

namespace gr::cuda {

struct Indices {
  Indices(const GatherGeometry& g, const KernelArgs& args)
      : reporter(args),
        data(args.inputs[1]),
        type(g.index_type),
        elements(g.elements),
        from_end(g.from_end),
        size(static_cast<int>(g.source.size)),
        count(g.count),
        inner(g.source.inner) {}

  GR_DEVICE int64_t At(int which) const {
    if (type == kInt64) return static_cast<const int64_t*>(data)[which];
    if (type == kInt32) return static_cast<const int32_t*>(data)[which];
    if (type == kInt16) return static_cast<const int16_t*>(data)[which];
    if (type == kInt8) return static_cast<const int8_t*>(data)[which];
    return static_cast<const uint8_t*>(data)[which];
  }

  // The place that element `gathered`, the `index`th along its axis, comes from; -1 if there is
  // no such place.
  GR_DEVICE int PlaceOf(int gathered, int index) const {
    const int which = elements ? gathered : index;
    const int64_t given = At(which);
    const int64_t place = given < 0 && from_end ? given + size : given;
    if (place >= 0 && place < size) return static_cast<int>(place);
    reporter.Report(Fault::kIndex, which, given);
    return -1;
  }

  Reporter reporter;
  const void* data;
  DType type;
  bool elements, from_end;
  int size;
  Divider count, inner;
};

}  // namespace gr::cuda
