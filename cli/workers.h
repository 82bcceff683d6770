// How a command becomes one worker of many.
#pragma once

#include <memory>
#include <string>

#include "graphrun/train/options/flags.h"

namespace gr {
class Communicator;
}

namespace gr::cli {

struct Options;

struct WorkerFlags {
  // The command has these flags, and looks for a job in the environment.
  bool declared = false;
  // Zero or empty if not given.
  int count = 0;
  int max_restarts = 0;
  double timeout_seconds = 0;
  std::string cluster;
  std::string task;

  // The rest describes the job, however it was started, by the time that the command runs.

  // Null for a process on its own. In sync mode the session's options have it too.
  std::shared_ptr<Communicator> communicator;
  // Zero in sync mode.
  int ps_tasks = 0;
  // Is to follow the job's checkpoints, and has no communicator.
  bool evaluator = false;
  // Only the chief writes files.
  bool chief = true;
};

void AddWorkerFlags(Flags& flags, Options& options);

// Whether this process is only to start the workers, by Launch(), which returns the exit status.
bool IsLauncher(const WorkerFlags& flags);
int Launch(const WorkerFlags& flags, const char* const* argv);

// Joins the job, if there is one, and runs the command. If that throws, the job ends with it.
void RunCommandInJob(Options options);

}  // namespace gr::cli
