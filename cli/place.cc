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
}

void PlaceCommand(const Options& options) {
  RefuseToOverwrite(options);
  CheckOutput(options.out, {".pbtxt", ".pb", ".dot", ".svg"});
  // With a loss, it is the training step that is of interest.
  const LoadedModel model =
      options.model.loss.empty() ? LoadModel(options) : LoadTrainable(options);
  const GraphDef placed = PlaceFor(model.graph, options.session);
  const int64_t batch = GlobalBatch(options, placed);
  PrintLines(PlacementReport(placed, batch, PlannedMemory(placed, batch)));
  PrintFallbacks(placed);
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
