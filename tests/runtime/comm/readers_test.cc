// What reads the protocol's bytes, the launchers' variables and a cluster.
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "graphrun/base/messages.h"
#include "graphrun/placer/cluster.h"
#include "graphrun/runtime/comm/job.h"
#include "graphrun/runtime/comm/protocol.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

using namespace std::string_literals;

const std::vector<net::Message> kMessages = {
    net::Hello{"9.0", 2, 300, 1, "[::1]:7000", "[::1]:7001"},
    net::Welcome{60000, 1, {"", "a:1", "b:2"}, "id"},
    net::Admission{},
    net::Refusal{"no"},
    net::Link{"", 1, net::Link::kData},
    net::Heartbeat{uint64_t{1} << 40, 255, 1},
    net::Failure{"worker 1 failed"},
    net::Goodbye{}};

// The body is what `protoc --encode` makes of the same fields.
TEST(Protocol, HasAFixedLayout) {
  EXPECT_EQ(net::Encode(net::Link{"ab", 258, 1, 7}),
            "GRUN\5\0\15\0\0\0\42\13\12\2ab\20\202\2\30\1\40\7"s);
}

TEST(Protocol, RefusesWhatIsNoMessage) {
  const auto refuses = [](std::string_view bytes, const char* cause) {
    return Refuses([&] { net::Decode(bytes); }, {cause});
  };
  EXPECT_TRUE(refuses("GET", "not graphrun's protocol"));
  EXPECT_TRUE(refuses("GRUN\2\0\6\0\0\0\0\0"s, "version 2 of graphrun's protocol, not 5"));
  EXPECT_TRUE(refuses("GRUN\5\0\0\0\20\0"s, "where 1048576 are the most"));
  EXPECT_TRUE(refuses("GRUN\5\0\0\0\0\0"s, "no known kind"));
  // A refusal of 127 bytes, of which one is there.
  EXPECT_TRUE(refuses("GRUN\5\0\3\0\0\0\32\177x"s, "damaged"));
}

TEST(Protocol, ReadsAMessageOnceItIsWhole) {
  for (const net::Message& message : kMessages) {
    const std::string bytes = net::Encode(message);
    for (size_t size = 0; size < bytes.size(); ++size) {
      std::string_view start(bytes.data(), size);
      EXPECT_FALSE(net::Decode(start));
      EXPECT_EQ(start.size(), size);
      EXPECT_GT(net::BytesMissing(start), 0);
      EXPECT_LE(net::BytesMissing(start), bytes.size() - size);
    }
    const std::string more = bytes + "rest";
    std::string_view view = more;
    EXPECT_TRUE(net::Decode(view) == message);
    EXPECT_EQ(view, "rest");
  }
}

TEST(Protocol, DamagedBytesAreRefusedOrMeanWhatTheySay) {
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bytes = net::Encode(kMessages[round % kMessages.size()]);
    for (int i = 0; i < 2; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
    std::string_view rest = bytes;
    try {
      if (const auto message = net::Decode(rest)) {
        // Protobuf has several spellings of one message, so the bytes need not come back.
        const std::string again = net::Encode(*message);
        std::string_view view = again;
        EXPECT_TRUE(net::Decode(view) == message);
        EXPECT_LE(again.size(), bytes.size() - rest.size());
        EXPECT_EQ(bytes.size() - rest.size(), 10 + static_cast<uint8_t>(bytes[6]));
      }
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

std::string Describe(const JobOptions& job) {
  if (job.evaluator) return "evaluator";
  return fmt::format("{} of {}{} at {}{}", job.rank, job.size,
                     job.ps_tasks > 0 ? fmt::format(" with {} ps", job.ps_tasks) : "", job.chief,
                     job.port > 0 ? fmt::format(" on {}", job.port) : "");
}

// The job in an environment of just these variables, or the error.
std::string JobIn(std::vector<std::string> variables) {
  std::vector<char*> pointers(variables.size() + 1);
  for (size_t i = 0; i < variables.size(); ++i) pointers[i] = variables[i].data();
  char** const before = std::exchange(environ, pointers.data());
  std::string found;
  try {
    const std::optional<JobOptions> job = JobFromEnvironment();
    found = job ? Describe(*job) : "none";
  } catch (const InputError& error) {
    found = error.what();
  }
  environ = before;
  return found;
}

std::string HostIn(const std::vector<std::string>& variables) {
  const std::string job = JobIn(variables);
  return job.substr(0, job.rfind(':'));
}

std::string TfJob(const std::string& cluster, const std::string& type, int index) {
  return JobIn({fmt::format(R"(TF_CONFIG={{"cluster":{{{}}},"task":{{"type":"{}","index":{}}}}})",
                            cluster, type, index)});
}

TEST(Environment, TfConfig) {
  const std::string workers = R"("worker":["h1:7001","h2:7002"])";
  const std::string with_chief = workers + R"(,"chief":["h0:7000"])";
  const std::string with_ps = with_chief + R"(,"ps":["p:1","p:2"],"evaluator":["e:1"])";
  EXPECT_EQ(TfJob(workers, "worker", 1), "1 of 2 at h1:7001 on 7002");
  EXPECT_EQ(TfJob(with_chief, "chief", 0), "0 of 3 at h0:7000 on 7000");
  EXPECT_EQ(TfJob(with_chief, "worker", 1), "2 of 3 at h0:7000 on 7002");
  EXPECT_EQ(TfJob(with_ps, "ps", 1), "4 of 5 with 2 ps at h0:7000 on 2");
  EXPECT_EQ(TfJob(with_ps, "evaluator", 0), "evaluator");
  EXPECT_EQ(JobIn({"TF_CONFIG={}"}), "none");
  const std::string with_master = workers + R"(,"master":["h0:7000"])";
  EXPECT_EQ(TfJob(with_master, "master", 0), "0 of 3 at h0:7000 on 7000");
  EXPECT_EQ(TfJob(with_master, "worker", 0), "1 of 3 at h0:7000 on 7001");
  EXPECT_TRUE(JobIn({R"(TF_CONFIG={"sparseCluster":{"worker":{"1":"a:1"}}})"})
                  .ends_with("enableDynamicWorker"));

  EXPECT_EQ(TfJob(workers, "worker", 2), "TF_CONFIG: the cluster has no worker 2");
  EXPECT_EQ(TfJob(workers, "chief", 0), "TF_CONFIG: the cluster has no chief 0");
  EXPECT_EQ(TfJob(R"("chief":["a:1","b:1"])", "chief", 0),
            "TF_CONFIG: a cluster has at most one chief");
  EXPECT_EQ(TfJob(R"("worker":[7])", "worker", 0),
            "TF_CONFIG: 'worker' must be a list of addresses");
  EXPECT_EQ(JobIn({"TF_CONFIG={"}), "TF_CONFIG: expected a JSON object");
  EXPECT_TRUE(JobIn({R"(TF_CONFIG={"cluster":{"worker":["a:1"]},"task":3})"})
                  .starts_with("TF_CONFIG: expected a task"));
}

TEST(Environment, TorchsVariables) {
  EXPECT_EQ(JobIn({"RANK=1", "WORLD_SIZE=3", "MASTER_ADDR=h", "MASTER_PORT=7"}), "1 of 3 at h:7");
  EXPECT_EQ(JobIn({"RANK=1", "WORLD_SIZE=3", "MASTER_ADDR=fd00::1"}), "1 of 3 at [fd00::1]:29500");
  EXPECT_EQ(JobIn({"RANK=1"}), "none");
  // Only in a pod is the port opened to other machines.
  std::vector<std::string> master = {"RANK=0", "WORLD_SIZE=3", "MASTER_ADDR=localhost"};
  EXPECT_EQ(JobIn(master), "0 of 3 at localhost:29500");
  master.emplace_back("KUBERNETES_SERVICE_HOST=10.0.0.1");
  EXPECT_EQ(JobIn(master), "0 of 3 at 0.0.0.0:29500");
  EXPECT_EQ(JobIn({"RANK=3", "WORLD_SIZE=3"}),
            "RANK: expected a whole number from 0 to 2, got '3'");
  EXPECT_TRUE(
      JobIn({"RANK=0", "WORLD_SIZE=3"}).ends_with("set MASTER_ADDR to the host of worker 0"));

  // torchrun's agent has the port itself.
  std::vector<std::string> torchrun = {"RANK=1",
                                       "WORLD_SIZE=4",
                                       "LOCAL_WORLD_SIZE=2",
                                       "MASTER_ADDR=h",
                                       "TORCHELASTIC_RUN_ID=none",
                                       "TORCHELASTIC_USE_AGENT_STORE=True",
                                       "MASTER_PORT=29500"};
  const std::string first = JobIn(torchrun);
  EXPECT_TRUE(first.starts_with("1 of 4 at h:") && !first.ends_with(":29500")) << first;
  torchrun.back() = "MASTER_PORT=29501";
  EXPECT_NE(JobIn(torchrun), first);
  torchrun.emplace_back("GRAPHRUN_CHIEF=other:9");
  EXPECT_EQ(JobIn(torchrun), "1 of 4 at other:9");
}

TEST(Environment, MpiAndSlurm) {
  EXPECT_EQ(HostIn({"OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE=2",
                    "OMPI_COMM_WORLD_LOCAL_SIZE=2", "SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1"}),
            "1 of 2 at 127.0.0.1");
  EXPECT_EQ(HostIn({"PMI_RANK=3", "PMI_SIZE=4", "MPI_LOCALNRANKS=2", "MASTER_ADDR=h",
                    "SLURM_PROCID=1", "SLURM_STEP_NUM_TASKS=2"}),
            "3 of 4 at h");
  EXPECT_EQ(HostIn({"PMI_ID=1", "PMI_PORT=h:1", "WORLD_SIZE=2", "MPI_LOCALNRANKS=2"}),
            "1 of 2 at 127.0.0.1");
  for (const auto& [list, first] : {std::pair{"n[07-09,12],m5", "n07"},
                                    {"m5,n[1-2]", "m5"},
                                    {"r[2,4]n[1-3].lan", "r2n1.lan"}}) {
    EXPECT_EQ(HostIn({"SLURM_PROCID=6", "SLURM_STEP_NUM_TASKS=7", "PMI_RANK=6", "PMI_SIZE=7",
                      "SLURM_STEP_TASKS_PER_NODE=3(x2),1", "SLURM_STEP_NODELIST="s + list}),
              "6 of 7 at "s + first);
  }
  // A batch script is one process, however many tasks it has asked for.
  EXPECT_EQ(JobIn({"SLURM_PROCID=0", "SLURM_NTASKS=4", "SLURM_JOB_ID=9"}), "none");
  // So is the shell of `srun --pty`, but not what a launcher starts from there.
  std::vector<std::string> shell = {"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=4", "SLURM_PTY_PORT=7"};
  EXPECT_EQ(JobIn(shell), "none");
  shell.insert(shell.end(), {"PMI_RANK=0", "PMI_SIZE=2", "MPI_LOCALNRANKS=2"});
  EXPECT_EQ(HostIn(shell), "0 of 2 at 127.0.0.1");
}

TEST(JobFromCluster, RanksTheWorkersAndThenThePsTasks) {
  ClusterSpec cluster = {.task = 1,
                         .worker = {.replicas = 2, .targets = {"a:1", "b:2"}},
                         .ps = {.name = "/job:ps", .replicas = 2}};
  EXPECT_EQ(Describe(JobFromCluster(cluster)), "1 of 4 with 2 ps at a:1 on 2");
  cluster.job = "ps";
  EXPECT_EQ(Describe(JobFromCluster(cluster)), "3 of 4 with 2 ps at a:1");
  cluster.mode = ClusterMode::kSync;
  EXPECT_TRUE(Refuses([&] { JobFromCluster(cluster); }, {"no ps task runs"}));
  cluster.job = "trainer_client";
  EXPECT_EQ(Describe(JobFromCluster(cluster)), "1 of 2 at a:1 on 2");
  cluster.task = 2;
  EXPECT_TRUE(Refuses([&] { JobFromCluster(cluster); }, {"no worker 2"}));
  cluster.task = 0;
  cluster.worker.replicas = 1;
  EXPECT_TRUE(Refuses([&] { JobFromCluster(cluster); }, {"2 targets but 'replicas: 1'"}));
  cluster.worker = {.replicas = 2};
  EXPECT_TRUE(Refuses([&] { JobFromCluster(cluster); }, {"the chief's address"}));
  EXPECT_EQ(JobFromCluster({}).size, 1);
}

}  // namespace
}  // namespace gr::testing
