#include "graphrun/cli/setup.h"

#include <algorithm>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/cli/output.h"
#include "graphrun/placer/report.h"
#include "graphrun/runtime/comm/agree.h"
#include "graphrun/train/fit.h"
#include "graphrun/train/model_files.h"

namespace gr::cli {

void CheckOutput(const std::string& path, const std::vector<std::string>& endings) {
  if (path.empty()) return;
  if (std::find(endings.begin(), endings.end(), Extension(path)) == endings.end()) {
    Fail("{}: expected a name that ends in {}", path, Join(endings, " or "));
  }
  CheckWritable(path);
}

std::string FromChief(const Options& options, const std::string& own) {
  return options.session.communicator ? Broadcast(*options.session.communicator, own) : own;
}

Session OpenSession(const Graph& graph, const Options& options) {
  Session session(graph, options.session);
  const std::string path = FromChief(options, options.weights);
  if (!path.empty()) LoadWeights(session, path);
  return session;
}

std::string DescribeLayout(const Session& session) {
  const Placement& placement = *session.placed().placement;
  std::string text = Count(placement.towers, "tower");
  if (placement.devices_per_split > 1) {
    text += " of " + Count(placement.devices_per_split, "device");
  }
  if (session.workers() > 1) text += " over " + Count(session.workers(), "worker") + ", the chief";
  text += " on " + session.options().devices;
  if (!placement.devices[0].is_gpu()) text += " with " + Count(session.options().threads, "thread");
  if (placement.tensor_shards > 1) text += ", " + Count(placement.tensor_shards, "tensor shard");
  if (placement.micro_batches > 1) {
    text += ", " + Count(placement.micro_batches, "micro-batch", "es");
  }
  return text;
}

}  // namespace gr::cli
