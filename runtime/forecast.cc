#include "graphrun/runtime/forecast.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>

#include "graphrun/base/limits.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/placer/cost.h"
#include "graphrun/placer/topology.h"
#include "graphrun/runtime/planned_memory.h"
#include "graphrun/runtime/session_options.h"

namespace gr {
namespace {

constexpr double kGib = 1 << 30;
constexpr int kMostShards = 8;
constexpr int kMostStages = 16;
constexpr int kMostMicroBatches = 64;
constexpr double kShareOfExcess = 0.8;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Of a cluster, only the workers' devices count.
Layout PlainLayout(const GraphDef& tower, const SessionOptions& options) {
  if (tower.placement) Fail("the graph is already placed; predict from the unplaced one");
  Layout layout = LayoutOf(WithDefaults(tower, options));
  if (layout.options.cluster) {
    const Cluster cluster(*std::exchange(layout.options.cluster, std::nullopt));
    layout.workers = static_cast<int>(cluster.available_devices().size());
    layout.devices.ids.resize(cluster.num_devices_per_replica());
  }
  return layout;
}

// How a layout's devices are grouped.
struct Mesh {
  explicit Mesh(const Layout& layout)
      : placement(Topology(layout).placement()),
        each(static_cast<int>(layout.devices.ids.size())),
        split(placement.devices_per_split),
        replica(layout.devices.gpu || layout.options.separate_cpu_memories ? split
                                                                           : std::max(split, each)),
        replicas(std::min(each * layout.workers / replica, placement.towers)) {}

  Placement placement;
  // The devices of a worker, of a split, and of all that share one copy of the weights.
  int each;
  int split;
  int replica;
  int replicas;
};

// Plans one replica, since the others are alike.
double PeakBytes(const GraphDef& tower, const Layout& layout, int64_t batch) {
  const Mesh mesh(layout);
  Layout small = layout;
  // As if each replica were one worker, so that one plan has all its devices.
  small.devices.ids.resize(mesh.replica);
  small.workers = mesh.replicas;
  small.towers = static_cast<int>(mesh.replicas * DivideUp(mesh.placement.towers, mesh.replicas));
  small.for_worker = 0;
  if (Mesh(small).split != mesh.split) small = layout;
  // By then the pipeline is full.
  small.micro_batches = std::min(layout.micro_batches, layout.devices_per_split + 1);

  GraphDef placed = Place(tower, small);
  const int64_t rows = DivideUp(batch, int64_t{mesh.placement.towers} * layout.micro_batches) *
                       placed.placement->towers * small.micro_batches;
  std::vector<double> by_memory = ByMemory(*placed.placement, PlannedMemory(placed, rows));
  // Each micro-batch keeps its inputs, and what a worker's stages pass to each other.
  const bool keeps_transfers = mesh.placement.devices_per_stage == 1 && mesh.split <= mesh.each &&
                               !layout.options.shard_weights;
  const GraphDef sized = WithBatch(std::move(placed), rows);
  for (const Node& node : sized.nodes) {
    if (node.tower < 0 || node.micro_batch > 0 ||
        !(node.is_input() || (keeps_transfers && node.is_transfer())))
      continue;
    by_memory[sized.memory(node)] +=
        KnownBytes(node.types[0]) * (layout.micro_batches - small.micro_batches);
  }
  return std::ranges::max(by_memory);
}

// Works out times, and lower bounds of memory, from a few totals of the tower.
class Estimator {
 public:
  Estimator(const GraphDef& tower, const Layout& layout, int64_t batch, const Hardware& hardware)
      : tower_(tower), gpu_(layout.devices.gpu), batch_(batch), hardware_(hardware) {
    for (const double number :
         {hardware.memory_gib, hardware.teraflops, hardware.link_speed, hardware.network_speed}) {
      if (!(number > 0))
        Fail("a device's memory, FLOP rate and link speeds must be above 0, not {}", number);
    }
    if (batch < 1) Fail("a batch cannot have {} rows", batch);
    for (const int rows : {1, 2}) {
      const GraphDef sized = WithBatch(tower, rows);
      for (const Node& node : sized.nodes)
        flops_per_row_ += (rows == 2 ? 1 : -1) * KnownFlops(sized, node);
    }
    for (const Node& node : tower.nodes) {
      if (!node.is_variable()) continue;
      (OptionsOf(node).use == VariableUse::kInternal ? state_bytes_ : weight_bytes_) +=
          KnownBytes(node.types[0]);
    }
  }

  double Seconds(const Layout& layout) {
    const Mesh mesh(layout);
    const PlacerOptions& options = layout.options;
    const double stages = layout.devices_per_split;
    const double micro_batches = layout.micro_batches;
    const int shard_devices = mesh.placement.devices_per_stage;
    const double rows = RowsPerDevice(mesh, layout.workers);
    const auto speed = [&](bool within_worker) {
      return 1e9 * (within_worker ? hardware_.link_speed : hardware_.network_speed);
    };

    // To recompute is to do the forward pass, a third of the work, once more.
    double seconds = flops_per_row_ * rows * (options.recompute ? 4.0 / 3 : 1) / mesh.split /
                     (1e12 * hardware_.teraflops);
    if (shard_devices > 1) {
      seconds += ShardBytesPerRow() * rows * (shard_devices - 1) / stages /
                 speed(shard_devices <= mesh.each);
    }
    seconds *= (micro_batches + stages - 1) / micro_batches;
    // An all-reduce moves the weights' bytes twice. Sharded weights are gathered for each pass.
    const double trips = options.shard_weights     ? 1 + 2 * micro_batches
                         : options.shard_optimizer ? 3
                                                   : 2;
    return seconds + trips * weight_bytes_ / mesh.split * (1 - 1.0 / mesh.replicas) /
                         speed(layout.workers == 1);
  }

  double LeastBytes(const Layout& layout) {
    const Mesh mesh(layout);
    const PlacerOptions& options = layout.options;
    const auto share = [&](bool is_sharded) { return is_sharded ? 1.0 / mesh.replicas : 1; };
    const double variables =
        weight_bytes_ * (share(options.shard_weights) +
                         share(options.shard_weights && layout.micro_batches == 1)) +
        state_bytes_ * share(options.shard_weights || options.shard_optimizer);
    // The first stage has a micro-batch under way for each stage.
    const double in_flight = std::ceil(RowsPerDevice(mesh, layout.workers) / layout.micro_batches) *
                             std::min(layout.micro_batches, layout.devices_per_split);
    const double bytes = variables / mesh.split;
    return bytes > hardware_.memory_gib * kGib
               ? bytes
               : bytes + ActivationsPerRow(options.recompute) * in_flight / mesh.split;
  }

  bool CanBeCut() {
    try {
      return !cannot_be_cut_ && ShardBytesPerRow() >= 0;
    } catch (const InputError&) {
      cannot_be_cut_ = true;
      return false;
    }
  }

 private:
  double RowsPerDevice(const Mesh& mesh, int workers) const {
    const int towers = mesh.placement.towers;
    return static_cast<double>(DivideUp(batch_, towers) *
                               DivideUp(towers, mesh.each * workers / mesh.split));
  }

  // What passes between two shards.
  double ShardBytesPerRow() {
    if (shard_bytes_ < 0) {
      GraphDef step = tower_;
      step.outputs.clear();
      const GraphDef sized =
          WithBatch(Place(step, {.devices = {true, {0, 1}}, .tensor_parallel = 2}), 1);
      shard_bytes_ = 0;
      for (const Node& node : sized.nodes)
        shard_bytes_ += node.is_recv() ? KnownBytes(node.types[0]) : 0;
    }
    return shard_bytes_;
  }

  double ActivationsPerRow(bool recompute) {
    double& bytes = activations_[recompute ? 1 : 0];
    if (bytes < 0) {
      // So many that the gradients count for little.
      constexpr int64_t kRows = 64;
      const GraphDef placed =
          Place(tower_, {.devices = {gpu_}, .options = {.recompute = recompute}});
      bytes = std::max(static_cast<double>(PlannedMemory(placed, kRows)[0]) - 2 * weight_bytes_ -
                           state_bytes_,
                       0.0) /
              kRows;
    }
    return bytes;
  }

  const GraphDef& tower_;
  const bool gpu_;
  const int64_t batch_;
  const Hardware hardware_;
  double flops_per_row_ = 0;
  double weight_bytes_ = 0;
  double state_bytes_ = 0;
  // These are worked out when first needed.
  double shard_bytes_ = -1;
  bool cannot_be_cut_ = false;
  std::array<double, 2> activations_ = {-1, -1};
};

// Each with one micro-batch, the plainest first.
std::vector<Layout> Arrangements(Layout layout) {
  std::vector<Layout> all;
  const int each = static_cast<int>(layout.devices.ids.size());
  layout.towers = 0;
  layout.micro_batches = 1;
  for (int shards = 1; shards <= kMostShards; shards *= 2) {
    for (int stages = 1; stages <= kMostStages; stages *= 2) {
      if (!SplitFits(shards * stages, layout.workers, each)) continue;
      for (int choice = 0; choice < 6; ++choice) {
        layout.tensor_parallel = shards;
        layout.devices_per_split = stages;
        layout.options.shard_optimizer = choice % 3 == 1;
        layout.options.shard_weights = choice % 3 == 2;
        layout.options.recompute = choice >= 3;
        all.push_back(layout);
      }
    }
  }
  return all;
}

}  // namespace

Placement PlacementFor(const Graph& graph, const SessionOptions& options) {
  const GraphDef& def = graph.def();
  return def.placement ? *def.placement
                       : Topology(LayoutOf(WithDefaults(def, options))).placement();
}

Forecast Predict(const Graph& graph, const SessionOptions& options, int64_t batch,
                 const Hardware& hardware) {
  const Layout layout = PlainLayout(graph.def(), options);
  const double seconds = Estimator(graph.def(), layout, batch, hardware).Seconds(layout);
  return {PeakBytes(graph.def(), layout, batch), seconds};
}

Fitting FitLayout(const Graph& graph, const SessionOptions& options, int64_t batch,
                  const Hardware& hardware) {
  const GraphDef& tower = graph.def();
  const std::vector<Layout> arrangements = Arrangements(PlainLayout(tower, options));
  Estimator estimator(tower, arrangements[0], batch, hardware);
  struct Candidate {
    double seconds;
    Layout layout;
  };
  std::vector<Candidate> candidates;
  for (const Layout& arrangement : arrangements) {
    if (arrangement.tensor_parallel > 1 && !estimator.CanBeCut()) continue;
    const int towers = Mesh(arrangement).placement.towers;
    const auto most =
        std::min<int64_t>({DivideUp(batch, towers), kMostMicroBatches, kMaxBatchPieces / towers});
    for (Layout layout = arrangement; layout.micro_batches <= most; layout.micro_batches *= 2) {
      candidates.push_back({estimator.Seconds(layout), layout});
    }
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::seconds);

  const double capacity = hardware.memory_gib * kGib;
  // To plan a pipeline of a large model takes seconds. So once a layout has been planned, others
  // with its shards and recomputation are first taken to need most of what it did beyond its lower
  // bound.
  std::map<std::pair<int, bool>, double> excesses;
  const auto excess_of = [&](const Layout& layout) -> double& {
    return excesses[{layout.tensor_parallel, layout.options.recompute}];
  };
  std::string refusal;
  const auto peak_if_it_fits = [&](const Layout& layout) -> std::optional<double> {
    try {
      const double peak = PeakBytes(tower, layout, batch);
      excess_of(layout) = kShareOfExcess * (peak - estimator.LeastBytes(layout));
      if (peak <= capacity) return peak;
    } catch (const InputError& error) {
      refusal = std::string("; some were refused: ") + error.what();
    }
    return std::nullopt;
  };
  // Of those that were passed over, the likeliest to fit.
  std::optional<Candidate> likeliest;
  double least_guess = INFINITY;
  for (size_t i = 0; i < candidates.size() + likeliest.has_value(); ++i) {
    const auto& [seconds, layout] = i < candidates.size() ? candidates[i] : *likeliest;
    const double least = estimator.LeastBytes(layout);
    const double guess = least + excess_of(layout);
    if (i < candidates.size() && guess > capacity) {
      if (least <= capacity && guess < least_guess) {
        least_guess = guess;
        likeliest = candidates[i];
      }
      continue;
    }
    const std::optional<double> peak = peak_if_it_fits(layout);
    if (!peak) continue;
    SessionOptions chosen = options;
    chosen.towers = Mesh(layout).placement.towers;
    chosen.devices_per_split = layout.devices_per_split;
    chosen.micro_batches = layout.micro_batches;
    chosen.tensor_parallel = layout.tensor_parallel;
    chosen.placer = layout.options;
    chosen.placer.cluster = options.placer.cluster;
    if (chosen.placer.cluster)
      chosen.placer.cluster->worker.devices_per_split = layout.devices_per_split;
    return {std::move(chosen), {*peak, seconds}};
  }
  Fail(
      "no layout fits a batch of {} rows into devices of {}; use more devices, or a smaller "
      "batch{}",
      batch, HumanBytes(capacity), refusal);
}

}  // namespace gr
