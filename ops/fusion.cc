#include "graphrun/ops/fusion.h"

namespace gr {

const std::vector<FusionPass>& FusionPasses() {
  static const std::vector<FusionPass> passes;
  return passes;
}

}  // namespace gr
