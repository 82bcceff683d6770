#include "graphrun/runtime/cli/sources.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "graphrun/graph/files.h"
#include "graphrun/graph/messages.h"
#include "graphrun/runtime/cli/options.h"
#include "graphrun/runtime/cli/output.h"
#include "graphrun/runtime/data/classes.h"
#include "graphrun/runtime/data/row_source.h"
#include "graphrun/runtime/data/tables/columns.h"
#include "graphrun/runtime/data/tables/origin.h"

namespace gr::cli {
namespace {

namespace fs = std::filesystem;
using InputTypes = std::map<std::string, TensorType>;

// "labels", unless the graph has just one other input that can be meant.
std::string LabelInput(const InputTypes& inputs) {
  std::vector<std::string> candidates;
  for (const auto& [name, type] : inputs) {
    if (!IsFloat(type.dtype) && type.shape.rank() == 1) candidates.push_back(name);
  }
  return !inputs.contains("labels") && candidates.size() == 1 ? candidates[0] : "labels";
}

std::vector<std::string> ParseClasses(const std::string& list) {
  std::vector<std::string> names;
  if (std::error_code ignored; fs::is_regular_file(list, ignored)) {
    const std::string text = DecodeText(ReadFile(list));
    RecordReader reader(text, '\0');
    for (Record line; reader.Next(line);) names.push_back(line.cells[0]);
  } else {
    names = SplitPicks(list);
  }
  if (names.size() < 2 || std::ranges::count(names, "") > 0) {
    Fail(
        "--classes: expected two or more names, separated by commas, or a file that has one to a "
        "line; got '{}'",
        list);
  }
  return names;
}

ClassNames GivenClasses(const Options& options, const InputTypes& inputs) {
  ClassNames classes;
  for (const std::string& text : options.sources.classes) {
    const size_t equals = text.find('=');
    if (equals != std::string::npos && inputs.contains(text.substr(0, equals))) {
      classes[text.substr(0, equals)] = ParseClasses(text.substr(equals + 1));
    } else {
      classes[LabelInput(inputs)] = ParseClasses(text);
    }
  }
  return classes;
}

ClassNames KeptClasses(const Options& options) {
  if (options.workers.evaluator) return LoadClasses(options.train.run_dir);
  if (options.weights.empty()) {
    return options.model.new_head > 0 ? ClassNames() : LoadClasses(options.file);
  }
  ClassNames classes = LoadClasses(options.weights);
  // A checkpoint's lie in its run folder.
  const fs::path weights = fs::absolute(options.weights);
  if (classes.empty() && weights.filename().string().starts_with("checkpoint-")) {
    classes = LoadClasses(weights.parent_path());
  }
  return classes;
}

Dataset Open(const Options& options, const std::vector<std::string>& sources, DataSplit split,
             const ClassNames& classes) {
  DataOptions reading = options.sources.reading;
  reading.classes = classes;
  return OpenData(sources, reading, split);
}

// How many classes the graph's cross-entropy tells apart, or 0 if that is not plain.
int64_t ClassesOfLoss(const GraphDef& graph) {
  std::set<int64_t> counts;
  for (const Node& node : graph.nodes) {
    if (node.Is("SoftmaxCrossEntropy")) counts.insert(graph.type(node.inputs[0]).shape.back());
  }
  return counts.size() == 1 ? std::max<int64_t>(*counts.begin(), 0) : 0;
}

// Classes that a source numbered by itself are the model's only if it holds them all.
void CheckClassCount(const Dataset& data, const Session& session, const ClassNames& known,
                     bool needs_all) {
  const std::string input = LabelInput(session.inputs());
  const auto array = data.arrays().find(input);
  const int64_t expected = ClassesOfLoss(session.placed());
  if (array == data.arrays().end() || array->second.classes.empty() || expected == 0) return;
  const int64_t found = std::ssize(array->second.classes);
  const std::string facts =
      fmt::format("{}: it has {} ({}), but the model has {}", array->second.file,
                  Count(found, "class", "es"), ListClasses(array->second.classes), expected);
  if (found > expected) throw InputError(facts);
  if (found < expected && needs_all && !known.contains(input)) {
    Fail("{}; list those that it was trained on, in order, with --classes", facts);
  }
}

bool AreAmong(const std::vector<std::string>& names, const std::vector<std::string>& all) {
  const KnownClasses known(all);
  return std::ranges::all_of(names, [&](const std::string& name) { return !!known.Find(name); });
}

// Training goes on with the model's numbers for its classes, unless the data has other classes.
Dataset OpenToTrain(const Options& options, const Session& session) {
  ClassNames classes = GivenClasses(options, session.inputs());
  Dataset data = Open(options, options.data, DataSplit::kTrain, classes);
  const ClassNames own = data.classes();
  bool renumber = false;
  for (const auto& [input, names] : KeptClasses(options)) {
    if (!own.contains(input) || own.at(input) == names || !AreAmong(own.at(input), names)) continue;
    renumber |= classes.emplace(input, names).second;
  }
  return renumber ? Open(options, options.data, DataSplit::kTrain, classes) : data;
}

void NoteFiles(const Dataset& data) {
  std::set<std::pair<std::string, std::string>> told;
  for (const auto& [name, array] : data.arrays()) {
    if (!array.note.empty() && told.emplace(array.file, array.note).second) {
      Note("{}: {}", array.file, array.note);
    }
    if (array.table) {
      Note("  '{}' is column{} {}", name, array.table->columns.size() > 1 ? "s" : "",
           array.table->ListColumns());
    }
  }
}

// A range of columns follows each file's own order.
void ExpectColumnsInOneOrder(const Dataset& train, const Dataset& eval) {
  for (const auto& [name, ours] : train.arrays()) {
    const auto found = eval.arrays().find(name);
    if (!ours.table || found == eval.arrays().end() || !found->second.table) continue;
    const TableOrigin& theirs = *found->second.table;
    if (ours.table->names != theirs.names &&
        std::ranges::is_permutation(ours.table->names, theirs.names)) {
      Fail("'{}' is columns {} of {}, but {} of {}; pick them by name, in one order", name,
           ours.table->ListColumns(), ours.file, theirs.ListColumns(), found->second.file);
    }
  }
}

void NoteClasses(const Dataset& data) {
  for (const auto& [name, classes] : data.classes()) {
    Note("classes of '{}': {}", name, ListClasses(classes));
  }
}

}  // namespace

ClassNames ModelClasses(const Options& options, const InputTypes& inputs) {
  ClassNames classes = GivenClasses(options, inputs);
  classes.merge(KeptClasses(options));
  return classes;
}

void DescribeData(const Dataset& data, const Options& options) {
  NoteFiles(data);
  const ImageOptions& images = options.sources.reading.images;
  const bool has_images = std::ranges::any_of(data.arrays(), [](const auto& entry) {
    return entry.second.source && !entry.second.source->RowName(0).empty();
  });
  if (!has_images && images != ImageOptions()) {
    Fail("the flags for images work on a folder of JPEG or PNG files, but the data has none");
  }
  if (has_images && images.mean.empty() && images.deviation.empty() &&
      Extension(options.file) == ".onnx") {
    Note(
        "note: pixels are 0 to 255; for 0 to 1 add --image-std 1, or give the model's own "
        "--image-mean and --image-std");
  }
}

Dataset OpenSources(const Options& options, const Session& session,
                    const std::vector<std::string>& sources, DataSplit split) {
  const ClassNames known = ModelClasses(options, session.inputs());
  Dataset data = Open(options, sources, split, known);
  const bool is_trained =
      options.workers.evaluator || !options.weights.empty() || Extension(options.file) == ".onnx";
  CheckClassCount(data, session, known, is_trained);
  DescribeData(data, options);
  NoteClasses(data);
  const double fraction = options.sources.eval_fraction;
  if (fraction == 0) return data;
  if (options.data.empty()) Fail("--eval-fraction takes its rows from --data");
  return data.HoldOut(fraction, session.options().seed).second;
}

TrainingData OpenTrainingData(const Options& options, const Session& session) {
  const double fraction = options.sources.eval_fraction;
  if (fraction > 0 && !options.eval_data.empty())
    Fail("give --eval-data or --eval-fraction, not both");
  ExpectData(session, options.data);
  const Dataset data = OpenToTrain(options, session);
  CheckClassCount(data, session, {}, /*needs_all=*/false);
  DescribeData(data, options);
  NoteClasses(data);
  if (fraction > 0) {
    auto [train, eval] = data.HoldOut(fraction, session.options().seed);
    return {std::move(train), std::move(eval)};
  }
  ClassNames classes = data.classes();
  classes.merge(GivenClasses(options, session.inputs()));
  Dataset eval = Open(options, EvalSources(options), DataSplit::kTest, classes);
  CheckClassCount(eval, session, classes, /*needs_all=*/true);
  ExpectColumnsInOneOrder(data, eval);
  NoteFiles(eval);
  return {data, std::move(eval)};
}

std::vector<std::string> EvalSources(const Options& options) {
  if (!options.eval_data.empty()) return options.eval_data;
  std::vector<std::string> sources;
  std::copy_if(options.data.begin(), options.data.end(), std::back_inserter(sources), HasTestSet);
  return sources;
}

void ExpectData(const Session& session, const std::vector<std::string>& sources) {
  if (!sources.empty() || session.inputs().empty()) return;
  std::vector<std::string> names;
  for (const auto& [name, type] : session.inputs()) names.push_back("'" + name + "'");
  Fail("expected --data for the graph's input{} {}", names.size() > 1 ? "s" : "", Join(names));
}

}  // namespace gr::cli
