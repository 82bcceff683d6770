#include "graphrun/runtime/compiler/fusion/fusion.h"

#include <algorithm>

#include "graphrun/runtime/compiler/fusion/passes.h"

namespace gr {

std::vector<FusionPass> FusionPasses(const std::vector<FusionPass>& own) {
  std::vector<FusionPass> passes = {
      {"unused-results", fusion::DropUnusedResults},
      {"move-across-pools", fusion::MoveAcrossPools},
      {"conv-pool", fusion::FuseConvPool, fusion::ConvPoolFacts},
      {"bias-activation", fusion::FuseBiasActivation},
      {"join-slices", fusion::JoinSlices, fusion::SliceFacts},
  };
  std::ranges::remove_copy_if(own, std::back_inserter(passes), &FusionPass::after_repeats);
  passes.push_back({"repeat-elementwise", fusion::RepeatElementwise});
  std::ranges::copy_if(own, std::back_inserter(passes), &FusionPass::after_repeats);
  passes.push_back({"elementwise", fusion::FuseElementwise});
  passes.push_back({"merge-updates", fusion::MergeUpdates});
  return passes;
}

}  // namespace gr
