// The expected values are those of Lingvo's own cluster tests, or follow from its rules.
#include "graphrun/placer/cluster.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <thread>

#include "graphrun/placer/placer.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using testing::Refuses;

std::string Device(const char* job, int task, const char* type, int index) {
  return fmt::format("/job:{}/replica:0/task:{}/device:{}:{}", job, task, type, index);
}

struct TenVariables {
  explicit TenVariables(const ClusterSpec& spec, const Shape& shape = {10, 10, 10}) {
    LeastLoadedPlacer placer{Cluster(spec)};
    for (int i = 0; i < 10; ++i) devices.push_back(placer.PlaceVariable({kFloat32, shape}));
    sum = placer.op_device();
  }

  std::vector<std::string> devices;
  std::string sum;
};

const JobSpec kFourByFour{
    .name = "/job:trainer", .replicas = 4, .gpus_per_replica = 4, .devices_per_split = 2};
const ClusterSpec kSyncSplits{
    .mode = ClusterMode::kSync, .job = "trainer_client", .worker = kFourByFour};
const ClusterSpec kAsyncSplits{.task = 3, .worker = kFourByFour};

std::string DeviceInSplit(const ClusterSpec& spec, int split, int index) {
  const ModelSplit scope(split);
  return Cluster(spec).WorkerDeviceInModelSplit(index);
}

TEST(LeastLoaded, DefaultClusterHasOneDevice) {
  for (const Shape& shape : {Shape{10, 10, 10}, Shape{kAnyDim, 10}}) {
    const TenVariables placed({}, shape);
    EXPECT_THAT(placed.devices, Each(Device("localhost", 0, "CPU", 0)));
    EXPECT_EQ(placed.sum, Device("localhost", 0, "CPU", 0));
  }
}

TEST(LeastLoaded, WorkerIsItsOwnPs) {
  const JobSpec cpu{.name = "/job:trainer"};
  const TenVariables on_cpu({.worker = cpu, .ps = cpu});
  EXPECT_THAT(on_cpu.devices, Each(Device("trainer", 0, "CPU", 0)));
  EXPECT_EQ(on_cpu.sum, Device("trainer", 0, "CPU", 0));

  const JobSpec gpus{.name = "/job:trainer", .gpus_per_replica = 4};
  const TenVariables on_gpus({.worker = gpus, .ps = gpus});
  for (int i = 0; i < 10; ++i) EXPECT_EQ(on_gpus.devices[i], Device("trainer", 0, "GPU", i % 4));
  EXPECT_EQ(on_gpus.sum, Device("trainer", 0, "GPU", 0));
}

TEST(LeastLoaded, SeparatePsJob) {
  ClusterSpec spec{.worker = {.name = "/job:trainer"}, .ps = {.name = "/job:ps", .replicas = 4}};
  const TenVariables on_cpus(spec);
  spec.ps.gpus_per_replica = 2;
  const TenVariables on_gpus(spec);
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(on_cpus.devices[i], Device("ps", i % 4, "CPU", 0));
    EXPECT_EQ(on_gpus.devices[i], Device("ps", i / 2 % 4, "GPU", i % 2));
  }
  EXPECT_EQ(on_cpus.sum, Device("trainer", 0, "CPU", 0));
  EXPECT_EQ(on_gpus.sum, Device("trainer", 0, "CPU", 0));
}

TEST(LeastLoaded, CountsBytesAndKeepsTaskOrderBeyondTen) {
  LeastLoadedPlacer two{Cluster({.ps = {.name = "/job:ps", .replicas = 2}})};
  two.PlaceVariable({kFloat32, {kAnyDim}});
  EXPECT_EQ(two.PlaceVariable({kFloat32, {(10 << 20) - 1}}), Device("ps", 1, "CPU", 0));
  EXPECT_EQ(two.PlaceVariable({kFloat64, {1}}), Device("ps", 1, "CPU", 0));
  EXPECT_EQ(two.PlaceVariable({kFloat32, {1}}), Device("ps", 0, "CPU", 0));

  const TenVariables many({.ps = {.name = "/job:ps", .replicas = 12}});
  EXPECT_EQ(many.devices[2], Device("ps", 2, "CPU", 0));
  EXPECT_TRUE(Refuses([] { TenVariables({.ps = {.replicas = 0}}); }, {"no ps device"}));
}

TEST(LeastLoaded, EvalerKeepsEverything) {
  const TenVariables placed({.job = "evaler",
                             .task = 1,
                             .ps = {.name = "/job:ps", .replicas = 4},
                             .evaler = {.name = "/job:evaler", .replicas = 2}});
  EXPECT_THAT(placed.devices, Each(Device("evaler", 1, "CPU", 0)));
}

TEST(Cluster, AvailableDevices) {
  const auto row = [](int task, const char* type) {
    return ElementsAre(Device("localhost", task, type, 0), Device("localhost", task, type, 1));
  };
  const JobSpec two_by_two{.replicas = 2, .gpus_per_replica = 2};
  EXPECT_THAT(Cluster({.worker = {.cpus_per_replica = 2}}).available_devices(),
              ElementsAre(row(0, "CPU")));
  EXPECT_THAT(Cluster({.worker = {.gpus_per_replica = 2}}).available_devices(),
              ElementsAre(row(0, "GPU")));
  EXPECT_THAT(Cluster({.task = 1, .worker = two_by_two}).available_devices(),
              ElementsAre(row(1, "GPU")));
  EXPECT_THAT(Cluster({.mode = ClusterMode::kSync, .job = "trainer_client", .worker = two_by_two})
                  .available_devices(),
              ElementsAre(row(0, "GPU"), row(1, "GPU")));
  EXPECT_EQ(Cluster({.task = 1, .worker = two_by_two}).total_worker_devices(), 4);
  EXPECT_EQ(Cluster({.job = "controller", .worker = two_by_two}).total_worker_devices(), 4);
}

TEST(Cluster, InputJob) {
  const JobSpec input{.name = "/job:input"};
  EXPECT_EQ(Cluster({.mode = ClusterMode::kSync, .job = "decoder", .input = input, .decoder = {}})
                .input_device(),
            Device("input", 0, "CPU", 0));
  EXPECT_EQ(Cluster({.input = input}).input_device(), "");
  const Cluster with_targets({.input = {.replicas = 2, .targets = {"a", "b"}}});
  EXPECT_THAT(with_targets.input_targets(), ElementsAre("a", "b"));
}

TEST(Cluster, SplitCounts) {
  for (const auto& [spec, per_client] : {std::pair(kSyncSplits, 8), std::pair(kAsyncSplits, 2)}) {
    const Cluster cluster(spec);
    EXPECT_EQ(cluster.num_devices_per_replica(), 4);
    EXPECT_EQ(cluster.num_devices_per_split(), 2);
    EXPECT_EQ(cluster.num_splits_per_replica(), 2);
    EXPECT_EQ(cluster.num_splits_per_client(), per_client);
  }
}

TEST(ModelSplit, NestsWithinOneThread) {
  {
    const ModelSplit outer(2);
    EXPECT_EQ(ModelSplit::Current(), 2);
    {
      const ModelSplit inner(3);
      EXPECT_EQ(ModelSplit::Current(), 3);
      std::thread([] { EXPECT_EQ(ModelSplit::Current(), 0); }).join();
    }
    EXPECT_EQ(ModelSplit::Current(), 2);
  }
  EXPECT_EQ(ModelSplit::Current(), 0);
  EXPECT_TRUE(Refuses([] { const ModelSplit scope(-1); }, {"-1"}));
}

TEST(ModelSplit, PicksDevices) {
  EXPECT_EQ(DeviceInSplit(kSyncSplits, 1, 1), Device("trainer", 0, "GPU", 3));
  EXPECT_EQ(DeviceInSplit(kAsyncSplits, 1, 1), Device("trainer", 3, "GPU", 3));
  EXPECT_EQ(DeviceInSplit(kSyncSplits, 2, 0), Device("trainer", 1, "GPU", 0));
  EXPECT_EQ(DeviceInSplit(kSyncSplits, 7, 1), Device("trainer", 3, "GPU", 3));
}

TEST(ModelSplit, TheIndexWrapsButTheSplitDoesNot) {
  EXPECT_EQ(DeviceInSplit(kSyncSplits, 1, 2), Device("trainer", 0, "GPU", 2));
  EXPECT_EQ(DeviceInSplit(kSyncSplits, 1, 5), Device("trainer", 0, "GPU", 3));
  EXPECT_EQ(DeviceInSplit(kSyncSplits, 1, -1), Device("trainer", 0, "GPU", 3));
  EXPECT_TRUE(Refuses([] { DeviceInSplit(kSyncSplits, 8, 0); }, {"split 8", "has 8"}));
  EXPECT_TRUE(Refuses([] { DeviceInSplit(kAsyncSplits, 2, 0); }, {"split 2", "has 2"}));
}

TEST(Cluster, RefusesTheImpossible) {
  const auto refuses = [](const ClusterSpec& spec, std::initializer_list<const char*> parts) {
    return Refuses([&] { const Cluster cluster(spec); }, parts);
  };
  EXPECT_TRUE(refuses({.worker = {.gpus_per_replica = 4, .devices_per_split = 3}},
                      {"4 GPUs", "splits of 3"}));
  EXPECT_TRUE(refuses({.worker = {.devices_per_split = 0}}, {"splits of 0"}));
  EXPECT_TRUE(refuses({.mode = ClusterMode::kSync}, {"sync mode", "'trainer'"}));
  EXPECT_TRUE(refuses({.job = "trainer_client"}, {"async mode", "'trainer_client'"}));
  EXPECT_TRUE(refuses({.task = 2, .worker = {.replicas = 2}}, {"task 2", "2 replicas"}));
  EXPECT_TRUE(refuses({.worker = {.replicas = 2}, .ps = {.replicas = 0}}, {"need a ps job"}));
  EXPECT_TRUE(refuses({.job = "controller", .controller = {.replicas = 2}}, {"1 replica"}));
  EXPECT_TRUE(refuses({.worker = {.name = "trainer"}}, {"/job:", "'trainer'"}));
  EXPECT_TRUE(refuses({.worker = {.replicas = 1 << 30, .gpus_per_replica = 8}}, {"at most"}));
}

TEST(ClusterFile, ReadsTextAndRoundTrips) {
  const testing::TempDir dir;
  const ClusterSpec spec = LoadCluster(dir.Write("in.pbtxt", R"(
    version: 1  mode: SYNC
    worker { name: "/job:trainer" replicas: 4 gpus_per_replica: 4 devices_per_split: 2 }
    input { replicas: 1 target: "host:7000" })"));
  for (const char* name : {"out.pbtxt", "out.pb"}) {
    SaveCluster(spec, dir.Path(name));
    const Cluster cluster(LoadCluster(dir.Path(name)));
    EXPECT_EQ(cluster.available_devices(), Cluster(kSyncSplits).available_devices());
    EXPECT_EQ(cluster.num_splits_per_client(), 8);
    EXPECT_THAT(cluster.input_targets(), ElementsAre("host:7000"));
    EXPECT_EQ(cluster.spec().evaler.replicas, 0);
  }
}

TEST(ClusterFile, NamesWhatIsWrong) {
  const testing::TempDir dir;
  const auto refuses = [&](const char* text, std::initializer_list<const char*> parts) {
    return Refuses([&] { LoadCluster(dir.Write("c.pbtxt", text)); }, parts);
  };
  EXPECT_TRUE(refuses("version: 1", {"c.pbtxt", "mode"}));
  EXPECT_TRUE(refuses("version: 2 mode: SYNC", {"c.pbtxt", "version 2"}));
  EXPECT_TRUE(refuses("mode: SYNC\nwroker {}", {"c.pbtxt:2", "wroker"}));
  EXPECT_TRUE(refuses("mode: SYNC worker { gpus_per_replica: 4 devices_per_split: 3 }",
                      {"c.pbtxt", "4 GPUs", "splits of 3"}));
}

TEST(DeviceList, Parses) {
  EXPECT_THAT(ParseDeviceList("cpu:0-3").ids, ElementsAre(0, 1, 2, 3));
  EXPECT_FALSE(ParseDeviceList("cpu:0-3").gpu);
  EXPECT_THAT(ParseDeviceList("GPU:0,2-3,gpu:0").ids, ElementsAre(0, 2, 3, 0));
  EXPECT_TRUE(ParseDeviceList("gpu").gpu);
  for (const char* bad : {"", "tpu:0", "cpu:", "cpu:0,", "cpu:3-1", "cpu:-1", "cpu:x",
                          "cpu:0,gpu:0", "cpu:0-2147483647", "cpu:99999999999"}) {
    EXPECT_TRUE(Refuses([&] { ParseDeviceList(bad); }, {"bad device list", bad}));
  }
}

TEST(EvenPiece, GivesTheFirstPiecesOneMore) {
  const auto counts = [](int64_t total) {
    std::vector<int64_t> sizes;
    int64_t next = 0;
    for (int i = 0; i < 4; ++i) {
      const Range piece = EvenPiece(total, 4, i);
      EXPECT_EQ(piece.first, next);
      next += sizes.emplace_back(piece.count);
    }
    return sizes;
  };
  EXPECT_THAT(counts(32), ElementsAre(8, 8, 8, 8));
  EXPECT_THAT(counts(31), ElementsAre(8, 8, 8, 7));
  EXPECT_THAT(counts(30), ElementsAre(8, 8, 7, 7));
  EXPECT_THAT(counts(29), ElementsAre(8, 7, 7, 7));
  EXPECT_THAT(counts(2), ElementsAre(1, 1, 0, 0));
}

}  // namespace
}  // namespace gr
