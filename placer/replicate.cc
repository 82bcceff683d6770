#include "graphrun/placer/replicate.h"

#include <algorithm>
#include <map>

#include "graphrun/base/messages.h"
#include "graphrun/placer/copies.h"
#include "graphrun/placer/partition.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/placer/schedule.h"
#include "graphrun/placer/shard.h"
#include "graphrun/placer/size.h"
#include "graphrun/placer/weight_shards.h"

namespace gr {
namespace {

// Turns the node into one of another op, whose types are still to be inferred.
void Become(Node& node, std::string_view op, Attrs attrs = {}) {
  node.op = &FindOp(op);
  node.attrs = std::move(attrs);
  node.types.clear();
}

class Replicator {
 public:
  Replicator(const GraphDef& tower, const std::vector<Traits>& traits, const Topology& topology,
             const DeviceAssignment& assignment, const PlacerOptions& options, GraphDef& placed)
      : tower_(tower),
        topology_(topology),
        assignment_(assignment),
        options_(options),
        traits_(traits),
        placed_(placed),
        copies_(tower, traits_, topology, assignment, placed_),
        shards_(tower, traits, copies_, placed, options.shard_weights) {}

  void Run(const std::set<std::string>& sharded) {
    for (int n = 0; n < std::ssize(tower_.nodes); ++n) {
      if (traits_[n].portable && tower_.nodes[n].is_input()) FirstCopy({n}, first_device());
    }
    for (const Step& step : Schedule(tower_, traits_, topology_.placement(), options_)) {
      if (step.kind == Step::Kind::kRun) AddNode(step.node, step.micro_batch);
      if (step.kind == Step::Kind::kAccumulate) Accumulate(step.node, step.micro_batch);
      if (step.kind == Step::Kind::kReduce) Reduce(step.bucket);
    }
    AddResults();
    for (int n = 0; n < std::ssize(tower_.nodes); ++n) {
      if (!sharded.contains(tower_.nodes[n].name) || shards_.InShards(n)) continue;
      ShardUpdate(placed_, copies_.writer(), copies_.All(n), copies_.RunsOf(n));
    }
    shards_.Prefetch();
  }

 private:
  // One tower's inputs to a collective, and what those wait for.
  struct Contribution {
    std::vector<ValueId> values;
    std::vector<int> after;
  };

  int first_device() const { return topology_.splits()[0].first_device; }

  ValueId Add(Node node) { return copies_.writer().Add(std::move(node)); }

  void AddNode(int n, int micro_batch) {
    const Node& node = tower_.nodes[n];
    const OpDef::Collective collective = node.op->collective;
    if (collective == OpDef::Collective::kAllReduce) {
      AddCollective(n, micro_batch, "CollectiveReduce", ReduceAttrs(node));
    } else if (collective == OpDef::Collective::kReduceScatter) {
      AddCollective(n, micro_batch, "CollectiveScatter");
    } else if (collective == OpDef::Collective::kAllGather) {
      AddCollective(n, micro_batch, "CollectiveGather", node.attrs);
    } else if (collective == OpDef::Collective::kBarrier) {
      AddCollective(n, micro_batch, "CollectiveBarrier");
    } else if (CrossesTowers(node) && node.op->belongs_in != OpDef::BelongsIn::kUnplacedGraphs) {
      Fail("{} crosses towers in a way that the placer does not know", Describe(node));
    } else if (node.per_tower) {
      for (int tower = topology_.first_tower(); tower < topology_.end_tower(); ++tower) {
        const Site site = copies_.SiteOf(tower, micro_batch);
        copies_.Record(n, site, AddCopy(n, site, {assignment_.Device(n, site.split)}));
      }
    } else {
      for (const MemoryRun& run : copies_.RunsOf(n)) {
        copies_.Record(n, run, micro_batch, AddCopy(n, {run.first_split, -1, micro_batch}, run));
      }
      if (shards_.TestsShards(n)) shards_.JoinTests(n);
    }
  }

  int RootOf(const Node& node) const {
    const int64_t root = node.attrs.GetInt("root");
    if (root >= topology_.towers()) {
      Fail("{}: there is no tower {} among the {}", Describe(node), root, topology_.towers());
    }
    return static_cast<int>(root);
  }

  ValueId AddCopy(int n, Site site, const MemoryRun& run) {
    const Node& node = tower_.nodes[n];
    Node copy = copies_.Draft(n, site, run.device);
    if (!node.per_tower) site.split = assignment_.Supplier(n, site.split);
    copy.after = copies_.After(n, site, run, traits_[n].per_micro_batch);

    if (node.Is("KeepOnTower")) Become(copy, site.tower == RootOf(node) ? "Identity" : "ZerosLike");
    if (node.Is("BroadcastFromTower")) {
      Become(copy, "Identity");
      site = copies_.SiteOf(RootOf(node), site.micro_batch);
    }
    if (node.Is("FirstCopy")) {
      Become(copy, "Identity");
      site = copies_.SiteOf(0, 0);
    }
    copy.inputs.reserve(node.inputs.size());
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      copy.inputs.push_back(IsShapeOnly(copy, i) && !shards_.InShards(node.inputs[i].node)
                                ? copies_.Find(node.inputs[i], site, run.device)
                                : shards_.Input(n, i, site, run));
    }
    if (shards_.InShards(n)) shards_.Narrow(copy, run);
    if (node.Is("OwnRows")) {
      Become(copy, "ConcatGrad", {{"axis", int64_t{0}}, {"index", int64_t{site.tower}}});
      copy.inputs.pop_back();
      for (int tower = 0; tower < topology_.towers(); ++tower) {
        const Site other = copies_.SiteOf(tower, site.micro_batch);
        copy.inputs.push_back(copies_.Find(node.inputs[1], other, run.device));
      }
    }
    return Add(std::move(copy));
  }

  Attrs ReduceAttrs(const Node& node) const {
    Attrs attrs = node.attrs;
    attrs.Set("routing", ToString(options_.routing));
    return attrs;
  }

  Contribution ContributionOf(int n, int tower, int micro_batch, bool per_micro_batch) {
    const Site site = copies_.SiteOf(tower, micro_batch);
    const int device = assignment_.Device(n, site.split);
    Contribution own{.after = copies_.After(n, site, {device}, per_micro_batch)};
    for (const ValueId input : tower_.nodes[n].inputs) {
      own.values.push_back(shards_.Whole(input, site, device, n));
    }
    return own;
  }

  // Adds a member on each run's device, in place of the node `n`. `towers` has the placed ones.
  std::vector<ValueId> AddMembers(int n, int micro_batch, const std::vector<MemoryRun>& runs,
                                  const std::vector<Contribution>& towers, std::string_view op,
                                  Attrs attrs) {
    std::vector<int> devices(runs.size());
    std::ranges::transform(runs, devices.begin(), &MemoryRun::device);
    const Attrs keys = copies_.writer().NewCollective(devices);
    for (const auto& [name, value] : keys.entries()) attrs.Set(name, value);
    const std::string label = tower_.nodes[n].op->spans_batch
                                  ? fmt::format("all_reduce_{}", keys.GetInt("instance"))
                                  : "";
    std::vector<ValueId> members;
    for (const MemoryRun& run : runs) {
      Node member = copies_.Draft(n, {run.first_split, -1, micro_batch}, run.device, label);
      Become(member, op, attrs);
      member.attrs.Set("first_tower", int64_t{run.first_tower});
      member.attrs.Set("towers", int64_t{run.end_tower - run.first_tower});
      for (int tower = run.first_tower; tower < run.end_tower; ++tower) {
        const auto& [values, after] = towers[tower - topology_.first_tower()];
        member.inputs.insert(member.inputs.end(), values.begin(), values.end());
        member.after.insert(member.after.end(), after.begin(), after.end());
      }
      members.push_back(Add(std::move(member)));
    }
    return members;
  }

  void AddCollective(int n, int micro_batch, std::string_view op, Attrs attrs = {}) {
    std::vector<Contribution> towers;
    for (int tower = topology_.first_tower(); tower < topology_.end_tower(); ++tower) {
      towers.push_back(ContributionOf(n, tower, micro_batch, traits_[n].per_micro_batch));
    }
    const std::vector<MemoryRun> runs = copies_.RunsOf(n);
    const std::vector<ValueId> members =
        AddMembers(n, micro_batch, runs, towers, op, std::move(attrs));
    for (size_t r = 0; r < runs.size(); ++r) {
      if (!tower_.nodes[n].per_tower) {
        copies_.Record(n, runs[r], micro_batch, members[r]);
        continue;
      }
      for (int tower = runs[r].first_tower; tower < runs[r].end_tower; ++tower) {
        copies_.Record(n, copies_.SiteOf(tower, micro_batch),
                       {members[r].node, tower - runs[r].first_tower});
      }
    }
  }

  void Accumulate(int n, int micro_batch) {
    std::vector<Contribution>& totals = totals_[n];
    totals.resize(topology_.placed_towers());
    for (int tower = topology_.first_tower(); tower < topology_.end_tower(); ++tower) {
      const Contribution term = ContributionOf(n, tower, micro_batch, true);
      Contribution& total = totals[tower - topology_.first_tower()];
      total.after.insert(total.after.end(), term.after.begin(), term.after.end());
      if (micro_batch == 0) {
        total.values = term.values;
        continue;
      }
      const Site site = copies_.SiteOf(tower, micro_batch);
      Node add = copies_.Draft(n, site, assignment_.Device(n, site.split));
      Become(add, "Add");
      add.inputs = {total.values[0], term.values[0]};
      total.values = {Add(std::move(add))};
    }
  }

  void Scatter(int n) {
    std::vector<ValueId> terms;
    std::vector<std::vector<int>> after;
    for (const Contribution& total : totals_[n]) {
      terms.push_back(total.values[0]);
      after.push_back(total.after);
    }
    totals_.erase(n);
    shards_.Scatter(n, terms, after);
  }

  void Reduce(std::vector<int> bucket) {
    for (const int n : bucket) {
      if (shards_.InShards(n)) Scatter(n);
    }
    std::erase_if(bucket, [&](int n) { return shards_.InShards(n); });
    if (bucket.empty()) return;
    std::vector<Contribution> towers(topology_.placed_towers());
    for (const int n : bucket) {
      for (size_t tower = 0; tower < towers.size(); ++tower) {
        const auto& [values, after] = totals_[n][tower];
        towers[tower].values.push_back(values[0]);
        towers[tower].after.insert(towers[tower].after.end(), after.begin(), after.end());
      }
      totals_.erase(n);
    }
    // The members go by the name of the largest sum.
    const auto elements = [&](int n) { return tower_.nodes[n].types[0].shape.elements(); };
    const int largest = *std::ranges::max_element(bucket, {}, elements);
    const std::vector<MemoryRun> runs = copies_.RunsOf(largest);
    std::vector<std::string> reasons;
    reasons.reserve(bucket.size());
    for (const int n : bucket) reasons.push_back(tower_.nodes[n].attrs.GetString("reason"));
    std::erase(reasons, "");
    Attrs attrs = ReduceAttrs(tower_.nodes[largest]);
    attrs.Set("reason", gr::Join(reasons, "\n"));
    const std::vector<ValueId> members =
        AddMembers(largest, 0, runs, towers, "CollectiveReduce", std::move(attrs));
    for (size_t r = 0; r < runs.size(); ++r) {
      for (int i = 0; i < std::ssize(bucket); ++i) {
        copies_.Record(bucket[i], runs[r], 0, {members[r].node, i});
      }
    }
  }

  ValueId FirstCopy(ValueId value, int device) {
    return copies_.Find(value, copies_.SiteOf(topology_.first_tower(), 0), device);
  }

  // The copies of an output, in the order of the global batch, as one value.
  ValueId Join(const OutputDef& output) {
    const int n = output.value.node;
    const int device = assignment_.Device(n, 0);
    const bool per_tower = tower_.nodes[n].per_tower;
    const int micro_batches = traits_[n].per_micro_batch ? topology_.micro_batches() : 1;
    if (shards_.InShards(n)) return shards_.Whole(output.value, {}, device, n);
    if (!per_tower && micro_batches == 1) return FirstCopy(output.value, device);

    const int joined = JoinedAxis(tower_.type(output.value).shape);
    const bool has_rows = joined >= 0;
    const int64_t axis = std::max(joined, 0);
    const Node where{.role = tower_.nodes[n].role, .device = device};
    Node join = NodeBeside(where, tower_.nodes[n].name + "/joined", "Concat", {{"axis", axis}});
    for (int m = 0; m < micro_batches; ++m) {
      for (int i = 0; i < (per_tower ? topology_.placed_towers() : 1); ++i) {
        const Site site = copies_.SiteOf(topology_.first_tower() + i, m);
        ValueId part = copies_.Fetch(output.value, site, device, n);
        if (!has_rows) {
          const Node& producer = placed_.producer(part);
          Node row =
              NodeBeside(producer, producer.name + "/row", "ExpandDims", {{"axes", Ints{0}}});
          row.inputs = {part};
          part = Add(std::move(row));
        }
        join.inputs.push_back(part);
      }
    }
    return join.inputs.size() == 1 ? join.inputs[0] : Add(std::move(join));
  }

  void AddResults() {
    for (MetricDef metric : tower_.metrics) {
      metric.sum = FirstCopy(metric.sum, first_device());
      if (metric.weight) metric.weight = FirstCopy(*metric.weight, first_device());
      placed_.metrics.push_back(std::move(metric));
    }
    for (const OutputDef& output : tower_.outputs) {
      placed_.outputs.push_back({output.name, Join(output)});
    }
    for (const int n : tower_.updates) {
      const std::vector<int> all =
          traits_[n].portable ? std::vector{FirstCopy({n}, first_device()).node} : copies_.All(n);
      placed_.updates.insert(placed_.updates.end(), all.begin(), all.end());
    }
  }

  const GraphDef& tower_;
  const Topology& topology_;
  const DeviceAssignment& assignment_;
  const PlacerOptions& options_;
  const std::vector<Traits>& traits_;
  GraphDef& placed_;
  Copies copies_;
  WeightShards shards_;
  // Per SumOverBatch node: each tower's sum over the micro-batches so far.
  std::map<int, std::vector<Contribution>> totals_;
};

}  // namespace

GraphDef Replicate(const GraphDef& tower, Topology topology, const PlacerOptions& options,
                   const std::set<std::string>& sharded) {
  const DeviceAssignment assignment(tower, topology, options.variables);
  const std::vector<Traits> traits = TraitsOf(tower);
  GraphDef placed{.defaults = tower.defaults, .placement = topology.placement()};
  const GraphSize size = ReplicatedSize(tower, traits, topology);
  ExpectMemoryToGrow(placed, size);
  // With some to spare for Send and Recv nodes.
  placed.nodes.reserve(static_cast<size_t>(size.nodes * 1.25));
  Replicator(tower, traits, topology, assignment, options, placed).Run(sharded);
  return placed;
}

}  // namespace gr
