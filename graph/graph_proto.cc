#include "graphrun/graph/graph_proto.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <unordered_map>

#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/dtypes.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/graph/passes.h"
#include "graphrun/graph/subgraph.h"
#include "graphrun/graph/tower_view.h"

namespace gr {
namespace {

static_assert(std::endian::native == std::endian::little, "graph files are little-endian");

// Up to this many elements are written as numbers that people can read.
constexpr int64_t kMostListed = 64;
// From this version on, a graph means what it does on the global batch.
constexpr int kFirstGlobalVersion = 3;

// The double with the fewest digits that still rounds to `value`: 0.1, not 0.10000000149.
double Shortest(float value) {
  const std::string text = fmt::format("{}", value);
  double shortest = value;
  std::from_chars(text.data(), text.data() + text.size(), shortest);
  return static_cast<float>(shortest) == value ? shortest : value;
}

// A list of numbers keeps no NaN's sign or payload.
bool HasUnusualNan(const Tensor& tensor) {
  return VisitArithmetic(tensor.dtype(), [&]<typename T>(T) {
    const T usual = std::numeric_limits<T>::quiet_NaN();
    return std::ranges::any_of(tensor.values<T>(), [&](const T& value) {
      // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison)
      return std::isnan(+value) && std::memcmp(&value, &usual, sizeof value) != 0;
    });
  });
}

void WriteTensor(const Tensor& tensor, proto::Tensor& message) {
  message.set_type(ToString(tensor.type()));
  if (tensor.elements() > kMostListed || IsHalf(tensor.dtype()) || HasUnusualNan(tensor)) {
    message.set_raw(tensor.raw(), tensor.bytes());
    return;
  }
  VisitArithmetic(tensor.dtype(), [&]<typename T>(T) {
    for (const T value : tensor.values<T>()) {
      if constexpr (std::is_same_v<T, float>) {
        message.add_floats(Shortest(value));
      } else if constexpr (std::is_same_v<T, double>) {
        message.add_floats(value);
      } else {
        message.add_ints(value);
      }
    }
  });
}

Tensor ReadTensor(const proto::Tensor& message) {
  const TensorType type = ParseTensorType(message.type());
  if (!type.shape.is_static()) Fail("a tensor needs known sizes, not {}", message.type());
  const std::string& raw = message.raw();
  if (!raw.empty() + !message.floats().empty() + !message.ints().empty() > 1) {
    Fail("a tensor holds only one of floats, ints and raw");
  }
  if (!raw.empty()) {
    if (raw.size() != type.bytes()) {
      Fail("{} needs {} bytes, but has {}", message.type(), type.bytes(), raw.size());
    }
    // Bools are read as bytes, so that values other than 0 and 1 are refused.
    const TensorType stored{type.dtype == kBool ? kUInt8 : type.dtype, type.shape};
    return Tensor::View(stored, raw.data()).Clone().ConvertedTo(type.dtype);
  }
  const int count = message.floats_size() + message.ints_size();
  if (count != type.shape.elements()) {
    Fail("{} needs {} values, but has {}", message.type(), type.shape.elements(), count);
  }
  if (count == 0) return Tensor(type);
  const Tensor listed = message.ints().empty() ? Tensor::View(message.floats().data(), type.shape)
                                               : Tensor::View(message.ints().data(), type.shape);
  return listed.ConvertedTo(type.dtype).Clone();
}

struct AttrWriter {
  proto::Attr& message;

  void operator()(int64_t value) const { message.set_int_(value); }
  void operator()(double value) const { message.set_float_(value); }
  void operator()(bool value) const { message.set_bool_(value); }
  void operator()(const std::string& value) const { message.set_string(value); }
  void operator()(const Ints& list) const { message.mutable_ints()->Add(list.begin(), list.end()); }
  void operator()(const Shape& value) const { message.set_shape(ToString(value)); }
  void operator()(const TensorType& value) const { message.set_type(ToString(value)); }
  void operator()(const Tensor& value) const { WriteTensor(value, *message.mutable_tensor()); }
  void operator()(const Subgraph& body) const { *message.mutable_graph() = ToProto(body.def()); }
};

Subgraph ReadBody(const proto::Graph& message);

Attr ReadAttr(const proto::Attr& message) {
  if (message.value_case() == proto::Attr::VALUE_NOT_SET) {
    return Ints(message.ints().begin(), message.ints().end());
  }
  if (!message.ints().empty()) Fail("it has two values");
  if (message.has_int_()) return message.int_();
  if (message.has_float_()) return message.float_();
  if (message.has_bool_()) return message.bool_();
  if (message.has_string()) return message.string();
  if (message.has_shape()) return ParseShape(message.shape());
  if (message.has_type()) return ParseTensorType(message.type());
  if (message.has_graph()) return ReadBody(message.graph());
  return ReadTensor(message.tensor());
}

void WriteNode(const GraphDef& graph, const Node& node, proto::Node& message) {
  if (node.op->belongs_in == OpDef::BelongsIn::kPlans && !IsArgument(node)) {
    Fail("{}: this op belongs in plans only", Describe(node));
  }
  if (node.read_values) {
    Node whole = node;
    whole.attrs.Set("values", ReadInitialValues(node));
    whole.attrs.Set("values_forgotten", std::string());
    whole.read_values = nullptr;
    return WriteNode(graph, whole, message);
  }
  message.set_name(node.name);
  message.set_op(node.op->name);
  for (const ValueId input : node.inputs) message.add_input(graph.NameOf(input));
  for (const int earlier : node.after) message.add_after(graph.nodes[earlier].name);
  for (const AttrDef& def : node.op->attrs) {
    const Attr* value = node.attrs.Find(def.name);
    if (value == nullptr || (!def.required && Same(*value, def.value))) continue;
    proto::Attr& attr = *message.add_attr();
    attr.set_name(def.name);
    std::visit(AttrWriter{attr}, *value);
  }
  message.set_role(static_cast<proto::Node::Role>(node.role));
  message.set_origin(node.origin);
  message.set_split(node.stage);
  message.set_local(node.local);
  message.set_built_in(node.built_in);
  message.set_source(node.source);
  if (graph.placement && node.device >= 0) {
    message.set_device(graph.placement->devices[node.device].name);
  }
  if (node.tower >= 0) message.set_tower(node.tower);
  message.set_micro_batch(node.micro_batch);
}

// Resolves the names in a message.
class GraphReader {
 public:
  GraphReader(const proto::Graph& message, const Locator& locate)
      : message_(message), locate_(locate) {}

  GraphDef Read(bool is_body = false) {
    using Field = proto::Graph;
    At(0, 0, [&] { ReadHeader(); });
    // With their names and types, nodes take about twice their own size.
    ExpectMemory(2.0 * sizeof(Node) * message_.node_size(),
                 fmt::format("the {} nodes of {}", message_.node_size(), locate_(0, 0)));
    graph_.nodes.reserve(message_.node_size());
    node_by_name_.reserve(message_.node_size());
    Each(Field::kNodeFieldNumber, message_.node(), [&](const proto::Node& node) {
      const int index = static_cast<int>(node_by_name_.size());
      if (!node_by_name_.emplace(node.name(), index).second) {
        Fail("two nodes are named '{}'", node.name());
      }
    });
    Each(Field::kNodeFieldNumber, message_.node(), [&](const proto::Node& node) {
      try {
        graph_.nodes.push_back(ReadNode(node));
      } catch (const InputError& error) {
        Fail("node '{}': {}", node.name(), error.what());
      }
    });
    Each(Field::kMetricFieldNumber, message_.metric(), [&](const proto::Metric& metric) {
      graph_.metrics.push_back({metric.name(), ResultNamed(metric.sum())});
      if (!metric.weight().empty()) graph_.metrics.back().weight = ResultNamed(metric.weight());
    });
    Each(Field::kOutputFieldNumber, message_.output(), [&](const proto::Output& output) {
      graph_.outputs.push_back({output.name(), ResultNamed(output.value())});
    });
    Each(Field::kUpdateFieldNumber, message_.update(),
         [&](const std::string& name) { graph_.updates.push_back(ResultNamed(name).node); });
    At(0, 0, [&] { Verify(graph_, is_body); });
    if (message_.version() < kFirstGlobalVersion) KeepTowerView(graph_);
    return std::move(graph_);
  }

 private:
  template <typename Action>
  void At(int field, int index, const Action& action) const {
    try {
      action();
    } catch (const NodeError& error) {
      Fail("{}: {}", locate_(proto::Graph::kNodeFieldNumber, node_by_name_.at(error.node())),
           error.what());
    } catch (const InputError& error) {
      Fail("{}: {}", locate_(field, index), error.what());
    }
  }

  template <typename Elements, typename Action>
  void Each(int field, const Elements& elements, const Action& action) const {
    for (int i = 0; i < elements.size(); ++i) At(field, i, [&] { action(elements[i]); });
  }

  void ReadHeader() {
    if (message_.version() < 1) {
      Fail("not a graph: expected it to start with 'version: {}'", kGraphFormatVersion);
    }
    if (message_.version() > kGraphFormatVersion) {
      Fail("the graph has format version {}, but this graphrun reads only up to {}",
           message_.version(), kGraphFormatVersion);
    }
    if (message_.node().empty()) Fail("the graph has no nodes; is the file cut off?");
    if (message_.node_size() > kMaxNodes) {
      Fail("the graph has {} nodes, but the limit is {}", message_.node_size(), kMaxNodes);
    }
    const proto::Defaults& defaults = message_.defaults();
    graph_.defaults = {defaults.epochs(), defaults.batch(), defaults.rate(),
                       defaults.input_recipe()};
    graph_.tower_view = message_.tower_view();
    if (!message_.has_placement()) return;
    const proto::Placement& placement = message_.placement();
    graph_.placement = {placement.towers(), placement.micro_batches(),
                        placement.devices_per_split()};
    for (const proto::Placement::Device& device : placement.device()) {
      const int index = static_cast<int>(device_by_name_.size());
      if (!device_by_name_.emplace(device.name(), index).second) {
        Fail("the placement lists the device '{}' twice", device.name());
      }
      graph_.placement->devices.push_back({device.name(), device.memory()});
    }
    for (const proto::Placement::Rows& rows : placement.separate_rows()) {
      graph_.placement->separate_rows.emplace_back(rows.input().begin(), rows.input().end());
    }
  }

  Node ReadNode(const proto::Node& message) const {
    if (!proto::Node::Role_IsValid(message.role())) Fail("unknown role {}", int{message.role()});
    Node node{.name = message.name(),
              .op = &FindOp(message.op()),
              .role = static_cast<Role>(message.role()),
              .origin = message.origin(),
              .stage = message.split(),
              .local = message.local(),
              .built_in = message.built_in(),
              .source = message.source(),
              .tower = message.has_tower() ? message.tower() : -1,
              .micro_batch = message.micro_batch()};
    for (const std::string& name : message.input()) node.inputs.push_back(InputNamed(name));
    for (const std::string& name : message.after()) node.after.push_back(InputNamed(name).node);
    for (const proto::Attr& attr : message.attr()) {
      try {
        if (node.attrs.Find(attr.name()) != nullptr) Fail("it is given twice");
        node.attrs.Set(attr.name(), ReadAttr(attr));
      } catch (const InputError& error) {
        Fail("attribute '{}': {}", attr.name(), error.what());
      }
      // Then one is unknown, as Verify() will say. To sort in millions more would take long.
      if (node.attrs.entries().size() > node.op->attrs.size()) break;
    }
    if (!message.device().empty()) {
      const auto found = device_by_name_.find(message.device());
      if (found == device_by_name_.end()) {
        Fail("its device '{}' is not in the graph's placement", message.device());
      }
      node.device = found->second;
    }
    return node;
  }

  std::optional<ValueId> Lookup(std::string_view name) const {
    if (const auto found = node_by_name_.find(name); found != node_by_name_.end()) {
      return ValueId{found->second, 0};
    }
    const size_t colon = name.rfind(':');
    if (colon == std::string_view::npos) return std::nullopt;
    const auto found = node_by_name_.find(name.substr(0, colon));
    const char* end = name.data() + name.size();
    int output = -1;
    const char* stop = std::from_chars(name.data() + colon + 1, end, output).ptr;
    if (found == node_by_name_.end() || stop != end || output < 0) return std::nullopt;
    return ValueId{found->second, output};
  }

  std::string Nearest(const std::string& name) const {
    std::vector<std::string> known;
    for (const proto::Node& node : message_.node()) known.push_back(node.name());
    return Suggestion(name, known);
  }

  ValueId InputNamed(const std::string& name) const {
    if (const std::optional<ValueId> value = Lookup(name)) return *value;
    Fail("its input '{}' is not in the graph{}", name, Nearest(name));
  }

  // Results are written ahead of the nodes, so this is how a cut-off text file shows.
  ValueId ResultNamed(const std::string& name) const {
    if (const std::optional<ValueId> value = Lookup(name)) return *value;
    Fail("there is no node '{}': the name is wrong or the file is cut off{}", name, Nearest(name));
  }

  const proto::Graph& message_;
  const Locator& locate_;
  std::unordered_map<std::string_view, int> node_by_name_;
  std::unordered_map<std::string_view, int> device_by_name_;
  GraphDef graph_;
};

// Protobuf bounds how deep bodies nest when it parses them.
Subgraph ReadBody(const proto::Graph& message) {
  if (message.has_placement() || !message.metric().empty() || !message.update().empty()) {
    Fail("a body has only nodes and outputs");
  }
  const Locator locate = [](int, int) { return "its body"; };
  return Subgraph(GraphReader(message, locate).Read(/*is_body=*/true));
}

}  // namespace

proto::Graph ToProto(const GraphDef& graph) {
  proto::Graph message;
  message.set_version(kGraphFormatVersion);
  message.set_tower_view(graph.tower_view);
  proto::Defaults defaults;
  defaults.set_epochs(graph.defaults.epochs);
  defaults.set_batch(graph.defaults.batch);
  defaults.set_rate(graph.defaults.rate);
  defaults.set_input_recipe(graph.defaults.input_recipe);
  if (defaults.ByteSizeLong() > 0) *message.mutable_defaults() = defaults;
  if (graph.placement) {
    if (graph.placement->tensor_shards > 1)
      Fail("a graph that is placed with tensor parallelism has no file; save it unplaced");
    if (graph.placement->replicas > 1)
      Fail("this is one worker's part of a placed graph; save what PlaceFor() gives");
    proto::Placement& placement = *message.mutable_placement();
    placement.set_towers(graph.placement->towers);
    placement.set_micro_batches(graph.placement->micro_batches);
    placement.set_devices_per_split(graph.placement->devices_per_split);
    for (const PlacedDevice& device : graph.placement->devices) {
      proto::Placement::Device& entry = *placement.add_device();
      entry.set_name(device.name);
      entry.set_memory(device.memory);
    }
    for (const std::vector<std::string>& inputs : graph.placement->separate_rows) {
      placement.add_separate_rows()->mutable_input()->Add(inputs.begin(), inputs.end());
    }
  }
  for (const Node& node : graph.nodes) WriteNode(graph, node, *message.add_node());
  for (const MetricDef& metric : graph.metrics) {
    proto::Metric& entry = *message.add_metric();
    entry.set_name(metric.name);
    entry.set_sum(graph.NameOf(metric.sum));
    if (metric.weight) entry.set_weight(graph.NameOf(*metric.weight));
  }
  for (const OutputDef& output : graph.outputs) {
    proto::Output& entry = *message.add_output();
    entry.set_name(output.name);
    entry.set_value(graph.NameOf(output.value));
  }
  for (const int update : graph.updates) message.add_update(graph.nodes[update].name);
  return message;
}

GraphDef FromProto(const proto::Graph& message, const Locator& locate) {
  return GraphReader(message, locate).Read();
}

}  // namespace gr
