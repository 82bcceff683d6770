#include "graphrun/cli/options.h"

#include "graphrun/cli/commands.h"

namespace gr::cli {
namespace {

struct Entry {
  const char* name;
  const char* summary;
  void (*declare)(Flags&, Options&);
  void (*run)(const Options&);
};

constexpr Entry kCommands[] = {
    {"train", "Train a graph, and evaluate it after each epoch", DeclareTrain, TrainCommand},
    {"eval", "Compute a graph's metrics over each row once", DeclareEval, EvalCommand},
    {"run", "Run a graph once, and save or print its outputs", DeclareRun, RunCommand},
    {"place", "Show what would run where; needs none of the devices", DeclarePlace, PlaceCommand},
    {"inspect", "Summarise a graph, weights or data file", DeclareInspect, InspectCommand},
    {"convert", "Convert a graph between text, binary and ONNX", DeclareConvert, ConvertCommand},
    {"bench", "Time whole training steps, input included", DeclareBench, BenchCommand},
    {"devices", "List the devices that a run would use", DeclareDevices, DevicesCommand},
    {"completion", "Print a shell's completion script", DeclareCompletion, CompletionCommand},
};

std::vector<Command> CommandsFor(Options& options) {
  std::vector<Command> commands;
  for (const Entry& entry : kCommands) {
    commands.push_back(
        {entry.name, entry.summary, [&](Flags& flags) { entry.declare(flags, options); }});
  }
  return commands;
}

}  // namespace

void AddJson(Flags& flags, Options& options) {
  flags.Group("Output");
  flags.Switch("--json", options.json, "Write JSON lines to standard output");
}

Options ParseOptions(int argc, const char* const* argv) {
  Options options;
  const int chosen = ParseCommandLine(argc, argv, CommandsFor(options));
  if (chosen >= 0) options.command = kCommands[chosen].run;
  return options;
}

FlagTable AllFlags() {
  Options unused;
  return TableOf(CommandsFor(unused));
}

}  // namespace gr::cli
