#include "graphrun/cli/workers.h"

#include <unistd.h>

#include <climits>
#include <csignal>

#include "graphrun/base/files.h"
#include "graphrun/cli/commands.h"
#include "graphrun/cli/output.h"
#include "graphrun/cli/stop_signals.h"
#include "graphrun/runtime/comm/job.h"
#include "graphrun/runtime/comm/launch.h"
#include "graphrun/runtime/run_as_worker.h"

namespace gr::cli {
namespace {

// Reads "2", "worker:2", "ps:0" or "evaler:0".
void ChooseTask(const std::string& task, ClusterSpec& cluster) {
  const size_t colon = task.find(':');
  cluster.job = colon == std::string::npos ? "worker" : task.substr(0, colon);
  cluster.task = ParseNumber("--task", task.substr(colon + 1), 0);
}

JobOptions JobOfCluster(const WorkerFlags& flags, ClusterSpec& cluster) {
  cluster = LoadCluster(flags.cluster);
  if (!flags.task.empty()) ChooseTask(flags.task, cluster);
  try {
    return JobFromCluster(cluster);
  } catch (const InputError&) {
    RethrowAt(flags.cluster, std::current_exception());
  }
}

// The first `count` of `list`, which is empty for all GPUs.
std::string FirstGpus(const std::string& list, int count) {
  if (list.empty()) return fmt::format("gpu:0-{}", count - 1);
  const std::vector<int> ids = ParseDeviceList(list).ids;
  if (ids.size() < count) {
    Fail("the cluster asks for {} GPUs, but each worker gets only {}", count, ids.size());
  }
  std::vector<std::string> first(count);
  for (int i = 0; i < count; ++i) first[i] = std::to_string(ids[i]);
  return "gpu:" + Join(first, ",");
}

// Sets the session's threads and devices, where the command line has not.
void ChooseDevices(Options& options, const JobOptions& job, const JobSpec* spec) {
  SessionOptions& session = options.session;
  if (job.rank >= job.size - job.ps_tasks && !session.devices.starts_with("cpu")) {
    session.devices = "cpu:0";
  }
  const bool by_file = spec != nullptr && session.devices.empty();
  if (by_file && spec->gpus_per_replica == 0) {
    session.devices =
        spec->cpus_per_replica == 1 ? "cpu:0" : fmt::format("cpu:0-{}", spec->cpus_per_replica - 1);
  }
  if (by_file && session.devices_per_split == 0 && spec->devices_per_split > 1) {
    session.devices_per_split = spec->devices_per_split;
  }
  if (options.workers.communicator) session = ShareMachine(*options.workers.communicator, session);
  if (by_file && spec->gpus_per_replica > 0) {
    session.devices = FirstGpus(session.devices, spec->gpus_per_replica);
  }
}

void CheckAndRun(const Options& options) {
  if (options.workers.chief && options.observe.trace) CheckWritable(options.observe.trace_file);
  options.command(options);
}

}  // namespace

void AddWorkerFlags(Flags& flags, Options& options) {
  WorkerFlags& workers = options.workers;
  workers.declared = true;
  flags.Group("Workers");
  const Flag count = flags.Number("--workers N", workers.count, 1,
                                  "Start N processes here [one; or what TF_CONFIG,\nRANK, "
                                  "torchrun, mpirun or srun say]");
  flags.Number("--ps N", workers.ps_tasks, 0, "And N ps tasks, to train in async mode [0]")
      .Needs(count);
  flags
      .Number("--max-restarts N", workers.max_restarts, 0,
              "Start them again if one dies, up to N times [0]")
      .Needs(count);
  const Flag cluster =
      flags.Text("--cluster FILE", workers.cluster, "Join the job of this cluster").Excludes(count);
  flags.Text("--task TASK", workers.task, "As worker N, or as ps:N or evaler:N [the file's]")
      .Needs(cluster);
  flags.Number("--timeout SECONDS", workers.timeout_seconds, 0.1,
               "How long a worker may be silent or late [60]");
}

bool IsLauncher(const WorkerFlags& flags) {
  const bool needed = flags.count > 1 || flags.ps_tasks > 0 || flags.max_restarts > 0;
  return needed && std::getenv("GRAPHRUN_RANK") == nullptr;
}

int Launch(const WorkerFlags& flags, const char* const* argv) {
  std::string program(PATH_MAX, '\0');
  program.resize(std::max<ssize_t>(readlink("/proc/self/exe", program.data(), PATH_MAX), 0));
  if (program.empty()) Fail<RunError>("cannot start workers: /proc/self/exe cannot be read");
  const StopSignals& stop = RecordStopSignals();
  LaunchOptions launch = {
      .command = {program},
      .workers = flags.count,
      .ps_tasks = flags.ps_tasks,
      .max_restarts = flags.max_restarts,
      .stop = &stop.level,
      .on_restart = [](const std::string& cause) { Note("{}; starting again", cause); }};
  while (*++argv != nullptr) launch.command.emplace_back(*argv);
  if (flags.timeout_seconds > 0) launch.timeout_seconds = flags.timeout_seconds;

  std::signal(SIGCHLD, SIG_DFL);
  const LaunchResult result = LaunchWorkers(launch);
  if (result.message.empty()) return result.status;
  // The signal has ended the workers, as it would have ended a process on its own.
  if (stop.first != 0) return 128 + stop.first;
  throw RunError(result.message);
}

void RunCommandInJob(Options options) {
  WorkerFlags& flags = options.workers;
  ClusterSpec cluster;
  JobOptions job;
  if (!flags.cluster.empty()) {
    job = JobOfCluster(flags, cluster);
  } else if (flags.declared && (flags.count != 1 || flags.ps_tasks > 0)) {
    job = JobFromEnvironment().value_or(job);
  }
  if (flags.timeout_seconds > 0) job.timeout_seconds = flags.timeout_seconds;
  if (job.ps_tasks > 0 && options.command != TrainCommand) {
    Fail("a job with ps tasks is in async mode, which only 'train' has");
  }
  // The launcher has been looked at, or --workers 1 has said not to.
  options.session.trains_alone = true;
  flags.ps_tasks = job.ps_tasks;
  flags.evaluator = job.evaluator;
  flags.chief = job.rank == 0;
  const JobSpec* spec = flags.cluster.empty() ? nullptr
                        : job.evaluator       ? &cluster.evaler
                                              : &cluster.worker;
  if (job.size == 1) {
    ChooseDevices(options, job, spec);
    return CheckAndRun(options);
  }

  if (!flags.chief) Mute();
  flags.communicator = JoinJob(job);
  if (job.ps_tasks == 0) options.session.communicator = flags.communicator;
  const auto work = [&] {
    ChooseDevices(options, job, spec);
    CheckAndRun(options);
  };
  RunAsWorker(*flags.communicator, work, [](const Error& error) { _exit(ReportFailure(error)); });
}

}  // namespace gr::cli
