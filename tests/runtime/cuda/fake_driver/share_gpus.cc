// Starts two workers that ask for GPUs 0 and 1, and prints which of them the chief gets.
#include <filesystem>
#include <iostream>

#include "graphrun/graphrun.h"

int main() try {
  if (const auto job = gr::JobFromEnvironment()) {
    std::cout << gr::ShareMachine(*gr::JoinJob(*job), {.devices = "gpu:0,1"}).devices;
    return 0;
  }
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  return gr::LaunchWorkers({.command = {self}, .workers = 2}).status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
