#include "graphrun/graph/graph_file.h"

#include <climits>

#include "graphrun/graph/files.h"
#include "graphrun/graph/graph_proto.h"
#include "graphrun/graph/messages.h"
#include "graphrun/graph/proto_text.h"

namespace gr {
namespace {

bool IsTextFile(const std::string& path) {
  const std::string ending = Extension(path);
  if (ending != ".pb" && ending != ".pbtxt") {
    Fail("{}: expected a graph file that ends in .pb or .pbtxt", path);
  }
  return ending == ".pbtxt";
}

// A message, with one field to a line and an empty line after it.
class TextWriter {
 public:
  void Field(std::string_view name, const google::protobuf::Message& value) {
    text_ += fmt::format("{} {{ {} }}\n", name, ProtoLine(value));
  }
  // A message that has only the field to be written.
  void Line(const google::protobuf::Message& holder) { text_ += ProtoLine(holder) + "\n"; }
  void Raw(std::string_view text) { text_ += text; }
  void Gap() {
    if (!text_.ends_with("\n\n")) text_ += "\n";
  }
  std::string Take() { return std::move(text_); }

 private:
  std::string text_;
};

std::string_view OuterScope(std::string_view name) {
  const size_t slash = name.find('/');
  return slash == std::string_view::npos ? "" : name.substr(0, slash);
}

void WritePlacement(proto::Placement placement, TextWriter& out) {
  const auto devices = placement.device();
  placement.clear_device();
  out.Raw("placement {\n  ");
  out.Line(placement);
  for (const auto& device : devices) out.Field("  device", device);
  out.Raw("}\n");
}

}  // namespace

std::string ToText(const GraphDef& graph) {
  const proto::Graph message = ToProto(graph);
  TextWriter out;
  out.Raw(fmt::format("# A graphrun graph.\nversion: {}\n", message.version()));
  if (message.has_defaults()) out.Field("defaults", message.defaults());
  if (message.has_placement()) WritePlacement(message.placement(), out);
  out.Gap();
  // Results come before the nodes that they name, so that a file cut at a line's end is noticed.
  for (const proto::Metric& metric : message.metric()) out.Field("metric", metric);
  for (const proto::Output& output : message.output()) out.Field("output", output);
  for (const std::string& update : message.update()) {
    proto::Graph holder;
    holder.add_update(update);
    out.Line(holder);
  }
  out.Gap();
  std::string_view scope;
  for (const proto::Node& node : message.node()) {
    if (OuterScope(node.name()) != scope) out.Gap();
    scope = OuterScope(node.name());
    out.Field("node", node);
  }
  return out.Take();
}

std::string ToBinary(const GraphDef& graph) {
  proto::Graph message = ToProto(graph);
  message.set_complete(true);
  if (message.ByteSizeLong() > INT_MAX) {
    Fail("the graph takes {}, but a graph file holds at most 2 GiB; keep large values in variables",
         HumanBytes(static_cast<double>(message.ByteSizeLong())));
  }
  return message.SerializeAsString();
}

GraphDef FromText(std::string_view text, const std::string& file) {
  proto::Graph message;
  TextPlaces places;
  try {
    ParseProtoText(text, file, message, &places);
  } catch (const InputError&) {
    // A later version may have other fields, and is better refused by its number.
    if (message.version() <= kGraphFormatVersion) throw;
  }
  return FromProto(message, [&](int field, int index) {
    if (field == 0) return file;
    const int line =
        places.GetLocation(message.GetDescriptor()->FindFieldByNumber(field), index).line;
    return line < 0 ? file : fmt::format("{}:{}", file, line + 1);
  });
}

GraphDef FromBinary(std::string_view bytes, const std::string& file) {
  if (bytes.empty()) Fail("{}: the file is empty", file);
#if GOOGLE_PROTOBUF_VERSION < 4022000
  const google::protobuf::LogSilencer silencer;
#endif
  proto::Graph message;
  if (bytes.size() > INT_MAX ||
      !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      (!message.complete() && message.version() <= kGraphFormatVersion)) {
    Fail("{}: the file is cut off, damaged, or not a binary graph", file);
  }
  return FromProto(message, [&](int, int) { return file; });
}

void Save(const GraphDef& graph, const std::string& path) {
  ReplaceFile(path, {IsTextFile(path) ? ToText(graph) : ToBinary(graph)});
}

void Save(const Graph& graph, const std::string& path) { Save(graph.def(), path); }

Graph Load(const std::string& path) {
  const bool is_text = IsTextFile(path);
  const std::string content = ReadFile(path);
  return Graph(is_text ? FromText(content, path) : FromBinary(content, path));
}

}  // namespace gr
