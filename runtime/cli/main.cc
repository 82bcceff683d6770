#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <new>

#include "graphrun/graph/error.h"
#include "graphrun/runtime/cli/options.h"
#include "graphrun/runtime/cli/output.h"

namespace {

constexpr int kRunFailed = 1;
constexpr int kBadInput = 2;

// Makes every failure to write an error that can be reported, not a signal or a silent loss.
void GuardOutput() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The next file opened would otherwise take a closed stream's number, and get its output.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  std::cout.exceptions(std::ios::badbit);
}

int Report(int status, const char* message) {
  std::cout.exceptions(std::ios::goodbit);
  gr::cli::PrintError(message);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    GuardOutput();
    const gr::cli::Options options = gr::cli::ParseOptions(argc, argv);
    if (gr::cli::IsLauncher(options.workers)) return gr::cli::Launch(options.workers, argv);
    if (options.command != nullptr) gr::cli::RunCommandInJob(options);
    std::cout.flush();
    return 0;
  } catch (const gr::InputError& error) {
    return Report(kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    return Report(kRunFailed, "out of memory");
  } catch (const std::exception& error) {
    return Report(kRunFailed, std::cout.bad() ? "cannot write to standard output" : error.what());
  }
}
