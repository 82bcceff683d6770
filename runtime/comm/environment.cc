// JobFromEnvironment(), as declared in job.h.
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/comm/job.h"
#include "graphrun/runtime/comm/slurm.h"
#include "graphrun/runtime/comm/socket.h"

namespace gr {
namespace {

constexpr int kTorchsPort = 29500;

// Empty if it is not set.
std::string Text(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

bool IsSet(const char* variable) { return !Text(variable).empty(); }

int Number(const char* variable, int least = 0, int most = JobOptions::kMostProcesses) {
  const std::string text = Text(variable);
  int value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *stop != '\0' || value < least || value > most) {
    Fail("{}: expected a whole number from {} to {}, got '{}'", variable, least, most, text);
  }
  return value;
}

// A job as its launcher describes it.
struct Launched {
  const char* rank;
  const char* size;
  // Holds the number of the job's processes on this machine.
  const char* local_size = "";
  // The same for the whole job, and another for another job.
  std::string id;
  // The chief's, if the launcher tells it.
  std::string host;
  // The launcher itself listens on MASTER_PORT.
  bool port_taken = false;
};

// Below the ports that the kernel hands out, and the same on every machine.
int PortOf(const std::string& job_id) {
  constexpr uint32_t kFirst = 20000;
  constexpr uint32_t kCount = 9000;
  uint32_t hash = 0;
  for (const char c : job_id) hash = (hash * 131 + static_cast<uint8_t>(c)) % kCount;
  return static_cast<int>(kFirst + hash);
}

std::string ChiefOf(const Launched& launched, int size) {
  if (IsSet("GRAPHRUN_CHIEF")) return Text("GRAPHRUN_CHIEF");
  net::Address chief = {IsSet("MASTER_ADDR") ? Text("MASTER_ADDR") : launched.host};
  // Kubeflow tells the master so, and the other pods the master's name.
  if (chief.host == "localhost" && Text(launched.rank) == "0" && IsSet("KUBERNETES_SERVICE_HOST")) {
    chief.host = "0.0.0.0";
  }
  if (Text(launched.local_size) == std::to_string(size)) chief.host = "127.0.0.1";
  if (chief.host.empty()) {
    Fail("{} says that this is one of {} workers; set MASTER_ADDR to the host of worker 0",
         launched.size, size);
  }
  if (chief.host.starts_with('[')) chief = net::Address::Parse(chief.host + ":1");
  if (IsSet("MASTER_PORT") && !launched.port_taken) {
    chief.port = Number("MASTER_PORT", 1, UINT16_MAX);
  } else {
    chief.port = launched.id.empty() ? kTorchsPort : PortOf(launched.id);
  }
  return chief.ToString();
}

JobOptions JobOf(const Launched& launched) {
  JobOptions job = {.size = Number(launched.size, 1)};
  job.rank = Number(launched.rank, 0, job.size - 1);
  job.token = Text("GRAPHRUN_TOKEN");
  // A token names the job, whatever its launchers call it. The user's key serves many jobs.
  if (job.token.empty()) job.id = launched.id;
  if (job.size > 1) job.chief = ChiefOf(launched, job.size);
  return job;
}

JobOptions FromLaunchWorkers() {
  JobOptions job = JobOf({"GRAPHRUN_RANK", "GRAPHRUN_SIZE"});
  if (IsSet("GRAPHRUN_PS_TASKS")) job.ps_tasks = Number("GRAPHRUN_PS_TASKS", 0, job.size - 1);
  if (IsSet("GRAPHRUN_LISTENER")) job.listener = Number("GRAPHRUN_LISTENER", 0, INT32_MAX);
  return job;
}

JobOptions FromTorch() {
  Launched launched = {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"};
  if (IsSet("TORCHELASTIC_RUN_ID")) {
    launched.id = Text("TORCHELASTIC_RUN_ID") + ':' + Text("MASTER_PORT");
    launched.port_taken = Text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  }
  return JobOf(launched);
}

JobOptions FromOpenMpi() {
  return JobOf({"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                Text(IsSet("PMIX_NAMESPACE") ? "PMIX_NAMESPACE" : "OMPI_MCA_ess_base_jobid")});
}

JobOptions FromMpich() {
  Launched launched = {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"};
  // MPICH names the job in no variable, but on one machine its proxy process stands for it.
  ucred proxy{};
  socklen_t bytes = sizeof proxy;
  if (Text("MPI_LOCALNRANKS") == Text("PMI_SIZE") && IsSet("PMI_FD") &&
      getsockopt(Number("PMI_FD", 0, INT32_MAX), SOL_SOCKET, SO_PEERCRED, &proxy, &bytes) == 0) {
    launched.id = std::to_string(proxy.pid);
  }
  return JobOf(launched);
}

// "n07" of "n[07-09,12],m5".
std::string FirstHost(std::string_view list) {
  std::string host;
  while (!list.empty() && list[0] != ',') {
    if (list[0] == '[') {
      host += list.substr(1, list.find_first_of(",-]") - 1);
      list.remove_prefix(std::min(list.find(']'), list.size() - 1));
    } else {
      host += list[0];
    }
    list.remove_prefix(1);
  }
  return host;
}

JobOptions FromSlurm() {
  const std::string nodes = Text("SLURM_STEP_NODELIST");
  return JobOf({"SLURM_PROCID",
                IsSet("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS",
                "SLURM_STEP_TASKS_PER_NODE", Text("SLURM_JOB_ID") + '.' + Text("SLURM_STEP_ID"),
                FirstHost(nodes)});
}

std::vector<std::string> AddressesOf(const nlohmann::json& cluster, const std::string& type) {
  std::vector<std::string> addresses;
  if (!cluster.contains(type)) return addresses;
  if (!cluster[type].is_array()) Fail("'{}' must be a list of addresses", type);
  for (const nlohmann::json& address : cluster[type]) {
    if (!address.is_string()) Fail("'{}' must be a list of addresses", type);
    addresses.push_back(net::Address::Parse(address.get<std::string>()).ToString());
  }
  return addresses;
}

std::optional<JobOptions> FromTfConfig(const std::string& text) {
  const nlohmann::json config = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!config.is_object()) Fail("expected a JSON object");
  if (config.contains("sparseCluster")) {
    Fail("a sparseCluster does not tell the job's size; turn off the TFJob's enableDynamicWorker");
  }
  if (!config.contains("cluster") || config["cluster"].empty()) return std::nullopt;
  const nlohmann::json& cluster = config["cluster"];
  if (!cluster.is_object()) Fail("'cluster' must be an object");
  // Estimators and Kubeflow also call the chief "master".
  const std::vector<std::string> types = {"chief", "master", "worker", "ps", "evaluator"};
  for (const auto& entry : cluster.items()) {
    if (std::ranges::count(types, entry.key()) == 0) {
      Fail("the cluster's tasks are chief, worker, ps and evaluator, not '{}'", entry.key());
    }
  }
  const auto task = config.find("task");
  if (task == config.end() || !task->contains("type") || !task->at("type").is_string() ||
      (task->contains("index") && !task->at("index").is_number_integer())) {
    Fail(R"(expected a task such as {{"type": "worker", "index": 0}})");
  }
  const auto type = task->at("type").get<std::string>();
  const auto index = task->value("index", int64_t{0});
  if (type == "evaluator" && index == 0) return JobOptions{.evaluator = true};

  JobOptions job = {.rank = -1, .size = 0};
  for (const char* each : {"chief", "master", "worker", "ps"}) {
    const std::vector<std::string> addresses = AddressesOf(cluster, each);
    if (each == type && index >= 0 && index < std::ssize(addresses)) {
      job.rank = job.size + static_cast<int>(index);
      job.port = net::Address::Parse(addresses[index]).port;
    }
    if (job.size == 0 && !addresses.empty()) job.chief = addresses[0];
    job.size += static_cast<int>(addresses.size());
  }
  job.ps_tasks = static_cast<int>(AddressesOf(cluster, "ps").size());
  if (AddressesOf(cluster, "chief").size() + AddressesOf(cluster, "master").size() > 1) {
    Fail("a cluster has at most one chief");
  }
  if (job.ps_tasks == job.size) Fail("the cluster has no worker");
  if (job.rank < 0) Fail("the cluster has no {} {}", type, index);
  if (IsSet("GRAPHRUN_CHIEF")) job.chief = Text("GRAPHRUN_CHIEF");
  return job;
}

}  // namespace

std::optional<JobOptions> JobFromEnvironment() {
  if (IsSet("GRAPHRUN_RANK")) return FromLaunchWorkers();
  try {
    if (IsSet("TF_CONFIG")) {
      if (std::optional<JobOptions> job = FromTfConfig(Text("TF_CONFIG"))) return job;
    }
  } catch (const InputError&) {
    RethrowAt("TF_CONFIG", std::current_exception());
  }
  if (IsSet("RANK") && IsSet("WORLD_SIZE")) return FromTorch();
  if (IsSet("OMPI_COMM_WORLD_RANK")) return FromOpenMpi();
  // A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no step. And srun may set MPICH's
  // PMI_RANK, but not MPI_LOCALNRANKS.
  const bool step = IsSet("SLURM_STEP_NUM_TASKS") || IsSet("SLURM_STEP_NODELIST");
  if (step && IsSet("SLURM_PROCID") && !IsSet("MPI_LOCALNRANKS")) {
    if (!OtherSlurmTasksRunThisToo()) return std::nullopt;
    return FromSlurm();
  }
  if (IsSet("PMI_RANK")) return FromMpich();
  if (IsSet("PMI_ID") && IsSet("PMI_PORT")) {
    if (!IsSet("WORLD_SIZE"))
      Fail("MPICH's port mode does not tell the job's size; set WORLD_SIZE");
    return JobOf({"PMI_ID", "WORLD_SIZE", "MPI_LOCALNRANKS"});
  }
  return std::nullopt;
}

}  // namespace gr
