// The commands that show a layout without running on it.
#include <algorithm>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/cli/commands.h"
#include "graphrun/cli/output.h"
#include "graphrun/cli/overwrite.h"
#include "graphrun/cli/setup.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/placer/report.h"
#include "graphrun/runtime/comm/job.h"
#include "graphrun/runtime/cuda/fallback.h"
#include "graphrun/runtime/planned_memory.h"
#include "graphrun/train/inspect/inspect.h"

namespace gr::cli {
namespace {

// Placing asks a job only for its size.
class PlannedJob final : public Communicator {
 public:
  explicit PlannedJob(int size) : size_(size) {}
  int rank() const override { return 0; }
  int size() const override { return size_; }
  void Abort(const std::string& /*cause*/) noexcept override {}

 private:
  void Transfer(std::span<const Send> /*sends*/, std::span<const Receive> /*receives*/) override {
    Fail<Error>("the job is only planned");
  }

  const int size_;
};

void PrintFallbacks(const GraphDef& placed) {
  if (std::ranges::none_of(placed.placement->devices, &PlacedDevice::is_gpu)) return;
  std::vector<std::string> ops;
  for (const auto& [op, nodes] : CpuFallbacks(placed)) {
    ops.push_back(fmt::format("{} ({} node{})", op, nodes, nodes == 1 ? "" : "s"));
  }
  PrintLine("");
  Print("falls back to the CPU: {}", ops.empty() ? "nothing" : Join(ops));
}

// Beyond these, the devices' table would be long and slow to make, and its rows all alike.
bool IsLargeJob(const GraphDef& graph, const Placement& placement) {
  constexpr int kMostSplits = 16;
  constexpr double kMostNodes = 50'000;
  return !graph.placement &&
         std::ssize(placement.devices) / placement.devices_per_split > kMostSplits &&
         static_cast<double>(graph.nodes.size()) * placement.towers * placement.micro_batches >
             kMostNodes;
}

void PrintForecast(const Forecast& forecast, const Hardware& hardware) {
  Print("predicted peak memory: {} of {} GiB", HumanBytes(forecast.peak_bytes),
        hardware.memory_gib);
  Print("predicted step: {:.3g} s at {} TFLOP/s, with links of {} GB/s and a network of {} GB/s",
        forecast.seconds, hardware.teraflops, hardware.link_speed, hardware.network_speed);
  if (forecast.peak_bytes > hardware.memory_gib * (1 << 30))
    Print("that does not fit; --fit proposes a layout that does");
}

void ProposeLayout(const Graph& graph, const Options& options) {
  if (options.batch_per_tower != 0 || !options.out.empty()) {
    Fail("--fit chooses the towers for a global --batch, and writes no file");
  }
  const Hardware hardware = options.hardware.value_or(Hardware());
  const auto [chosen, forecast] =
      FitLayout(graph, options.session, GlobalBatch(options, graph.def()), hardware);
  std::string flags = fmt::format("--towers {}", chosen.towers);
  for (const auto& [flag, count] : {std::pair("--devices-per-split", chosen.devices_per_split),
                                    {"--tensor-parallel", chosen.tensor_parallel},
                                    {"--micro-batches", chosen.micro_batches}}) {
    if (count > 1) flags += fmt::format(" {} {}", flag, count);
  }
  if (chosen.placer.shard_optimizer) flags += " --shard-optimizer";
  if (chosen.placer.shard_weights) flags += " --shard-weights";
  if (chosen.placer.recompute) flags += " --recompute";
  Print("the fastest layout that fits: {}", flags);
  PrintForecast(forecast, hardware);
}

void AddHardware(Flags& flags, Options& options) {
  flags.Group("Predictions, for each device");
  for (const auto& [usage, help, field] :
       {std::tuple("--memory GIB", "Its memory [80]", &Hardware::memory_gib),
        {"--teraflops X", "Its FLOP rate [50]", &Hardware::teraflops},
        {"--link-speed GB/S", "To the worker's other devices [450]", &Hardware::link_speed},
        {"--network-speed GB/S", "To other workers [50]", &Hardware::network_speed}}) {
    const std::string_view words = usage;
    flags.Value(usage, help,
                [&options, own = field,
                 flag = std::string(words.substr(0, words.find(' ')))](const std::string& text) {
                  Hardware hardware = options.hardware.value_or(Hardware());
                  hardware.*own = ParseNumber(flag, text, 0.0);
                  options.hardware = hardware;
                });
  }
  flags.Switch("--fit", options.fit, "Propose the fastest layout that fits");
}

}  // namespace

void DeclarePlace(Flags& flags, Options& options) {
  AddGraph(flags, options);
  flags.Text("--out FILE", options.out, "The placed graph (.pbtxt, .pb) or a picture (.dot, .svg)");
  AddBatch(flags, options);
  AddTraining(flags, options);
  AddLayout(flags, options);
  flags.Value("--workers N", "Place for N workers, each with --devices [1]",
              [&](const std::string& text) {
                const int workers = ParseNumber("--workers", text, 1);
                if (workers > JobOptions::kMostProcesses) {
                  Fail("--workers: {} is out of range", workers);
                }
                options.session.communicator = std::make_shared<PlannedJob>(workers);
              });
  flags.Value("--cluster FILE", "Place for this cluster, not for --devices",
              [&](const std::string& path) {
                options.session.placer.cluster = LoadCluster(path);
                options.place_cluster = path;
              });
  AddPlacer(flags, options);
  AddEngine(flags, options);
  AddHardware(flags, options);
}

void PlaceCommand(const Options& options) {
  RefuseToOverwrite(options);
  CheckOutput(options.out, {".pbtxt", ".pb", ".dot", ".svg"});
  // With a loss, it is the training step that is of interest.
  const LoadedModel model =
      options.model.loss.empty() ? LoadModel(options) : LoadTrainable(options);
  if (options.fit) return ProposeLayout(model.graph, options);
  const Placement placement = PlacementFor(model.graph, options.session);
  const int64_t batch =
      GlobalBatch(options, {.defaults = model.graph.def().defaults, .placement = placement});
  const Hardware hardware = options.hardware.value_or(Hardware());
  if (options.out.empty() && IsLargeJob(model.graph.def(), placement)) {
    PrintLines(DescribePlacement(placement, batch));
    return PrintForecast(Predict(model.graph, options.session, batch, hardware), hardware);
  }
  const GraphDef placed = PlaceFor(model.graph, options.session);
  const std::vector<size_t> planned = PlannedMemory(placed, batch);
  PrintLines(PlacementReport(placed, batch, planned));
  PrintFallbacks(placed);
  if (options.hardware) {
    PrintLine("");
    PrintForecast({std::ranges::max(ByMemory(*placed.placement, planned)),
                   Predict(model.graph, options.session, batch, hardware).seconds},
                  hardware);
  }
  if (options.out.empty()) return;

  const std::string extension = Extension(options.out);
  if (extension == ".dot") {
    ReplaceFile(options.out, {ToDot(placed)});
  } else if (extension == ".svg") {
    ReplaceFile(options.out, {ToSvg(placed)});
  } else {
    Save(placed, options.out);
  }
  Note("saved {}", options.out);
}

void DeclareDevices(Flags& flags, Options& options) { AddLayout(flags, options); }

void DevicesCommand(const Options& options) {
  // A session settles the defaults, and refuses devices that are not there.
  const Session session(Graph(), options.session);
  const DeviceList used = ParseDeviceList(session.options().devices);
  const GpuSurvey& survey = FindGpus();
  TextTable rows;
  for (const int id : used.ids) {
    rows.push_back({fmt::format("{}:{}", used.gpu ? "gpu" : "cpu", id)});
    for (const GpuInfo& gpu : survey.gpus) {
      if (!used.gpu || gpu.id != id) continue;
      rows.back().insert(rows.back().end(), {gpu.name, HumanBytes(gpu.memory_bytes)});
    }
  }
  Print("{}", DescribeLayout(session));
  PrintTable(rows);
  if (survey.gpus.empty()) Print("no GPU: {}", survey.why_none);
}

}  // namespace gr::cli
