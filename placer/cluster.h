// The machines of a job and their devices, which need not exist. The rules are those of Lingvo's
// clusters; docs/cluster.md describes them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graphrun/graph/type.h"

#pragma GCC visibility push(default)
namespace gr {

// Processes of one kind. Two specs with one name are the same processes.
struct JobSpec {
  std::string name = "/job:localhost";
  int replicas = 1;
  int cpus_per_replica = 1;
  // A replica that has GPUs computes on them alone.
  int gpus_per_replica = 0;
  int devices_per_split = 1;
  // Addresses, such as "host:7000".
  std::vector<std::string> targets;
};

enum class ClusterMode : uint8_t { kAsync, kSync };

struct ClusterSpec {
  // For synchronous training, set this and `job` too.
  ClusterMode mode = ClusterMode::kAsync;
  // What this process is: "trainer_client" (sync), "trainer" (async), "controller",
  // "train_summaries", "evaler" or "decoder".
  std::string job = "trainer";
  int task = 0;

  JobSpec controller;
  JobSpec worker;
  JobSpec ps;
  JobSpec train_summaries;
  JobSpec input{.replicas = 0};
  JobSpec evaler{.replicas = 0};
  JobSpec decoder{.replicas = 0};
};

inline constexpr int kClusterFormatVersion = 1;

// proto/cluster.proto, as binary (.pb) or else as text. A file must state its mode.
ClusterSpec LoadCluster(const std::string& path);
void SaveCluster(const ClusterSpec& spec, const std::string& path);

// Such as "/job:trainer/replica:0/task:2/device:GPU:1".
std::string DeviceName(std::string_view job_name, int task, bool gpu, int index);

// While it lives, the split that WorkerDeviceInModelSplit uses on this thread: one tower's
// devices. The innermost wins. To pick a device within a tower, use OnSplitDevice.
class ModelSplit {
 public:
  explicit ModelSplit(int split);
  ModelSplit(const ModelSplit&) = delete;
  ModelSplit& operator=(const ModelSplit&) = delete;
  ~ModelSplit();

  // 0 outside all scopes.
  static int Current();

 private:
  int outer_;
};

class Cluster {
 public:
  // Throws, with the numbers concerned, if the spec is impossible.
  explicit Cluster(ClusterSpec spec = {});

  const ClusterSpec& spec() const { return spec_; }

  // The devices that this process may use, one row per replica.
  const std::vector<std::vector<std::string>>& available_devices() const { return available_; }
  int num_devices_per_replica() const { return static_cast<int>(available_[0].size()); }
  int num_devices_per_split() const;
  int num_splits_per_replica() const;
  int num_splits_per_client() const;
  int total_worker_devices() const;

  // Empty if the input may lie anywhere.
  std::string input_device() const;
  const std::vector<std::string>& input_targets() const { return spec_.input.targets; }

  // Device `index`, which wraps, of the current ModelSplit, which must exist.
  std::string WorkerDeviceInModelSplit(int index) const;

 private:
  const JobSpec& current_job() const;

  ClusterSpec spec_;
  std::vector<std::vector<std::string>> available_;
};

// Gives each variable in turn the ps device that holds the fewest bytes.
class LeastLoadedPlacer {
 public:
  explicit LeastLoadedPlacer(const Cluster& cluster);

  // Ties go to the lower task, then to the lower device. An unknown shape counts as 10·2²⁰
  // elements.
  std::string PlaceVariable(const TensorType& type);
  // Where any other op goes: the first device of this process.
  const std::string& op_device() const { return op_device_; }

 private:
  std::string op_device_;
  std::vector<std::string> devices_;
  std::vector<double> bytes_;
};

}  // namespace gr
#pragma GCC visibility pop
