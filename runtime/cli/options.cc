#include "graphrun/runtime/cli/options.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <iostream>

#include "graphrun/graph/messages.h"
#include "graphrun/runtime/cli/commands.h"

namespace gr::cli {
namespace {

constexpr const char* kOverview = R"(
Examples:
  graphrun train examples/graphs/fashion_cnn.pbtxt --towers 2 --epochs 1 \
      --data /usr/share/datasets/fashion-mnist --save cnn.safetensors
  graphrun place examples/graphs/fashion_cnn.pbtxt --devices gpu:0-3 --out cnn.svg

'graphrun COMMAND --help' lists a command's flags.
Exit status: 0 done, 1 the run failed, 2 bad usage or input.)";

constexpr const char* kSources = R"(
SRC is one of:
  FILE.safetensors   arrays named after the graph's inputs
  INPUT=FILE         one IDX or .npy file, gzipped or not
  FOLDER             an MNIST-style folder, for 'images' and 'labels':
                     --data takes its training set, --eval-data its test set)";

// Plain decimal only: CLI11 by itself would read 010 as 8, and let -1 wrap around.
template <typename T>
T ParseNumber(const std::string& flag, const std::string& text, T least) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc::result_out_of_range) Fail("{}: {} is out of range", flag, text);
  if (error != std::errc() || stop != end || !std::isfinite(value) || value < least) {
    Fail("{}: expected a {}number of at least {}, got '{}'", flag,
         std::is_integral_v<T> ? "whole " : "", least, text);
  }
  return value;
}

// Declares one command's flags.
class Flags {
 public:
  explicit Flags(CLI::App* command) : command_(command) {}

  // The heading for the flags that follow.
  void Group(const std::string& name) { command_->option_defaults()->group(name); }
  void Footer(const std::string& text) { command_->footer(text); }

  // `field` is a T, or an optional one. `usage` is such as "--epochs N".
  template <typename T, typename Field>
  CLI::Option* Number(const std::string& usage, Field& field, T least, const std::string& help) {
    const std::string flag = usage.substr(0, usage.find(' '));
    return Value(usage, help, [&field, flag, least](const std::string& text) {
      field = ParseNumber(flag, text, least);
    });
  }
  CLI::Option* Text(const std::string& usage, std::string& field, const std::string& help) {
    return Value(usage, help, [&field, usage](const std::string& text) {
      if (text.empty()) Fail("{} is empty", usage);
      field = text;
    });
  }
  // Takes one value each time it is given.
  CLI::Option* List(const std::string& usage, std::vector<std::string>& field,
                    const std::string& help) {
    const size_t space = usage.find(' ');
    return command_->add_option(usage.substr(0, space), field, help)
        ->option_text(usage.substr(space + 1))
        ->type_name("value")
        ->allow_extra_args(false);
  }
  void Switch(const std::string& flag, bool& field, const std::string& help) {
    command_->add_flag(flag, field, help);
  }
  void SwitchOff(const std::string& flag, bool& field, const std::string& help) {
    command_->add_flag_callback(
        flag, [&field] { field = false; }, help);
  }
  CLI::Option* Value(const std::string& usage, const std::string& help,
                     const std::function<void(const std::string&)>& store) {
    const size_t space = usage.find(' ');
    return command_->add_option_function<std::string>(usage.substr(0, space), store, help)
        ->option_text(usage.substr(space + 1))
        ->type_name("value")
        ->take_last();
  }
  void Argument(const std::string& name, std::string& field, const std::string& help) {
    command_->add_option(name, field, help)->required()->option_text(" ");
  }

 private:
  CLI::App* command_;
};

void AddGraph(Flags& flags, Options& options) {
  flags.Argument("GRAPH", options.file, "A .pbtxt or .pb file, placed or not");
}

void AddData(Flags& flags, Options& options, const std::string& help) {
  flags.Group("Data");
  flags.List("--data SRC", options.data, help + "; repeatable");
  flags.Footer(kSources);
}

void AddBatch(Flags& flags, Options& options) {
  CLI::Option* batch = flags.Number<int64_t>(
      "--batch N", options.batch, 1, "Rows per step, over all towers [the graph's, or 128]");
  flags.Number<int64_t>("--batch-per-tower N", options.batch_per_tower, 1, "The same, per tower")
      ->excludes(batch);
}

void AddRecipe(Flags& flags, Options& options) {
  AddBatch(flags, options);
  flags.Number("--lr X", options.session.rate, 0.0, "The base learning rate [the graph's]");
  flags.Switch("--no-shuffle", options.no_shuffle, "Take the rows in the order given");
}

void AddStart(Flags& flags, Options& options) {
  flags.Number<uint64_t>("--seed N", options.session.seed, 0,
                         "For initial weights, shuffling and dropout [0]");
  flags.Text("--weights FILE", options.weights, "Start from these variables (.safetensors)");
}

void AddLayout(Flags& flags, Options& options) {
  SessionOptions& session = options.session;
  flags.Group("Layout");
  flags.Number("--towers N", session.towers, 1, "Replicas of the model [one per device or split]");
  flags.Text("--devices LIST", session.devices,
             "Such as cpu:0-3 or gpu:0,2 [every GPU, or the CPU]");
  flags.Number("--threads N", session.threads, 1, "Compute threads [one per core]");
  flags.Number("--devices-per-split K", session.devices_per_split, 1,
               "Devices that one tower is split over [1]");
  flags.Number("--micro-batches M", session.micro_batches, 1,
               "Pieces that a batch is pipelined in [1]");
}

VariableHome ParseVariableHome(const std::string& text) {
  if (text == "mirrored") return VariableHome::kMirrored;
  if (text == "spread") return VariableHome::kSpread;
  if (text == "ps") return VariableHome::kPs;
  Fail("--variables: expected mirrored, spread or ps, got '{}'", text);
}

void AddPlacer(Flags& flags, Options& options) {
  PlacerOptions& placer = options.session.placer;
  flags.Group("Placement (the results stay the same)");
  flags.Value("--routing HOW",
              "How sums travel: sliced, hierarchical, one-device,\nor nccl, which changes the bits "
              "[sliced]",
              [&](const std::string& text) { placer.routing = ParseRouting(text); });
  CLI::Option* bucket_bytes = flags.Number<int64_t>("--bucket-bytes N", placer.bucket_bytes, 1,
                                                    "Sum gradients in buckets of N bytes [4 MiB]");
  flags.Number("--packs N", placer.packs, 1, "Or in N buckets per stage")->excludes(bucket_bytes);
  flags.Value("--variables WHERE", "mirrored, spread or ps [mirrored]",
              [&](const std::string& text) { placer.variables = ParseVariableHome(text); });
  flags.Switch("--shard-optimizer", placer.shard_optimizer,
               "Keep a part of the optimizer's state per device");
  flags.Switch("--recompute", placer.recompute, "Compute activations again, to save memory");
}

GpuLinks ParseGpuLinks(const std::string& text) {
  if (text == "auto") return GpuLinks::kAuto;
  if (text == "nccl") return GpuLinks::kNccl;
  if (text == "peer") return GpuLinks::kPeer;
  if (text == "host") return GpuLinks::kHost;
  Fail("--gpu-links: expected 'auto', 'nccl', 'peer' or 'host', got '{}'", text);
}

void AddEngine(Flags& flags, Options& options) {
  flags.Group("Engine");
  flags
      .List("--disable-pass NAME", options.session.disabled_passes,
            "Switch off an optimisation; repeatable. One of:\n" + Join(PassNames(), "\n"))
      ->delimiter(',');
  GpuOptions& gpu = options.session.gpu;
  flags.Group("GPUs");
  flags.Switch("--tf32", gpu.tf32, "Multiply in TensorFloat-32");
  flags.Value("--gpu-links HOW", "Between GPUs: auto, nccl, peer or host [auto]",
              [&](const std::string& text) { gpu.links = ParseGpuLinks(text); });
  flags.Number("--gpu-streams N", gpu.streams, 1, "Kernels side by side on each device [4]");
  flags.Number("--gpu-timeout SECONDS", gpu.timeout_seconds, 0.001,
               "The longest that a step may take [300]");
  flags.SwitchOff("--no-gpu-capture", gpu.capture,
                  "Launch kernels one by one, not as a CUDA graph");
}

void AddJson(Flags& flags, Options& options) {
  flags.Group("Output");
  flags.Switch("--json", options.json, "Write JSON lines to standard output");
}

void DeclareTrain(Flags& flags, Options& options) {
  AddGraph(flags, options);
  AddData(flags, options, "What to train on");
  flags.List("--eval-data SRC", options.eval_data,
             "What to evaluate on [the test set of a FOLDER]");
  flags.Group("Training");
  flags.Number<int64_t>("--epochs N", options.epochs, 0, "Stop after N epochs [the graph's, or 1]");
  flags.Number<int64_t>("--steps N", options.steps, 0, "Stop after N steps");
  AddRecipe(flags, options);
  AddStart(flags, options);
  AddLayout(flags, options);
  AddJson(flags, options);
  flags.Number<int64_t>("--log-every STEPS", options.log_every, 1,
                        "Steps between lines [1 with --json]");
  flags.Text("--save FILE", options.save, "Write the trained variables (.safetensors)");
  AddPlacer(flags, options);
  AddEngine(flags, options);
}

void DeclareEval(Flags& flags, Options& options) {
  AddGraph(flags, options);
  AddData(flags, options, "What to evaluate on");
  flags.List("--eval-data SRC", options.eval_data, "The same, but a FOLDER gives its test set");
  AddBatch(flags, options);
  flags.Group("Model");
  AddStart(flags, options);
  AddLayout(flags, options);
  AddJson(flags, options);
  AddEngine(flags, options);
}

void DeclareRun(Flags& flags, Options& options) {
  AddGraph(flags, options);
  flags
      .List("--feed NAME=FILE...", options.feeds,
            "An IDX or .npy file for an input; or, without\nNAME=, a .safetensors file for several")
      ->allow_extra_args();
  flags.List("--fetch NAME...", options.fetches, "Outputs or nodes to compute [all outputs]")
      ->allow_extra_args();
  flags.Text("--out FILE", options.out, "A .safetensors file, or .npy for one array [print]");
  flags.Group("Model");
  AddStart(flags, options);
  AddLayout(flags, options);
  AddEngine(flags, options);
}

void DeclarePlace(Flags& flags, Options& options) {
  AddGraph(flags, options);
  flags.Text("--out FILE", options.out, "The placed graph (.pbtxt, .pb) or a picture (.dot, .svg)");
  AddBatch(flags, options);
  AddLayout(flags, options);
  flags.Value("--cluster FILE", "Place for this cluster, not for --devices",
              [&](const std::string& path) { options.session.placer.cluster = LoadCluster(path); });
  AddPlacer(flags, options);
  AddEngine(flags, options);
}

void DeclareBench(Flags& flags, Options& options) {
  AddGraph(flags, options);
  AddData(flags, options, "What to train on [random values]");
  flags.Group("Training");
  flags.Number("--seconds X", options.seconds, 0.0, "How long to measure [4]");
  AddRecipe(flags, options);
  AddStart(flags, options);
  AddLayout(flags, options);
  AddJson(flags, options);
  AddPlacer(flags, options);
  AddEngine(flags, options);
}

void DeclareInspect(Flags& flags, Options& options) {
  flags.Argument("FILE", options.file, "A graph, a .safetensors, .npy or IDX file, or a folder");
}

void DeclareConvert(Flags& flags, Options& options) {
  flags.Argument("IN", options.file, "A .pbtxt or .pb file");
  flags.Argument("OUT", options.out, "The file to write; its ending picks the form");
}

struct Command {
  const char* name;
  const char* summary;
  void (*declare)(Flags&, Options&);
  void (*run)(const Options&);
};

constexpr Command kCommands[] = {
    {"train", "Train a graph, and evaluate it after each epoch", DeclareTrain, TrainCommand},
    {"eval", "Compute a graph's metrics over each row once", DeclareEval, EvalCommand},
    {"run", "Run a graph once, and save or print its outputs", DeclareRun, RunCommand},
    {"place", "Show what would run where; needs none of the devices", DeclarePlace, PlaceCommand},
    {"inspect", "Summarise a graph, weights or data file", DeclareInspect, InspectCommand},
    {"convert", "Convert a graph between text and binary", DeclareConvert, ConvertCommand},
    {"bench", "Time whole training steps, input included", DeclareBench, BenchCommand},
    {"devices", "List the devices that a run would use", AddLayout, DevicesCommand},
};

// Names the first word that nothing took, with the nearest flag or command.
void RefuseLeftovers(const CLI::App& app) {
  const std::vector<std::string> words = app.remaining();
  if (words.empty()) return;
  const std::string word =
      words[0].substr(0, words[0].starts_with("--") ? words[0].find('=') : 200);
  const bool is_flag = word.starts_with('-');
  const bool is_top = app.get_parent() == nullptr;
  std::vector<std::string> known;
  if (is_flag) {
    for (const CLI::Option* option : app.get_options()) known.push_back(option->get_name());
  } else if (is_top) {
    for (const Command& command : kCommands) known.emplace_back(command.name);
  }
  const std::string nearest = Suggestion(word, known);
  const std::string help =
      fmt::format("; see 'graphrun {}--help'", is_top ? "" : app.get_name() + " ");
  const char* kind = is_flag ? "unknown flag" : is_top ? "unknown command" : "unexpected argument";
  Fail("{} '{}'{}", kind, word, nearest.empty() ? help : nearest);
}

}  // namespace

Options ParseOptions(int argc, const char* const* argv) {
  Options options;
  CLI::App app("Trains and runs op graphs on any number of devices.\n", "graphrun");
  app.set_version_flag("--version", "graphrun " GRAPHRUN_VERSION, "Print the version and exit");
  app.allow_extras()->require_subcommand(0, 1)->group("Commands");
  app.get_formatter()->column_width(26);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->label("Positionals", "Arguments");
  for (const Command& command : kCommands) {
    CLI::App* parser = app.add_subcommand(command.name, command.summary);
    parser->callback([&] { options.command = command.run; });
    Flags flags(parser);
    command.declare(flags, options);
  }
  app.footer(kOverview);

  const auto refuse_leftovers = [&] {
    RefuseLeftovers(app);
    for (const CLI::App* command : app.get_subcommands()) RefuseLeftovers(*command);
  };
  try {
    std::vector<const char*> words(argv, argv + argc);
    // "graphrun help train" means "graphrun train --help".
    if (argc > 1 && std::string_view(argv[1]) == "help") {
      words.erase(words.begin() + 1);
      words.push_back("--help");
    }
    app.parse(argc, words.data());
  } catch (const CLI::Success& request) {
    app.exit(request);
    return {};
  } catch (const CLI::ParseError& error) {
    refuse_leftovers();
    const std::vector<CLI::App*> commands = app.get_subcommands();
    Fail("{}; see 'graphrun {}--help'", error.what(),
         commands.empty() ? "" : commands[0]->get_name() + " ");
  }
  refuse_leftovers();
  if (options.command == nullptr) Fail("expected a command\n\n{}", app.help());
  return options;
}

}  // namespace gr::cli
