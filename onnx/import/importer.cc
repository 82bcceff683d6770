#include "graphrun/onnx/import.h"

#include <algorithm>

#include "graphrun/base/float_mode.h"
#include "graphrun/graph/rows_apart.h"
#include "graphrun/onnx/data_in_file.h"
#include "graphrun/onnx/exporters/exporters.h"
#include "graphrun/onnx/import/converter.h"
#include "graphrun/onnx/import/initializers.h"
#include "graphrun/ops/collective.h"
#include "graphrun/ops/elementwise.h"

namespace gr {

using onnx_import::Array;
using onnx_import::Binding;
using onnx_proto::ValueInfoProto;

struct OnnxModel::Impl {
  OnnxSource source;
  Graph graph;
  onnx_import::Bindings bindings;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<OnnxInitializer> initializers;
  // What Get() has returned, so that a name always gives the same value.
  std::map<std::string, Value> values;
  std::string refusal;
  // Why a fixed batch size could not be freed, if that was tried.
  std::string needs_fixed_batch;
};

namespace {

const auto& DeclaredSizes(const ValueInfoProto& input) {
  return input.type().tensor_type().shape().dim();
}

// Empty for a size that is known, and for placeholders, which do not promise equal sizes.
std::string NameOfSize(const onnx_proto::TensorShapeProto::Dimension& size) {
  const std::string& name = size.dim_param();
  return name == "?" || name == "-1" || name == "None" ? "" : name;
}

// The first size of the first input, if no input has a free one; else 0.
int64_t FixedBatchOf(const onnx_proto::GraphProto& graph) {
  onnx_import::Names initialized;
  for (const auto& tensor : graph.initializer()) initialized.insert(tensor.name());
  int64_t fixed = 0;
  for (const ValueInfoProto& input : graph.input()) {
    if (initialized.contains(input.name()) || DeclaredSizes(input).empty()) continue;
    const int64_t first = DeclaredSizes(input)[0].dim_value();
    if (first < 1) return 0;
    if (fixed == 0) fixed = first;
  }
  return fixed;
}

std::string RefusalOf(const OnnxSource& source, const OnnxImportOptions& options) {
  if (!source.training || options.as_exported) return "";
  const TrainingRecord& record = *source.training;
  if (!record.simplified.empty()) {
    return fmt::format(
        "it would not train as its source does: in the ONNX file, {}. Export the model {} (see "
        "docs/onnx.md), or train the file as it stands with --as-exported",
        record.simplified,
        source.proto.producer_name() == "tf2onnx"
            ? "without batch norms, and after a step of training"
            : "with graphrun.export");
  }
  if (record.adapter.empty() || !options.frozen.empty()) return "";
  return fmt::format(
      "the ONNX file has adapters, such as '{}', but does not say what is frozen. Export the model "
      "with graphrun.export (see docs/onnx.md), or give --freeze '*' and --unfreeze for each part "
      "that trains",
      record.adapter);
}

Tensor WithoutHalves(const Tensor& stored) {
  return IsHalf(stored.dtype()) ? stored.ConvertedTo(kFloat32) : stored;
}

class Importer {
 public:
  // Inputs whose first size is `fixed_batch` get a free one, unless that is 0.
  Importer(OnnxModel::Impl& model, const OnnxImportOptions& options, int64_t fixed_batch)
      : model_(model),
        options_(options),
        fixed_batch_(fixed_batch),
        graph_(model.source.proto.graph()) {}

  void Run() {
    model_.refusal = RefusalOf(model_.source, options_);
    program_ = onnx_import::ProgramOf(model_.source.proto, options_.feeds);
    AddInputs();
    AddInitializers();
    // Only now, so that no other node takes a name that the file has for one of those.
    BindInputs();
    ConvertNodes();
    onnx_import::Names listed;
    for (const ValueInfoProto& output : graph_.output()) {
      if (listed.insert(output.name()).second) model_.outputs.push_back(output.name());
    }
  }

 private:
  Binding& Bind(const std::string& name, Binding binding) {
    return model_.bindings.emplace(name, Widened(std::move(binding), model_.graph)).first->second;
  }

  void ConvertNodes() {
    std::optional<onnx_import::GradientRules> gradients;
    if (const auto& record = model_.source.training) gradients.emplace(model_.graph, *record);
    std::optional<onnx_import::BatchFreer> freer;
    for (const std::string& name : model_.inputs) {
      const Sizes& sizes = model_.bindings.at(name).sizes();
      if (fixed_batch_ == 0 || sizes.empty() || !sizes[0].is_batch()) continue;
      freer.emplace(model_.graph, fixed_batch_, sizes[0]);
    }
    onnx_import::Convert(program_, model_.graph, model_.bindings, gradients ? &*gradients : nullptr,
                         freer ? &*freer : nullptr, options_.local_batch_norm);
    for (const ValueInfoProto& output : graph_.output()) {
      const Sizes& sizes = model_.bindings.at(output.name()).sizes();
      if (!freer || !ProductOf(sizes).has_batch() || sizes[0].is_per_row()) continue;
      Fail("the rows do not come first in the output '{}'", output.name());
    }
  }

  void AddInputs() {
    onnx_import::Names initialized;
    for (const auto& tensor : graph_.initializer()) initialized.insert(tensor.name());
    std::vector<std::string> names;
    for (const ValueInfoProto& input : graph_.input()) {
      const std::string& name = input.name();
      const bool is_given = options_.feeds.contains(name) || options_.inputs.contains(name);
      if (initialized.contains(name) && !is_given) continue;
      names.push_back(name);
      declared_.push_back(&input);
      for (int axis = 1; axis < DeclaredSizes(input).size(); ++axis) {
        inner_sizes_.insert(NameOfSize(DeclaredSizes(input)[axis]));
      }
    }
    inner_sizes_.erase("");
    batch_is_inner_ = std::ranges::any_of(
        inner_sizes_, [](const std::string& name) { return name.starts_with("batch"); });
    const auto expect_input = [&](const std::string& name) {
      if (std::ranges::count(names, name) > 0) return;
      Fail("the model has no input '{}'; it has {}", name, names.empty() ? "none" : Join(names));
    };
    for (const auto& feed : options_.feeds) expect_input(feed.first);
    for (const auto& input : options_.inputs) expect_input(input.first);
    for (const ValueInfoProto* input : declared_) AddInput(*input);
  }

  void AddInput(const ValueInfoProto& input) {
    const std::string& name = input.name();
    const DType dtype = DTypeFromOnnx(input.type().tensor_type().elem_type()).value_or(kFloat32);
    const auto feed = options_.feeds.find(name);
    const auto given = options_.inputs.find(name);
    if (feed != options_.feeds.end()) ExpectFits(input, {dtype, feed->second.shape()}, dtype);
    if (program_.deciding.contains(name) && feed != options_.feeds.end()) {
      try {
        Bind(name, feed->second.ConvertedTo(dtype).Clone());
      } catch (const InputError&) {
        RethrowAt(fmt::format("the input '{}'", name), std::current_exception());
      }
      return;
    }
    // It may hold a -1 or a 0, which in a shape are no sizes.
    if (program_.sizing.contains(name) && DeclaredSizes(input).size() == 1 &&
        DeclaredSizes(input)[0].dim_value() > 1 && dtype == kInt64) {
      Fail(
          "the input '{}' decides a shape or a setting, so its value must be fed when the model is "
          "imported",
          name);
    }
    Value& value = model_.values[name];
    if (given != options_.inputs.end()) {
      value = given->second;
      if (value.graph() != model_.graph) Fail("the value for '{}' is of another graph", name);
      ExpectFits(input, value.type(), dtype);
    } else if (name.starts_with('$')) {
      Fail("the name of the input '{}' starts with '$', as only graphrun's own may", name);
    } else if (feed != options_.feeds.end()) {
      value = model_.graph.Input(name, dtype, feed->second.shape());
    } else if (input.type().tensor_type().has_shape()) {
      const Shape shape = DeclaredShape(input);
      const bool has_rows = !shape.empty() && shape[0] == kBatch;
      value = model_.graph.Input(name, dtype, shape, has_rows ? WithSameRows(input) : "");
    } else {
      Fail("the input '{}' has no shape in the file, so it must be given at import", name);
    }
    model_.inputs.push_back(name);
  }

  // The earlier input whose first size has the same name or number in the file, or "".
  std::string WithSameRows(const ValueInfoProto& input) {
    const auto& size = DeclaredSizes(input)[0];
    const std::string key =
        size.dim_value() > 0 ? std::to_string(size.dim_value()) : NameOfSize(size);
    if (key.empty()) return "";
    const auto [first, is_new] = first_with_rows_.try_emplace(key, input.name());
    return is_new ? "" : first->second;
  }

  Shape DeclaredShape(const ValueInfoProto& input) const {
    Shape shape;
    for (const auto& size : DeclaredSizes(input)) {
      shape.push_back(size.has_dim_value() && size.dim_value() >= 0 ? size.dim_value() : kAnyDim);
    }
    if (!shape.empty() && fixed_batch_ > 0 && shape[0] == fixed_batch_) shape[0] = kBatch;
    if (shape.empty() || shape[0] != kAnyDim) return shape;
    // Not the batch: the first size of a mask [time, time], or of a sequence [time, batch].
    if (!batch_is_inner_ && !inner_sizes_.contains(NameOfSize(DeclaredSizes(input)[0]))) {
      shape[0] = kBatch;
    }
    return shape;
  }

  void ExpectFits(const ValueInfoProto& input, const TensorType& given, DType dtype) const {
    const bool has_shape = input.type().tensor_type().has_shape();
    const TensorType declared{dtype, has_shape ? DeclaredShape(input) : given.shape};
    if (given.dtype == dtype && Compatible(given.shape, declared.shape)) return;
    const std::string cause = fmt::format("the input '{}' is {}, but was given {}", input.name(),
                                          ToString(declared), ToString(given));
    Shape rest = given.shape;
    if (!rest.empty()) rest[0] = kAnyDim;
    if (given.dtype == dtype && rest.rank() > 1 && Compatible(rest, declared.shape)) {
      onnx_import::FailOnFixedBatch(cause);
    }
    Fail("{}", cause);
  }

  void BindInputs() {
    std::map<std::string, Size> named;
    for (const ValueInfoProto* input : declared_) {
      const auto found = model_.values.find(input->name());
      if (found == model_.values.end()) continue;
      const Value& value = found->second;
      Sizes sizes;
      for (int axis = 0; axis < value.rank(); ++axis) {
        const bool is_declared = axis < DeclaredSizes(*input).size();
        const std::string name = is_declared ? NameOfSize(DeclaredSizes(*input)[axis]) : "";
        const Size size = SizeAlong(value, axis);
        const bool is_named = !name.empty() && size.dim() == kAnyDim;
        sizes.push_back(is_named ? named.try_emplace(name, size).first->second : size);
      }
      Bind(input->name(), Array(value, sizes));
    }
  }

  void AddInitializers() {
    using Kind = OnnxInitializer::Kind;
    const onnx_import::InitializerSorter sorter(model_.source, program_, options_,
                                                fixed_batch_ > 0);
    for (const onnx_proto::TensorProto& proto : graph_.initializer()) {
      const std::string& name = proto.name();
      if (options_.feeds.contains(name) || options_.inputs.contains(name)) continue;
      const Tensor stored = TensorFromOnnx(proto);
      const Tensor tensor = WithoutHalves(stored);
      OnnxInitializer& entry = model_.initializers.emplace_back(
          OnnxInitializer{name, tensor.type(), sorter.KindOf(name, tensor)});
      if (entry.kind == Kind::kConstant) {
        Bind(name, stored);
        continue;
      }
      const VariableUse use =
          entry.kind == Kind::kTrainable ? VariableUse::kTrainable : VariableUse::kState;
      // A new head can be trained on any frozen body.
      const bool is_refused =
          use == VariableUse::kTrainable && std::ranges::count(model_.source.fresh, name) == 0;
      Initializer start = Initializer::Values(tensor);
      if (IsInFile(proto))
        start.read_values = [proto] { return WithoutHalves(TensorFromOnnx(proto)); };
      entry.variable = model_.graph.Variable(
          name, tensor.shape(), start,
          {.dtype = tensor.dtype(), .use = use, .refusal = is_refused ? model_.refusal : ""});
      Binding& binding = Bind(name, Array(entry.variable));
      if (IsHalf(stored.dtype())) binding.half = stored.dtype();
      binding.is_running_statistic = entry.kind == Kind::kStatistic;
    }
  }

  OnnxModel::Impl& model_;
  const OnnxImportOptions& options_;
  const int64_t fixed_batch_;
  const onnx_proto::GraphProto& graph_;
  onnx_import::Program program_;
  // The inputs that no initialiser fills.
  std::vector<const ValueInfoProto*> declared_;
  // The names of their free sizes, but for the first axes.
  onnx_import::Names inner_sizes_;
  bool batch_is_inner_ = false;
  std::map<std::string, std::string> first_with_rows_;
};

// What the file's shapes do not show, such as a softmax along the batch.
void ExpectRowsApart(const OnnxModel::Impl& model, int64_t fixed_batch) {
  std::vector<ValueId> outputs;
  for (const std::string& name : model.outputs) outputs.push_back(model.values.at(name).id());
  if (const auto node = RowDependenceOf(model.graph.def(), outputs).mixed_by) {
    Fail("{}: it mixes the rows, or needs {} of them", *node, fixed_batch);
  }
}

const std::string& NameAt(const std::vector<std::string>& names, int index, std::string_view kind) {
  if (index < 0 || index >= std::ssize(names)) {
    Fail("the model has {} {}s, so there is no {} {}", names.size(), kind, kind, index);
  }
  return names[index];
}

// Takes the source, and gives it back if it throws.
std::shared_ptr<OnnxModel::Impl> Build(const Graph& graph, OnnxSource& source,
                                       const OnnxImportOptions& options, int64_t fixed_batch) {
  auto model = std::make_shared<OnnxModel::Impl>();
  model->source = std::move(source);
  model->graph = graph;
  try {
    Importer(*model, options, fixed_batch).Run();
    for (const std::string& name : model->outputs) {
      Binding& output = model->bindings.at(name);
      model->values.emplace(name, Cast(output.In(graph).Plain(), output.declared_dtype()));
    }
    if (fixed_batch > 0) ExpectRowsApart(*model, fixed_batch);
  } catch (const Error&) {
    source = std::move(model->source);
    throw;
  }
  return model;
}

// The graph has each, and saving writes the weights of that time. It needs the others as they are.
void DropDataOfVariables(OnnxModel::Impl& model) {
  onnx_import::Names variables;
  for (const OnnxInitializer& entry : model.initializers) {
    if (entry.variable) variables.insert(entry.name);
  }
  for (auto& tensor : *model.source.proto.mutable_graph()->mutable_initializer()) {
    if (variables.contains(tensor.name())) {
      delete tensor.release_raw_data();
    } else if (IsInFile(tensor)) {
      tensor.set_raw_data(RawDataOf(tensor));
    }
    if (IsInFile(tensor)) tensor.clear_external_data();
  }
}

// Into `graph`, or a new one.
std::shared_ptr<OnnxModel::Impl> Import(const std::optional<Graph>& graph, OnnxSource& source,
                                        const OnnxImportOptions& options) {
  onnx_import::UntieInitializers(source.proto);
  int64_t fixed_batch =
      options.version > 1 && options.feeds.empty() ? FixedBatchOf(source.proto.graph()) : 0;
  const auto has_rows = [](const auto& input) { return input.second.per_tower(); };
  if (!options.inputs.empty() && std::ranges::none_of(options.inputs, has_rows)) fixed_batch = 0;
  std::string needs_fixed_batch;
  if (fixed_batch > 0) {
    // In a graph of its own, which a failed attempt may spoil.
    OnnxImportOptions alone = options;
    alone.inputs.clear();
    try {
      std::shared_ptr<OnnxModel::Impl> freed = Build(Graph(), source, alone, fixed_batch);
      if (!graph && options.inputs.empty()) return freed;
      source = std::move(freed->source);
    } catch (const InputError& error) {
      const std::string_view cause = error.what();
      needs_fixed_batch = cause.substr(0, cause.find(". Export it again"));
      fixed_batch = 0;
    }
  }
  auto model = Build(graph.value_or(Graph()), source, options, fixed_batch);
  model->needs_fixed_batch = needs_fixed_batch;
  return model;
}

OnnxModel ImportSource(const std::optional<Graph>& graph, OnnxSource source,
                       const OnnxImportOptions& options) {
  const DefaultFloatMode float_mode;
  RecoverTraining(source, options);
  const std::string path = source.path;
  try {
    const std::shared_ptr<OnnxModel::Impl> model = Import(graph, source, options);
    for (const std::string& name : model->outputs) {
      if (!graph) model->graph.Output(name, model->values.at(name));
    }
    DropDataOfVariables(*model);
    OnnxModel imported(model);
    if (!graph) model->graph.defaults().input_recipe = imported.metadata()[kInputRecipeKey];
    return imported;
  } catch (const Error&) {
    RethrowAt(path, std::current_exception());
  }
}

}  // namespace

void RecoverTraining(OnnxSource& source, const OnnxImportOptions& options) {
  if (options.version < 1 || options.version > kOnnxImportVersion) {
    Fail("the import has the versions 1 to {}, not {}", kOnnxImportVersion, options.version);
  }
  onnx_import::HoistInitializers(*source.proto.mutable_graph());
  if (options.version == 1 || source.training) return;
  try {
    source.training = onnx_exporters::RecoverTraining(source.proto);
  } catch (const Error&) {
    RethrowAt(source.path, std::current_exception());
  }
}

Graph OnnxModel::graph() const { return impl_->graph; }
const std::vector<std::string>& OnnxModel::inputs() const { return impl_->inputs; }
const std::vector<std::string>& OnnxModel::outputs() const { return impl_->outputs; }
const std::vector<OnnxInitializer>& OnnxModel::initializers() const { return impl_->initializers; }
const std::string& OnnxModel::refusal() const { return impl_->refusal; }
const OnnxSource& OnnxModel::source() const { return impl_->source; }

std::map<std::string, std::string> OnnxModel::metadata() const {
  std::map<std::string, std::string> entries;
  for (const auto& entry : source().proto.metadata_props()) entries[entry.key()] = entry.value();
  return entries;
}

Value OnnxModel::Get(const std::string& name) const {
  if (const auto known = impl_->values.find(name); known != impl_->values.end()) {
    return known->second;
  }
  const auto found = impl_->bindings.find(name);
  if (found == impl_->bindings.end()) {
    std::vector<std::string> names;
    for (const auto& entry : impl_->bindings) names.push_back(entry.first);
    std::ranges::sort(names);
    Fail("{}: the model has no value '{}'{}", impl_->source.path, name, Suggestion(name, names));
  }
  return impl_->values.emplace(name, found->second.In(impl_->graph).Plain()).first->second;
}

Value OnnxModel::input(int index) const { return Get(NameAt(inputs(), index, "input")); }
Value OnnxModel::output(int index) const { return Get(NameAt(outputs(), index, "output")); }

void OnnxModel::ExpectFreeBatch() const {
  const auto sizes = [&](const std::string& name) { return impl_->bindings.at(name).sizes(); };
  const auto has_batch = [&](const std::string& name) {
    return ProductOf(sizes(name)).has_batch();
  };
  try {
    if (inputs().empty()) Fail("the model has no inputs");
    if (std::ranges::none_of(inputs(), has_batch)) {
      const std::string& why = impl_->needs_fixed_batch;
      onnx_import::FailOnFixedBatch(fmt::format("its input '{}' is {}{}", inputs()[0],
                                                ToString(input().type()),
                                                why.empty() ? "" : ", and " + why));
    }
    // A size that the exporter wrote into a Reshape pushes the batch into another axis.
    for (const std::string& name : outputs()) {
      const Sizes output = sizes(name);
      if (has_batch(name) && output[0].known() && std::ranges::none_of(output, &Size::is_batch)) {
        onnx_import::FailOnFixedBatch(fmt::format("its output '{}' is {}", name, ToString(output)));
      }
    }
  } catch (const InputError&) {
    RethrowAt(impl_->source.path, std::current_exception());
  }
}

OnnxModel ImportModel(OnnxSource source, const OnnxImportOptions& options) {
  return ImportSource(std::nullopt, std::move(source), options);
}

OnnxModel ImportModel(Graph graph, OnnxSource source, const OnnxImportOptions& options) {
  return ImportSource(std::move(graph), std::move(source), options);
}

OnnxModel ImportOnnx(const std::string& path, const OnnxImportOptions& options) {
  return ImportModel(ReadModel(path, options.weights_stay_in_file), options);
}

OnnxModel ImportOnnx(Graph graph, const std::string& path, const OnnxImportOptions& options) {
  return ImportModel(std::move(graph), ReadModel(path, options.weights_stay_in_file), options);
}

}  // namespace gr
