#include "graphrun/runtime/session_internal.h"
#include "tests/runtime/cuda/delayed_device.h"
#include "tests/runtime/free_lengths.h"

namespace gr::testing {
namespace {

TEST(QueueBackend, LengthsInRotationGiveTheBitsOfFreshSessions) {
  std::vector<Feeds> batches;
  // More than a session keeps plans for, and then some often enough to be captured.
  for (const int64_t length : ShuffledLengths(20)) batches.push_back(Sequences(5, 60 + length));
  for (int step = 0; step < 12; ++step) batches.push_back(Sequences(5, 65 + step % 3));
  const Graph model = AttentionModel();
  ExpectTheBitsOfFreshSessions(
      [&] {
        return Session::Internal::Open(model, {.towers = 2, .devices = "gpu:0,1"},
                                       MakeDelayedBackend({.cards = {0, 1}}));
      },
      batches);
}

}  // namespace
}  // namespace gr::testing
