#include "graphrun/runtime/train/model_data.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "graphrun/graph/files.h"
#include "graphrun/graph/messages.h"
#include "graphrun/graph/text.h"
#include "graphrun/runtime/data/classes.h"
#include "graphrun/runtime/data/row_source.h"
#include "graphrun/runtime/data/tables/columns.h"
#include "graphrun/runtime/data/tables/origin.h"

namespace gr {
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

ClassNames GivenClasses(const ModelDataOptions& options, const InputTypes& inputs) {
  ClassNames classes = options.reading.classes;
  for (const std::string& text : options.class_lists) {
    const size_t equals = text.find('=');
    if (equals != std::string::npos && inputs.contains(text.substr(0, equals))) {
      classes[text.substr(0, equals)] = ParseClasses(text.substr(equals + 1));
    } else {
      classes[LabelInput(inputs)] = ParseClasses(text);
    }
  }
  return classes;
}

ClassNames KeptClasses(const ModelDataOptions& options) {
  if (options.weights.empty()) {
    const bool has_none = options.has_new_head || options.graph_file.empty();
    return has_none ? ClassNames() : LoadClasses(options.graph_file);
  }
  ClassNames classes = LoadClasses(options.weights);
  // A checkpoint's lie in its run folder.
  const fs::path weights = fs::absolute(options.weights);
  if (classes.empty() && weights.filename().string().starts_with("checkpoint-")) {
    classes = LoadClasses(weights.parent_path());
  }
  return classes;
}

ClassNames ModelClasses(const ModelDataOptions& options, const Session& session) {
  ClassNames classes = GivenClasses(options, session.inputs());
  classes.merge(KeptClasses(options));
  return classes;
}

Dataset OpenWithClasses(const ModelDataOptions& options, const std::vector<std::string>& sources,
                        DataSplit split, const ClassNames& classes) {
  DataOptions reading = options.reading;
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
  if (found > expected) Fail("{}", facts);
  if (found < expected && needs_all && !known.contains(input)) {
    Fail("{}; list those that it was trained on, in order, with --classes", facts);
  }
}

bool AreAmong(const std::vector<std::string>& names, const std::vector<std::string>& all) {
  const KnownClasses known(all);
  return std::ranges::all_of(names, [&](const std::string& name) { return !!known.Find(name); });
}

// Training goes on with the model's numbers for its classes, unless the data has other classes.
Dataset OpenNumberedAsBefore(const ModelDataOptions& options, const Session& session,
                             const std::vector<std::string>& sources) {
  ClassNames classes = GivenClasses(options, session.inputs());
  Dataset data = OpenWithClasses(options, sources, DataSplit::kTrain, classes);
  const ClassNames own = data.classes();
  bool renumber = false;
  for (const auto& [input, names] : KeptClasses(options)) {
    if (!own.contains(input) || own.at(input) == names || !AreAmong(own.at(input), names)) continue;
    renumber |= classes.emplace(input, names).second;
  }
  return renumber ? OpenWithClasses(options, sources, DataSplit::kTrain, classes) : data;
}

Dataset OpenWithOrWithoutLabels(const ModelDataOptions& options,
                                const std::vector<std::string>& sources, ClassNames classes) {
  try {
    return OpenWithClasses(options, sources, DataSplit::kTrain, classes);
  } catch (const InputError&) {
    if (classes.erase("labels") == 0) throw;
    const Dataset all = OpenWithClasses(options, sources, DataSplit::kTrain, classes);
    Dataset unlabelled;
    for (const auto& [name, array] : all.arrays()) {
      if (name == "labels" && array.table) throw;
      if (name != "labels") unlabelled.Add(name, array);
    }
    return unlabelled;
  }
}

template <typename... Args>
void Tell(const ModelDataOptions& options, fmt::format_string<Args...> format, Args&&... args) {
  if (options.on_note) options.on_note(Printable(fmt::format(format, std::forward<Args>(args)...)));
}

void NoteFiles(const Dataset& data, const ModelDataOptions& options) {
  std::set<std::pair<std::string, std::string>> told;
  for (const auto& [name, array] : data.arrays()) {
    if (!array.note.empty() && told.emplace(array.file, array.note).second) {
      Tell(options, "{}: {}", array.file, array.note);
    }
    if (array.table) {
      Tell(options, "  '{}' is column{} {}", name, array.table->columns.size() > 1 ? "s" : "",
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

void NoteClasses(const Dataset& data, const ModelDataOptions& options) {
  for (const auto& [name, classes] : data.classes()) {
    Tell(options, "classes of '{}': {}", name, ListClasses(classes));
  }
}

}  // namespace

TrainingData OpenToTrain(const Session& session, const std::vector<std::string>& sources,
                         const std::vector<std::string>& eval_sources,
                         const ModelDataOptions& options) {
  if (options.eval_fraction != 0 && !eval_sources.empty()) {
    Fail("give --eval-data or --eval-fraction, not both");
  }
  const Dataset data = OpenNumberedAsBefore(options, session, sources);
  CheckClassCount(data, session, {}, /*needs_all=*/false);
  ReviewData(data, options);
  NoteClasses(data, options);
  if (options.eval_fraction != 0) {
    auto [train, eval] = data.HoldOut(options.eval_fraction, session.options().seed);
    return {std::move(train), std::move(eval)};
  }
  std::vector<std::string> tests = eval_sources;
  if (tests.empty()) std::ranges::copy_if(sources, std::back_inserter(tests), HasTestSet);
  ClassNames classes = data.classes();
  classes.merge(GivenClasses(options, session.inputs()));
  Dataset eval = OpenWithClasses(options, tests, DataSplit::kTest, classes);
  CheckClassCount(eval, session, classes, /*needs_all=*/true);
  ExpectColumnsInOneOrder(data, eval);
  NoteFiles(eval, options);
  return {data, std::move(eval)};
}

Dataset OpenToEvaluate(const Session& session, const std::vector<std::string>& sources,
                       const ModelDataOptions& options, DataSplit split) {
  const ClassNames known = ModelClasses(options, session);
  Dataset data = OpenWithClasses(options, sources, split, known);
  const bool is_trained = !options.weights.empty() || Extension(options.graph_file) == ".onnx";
  CheckClassCount(data, session, known, is_trained);
  ReviewData(data, options);
  NoteClasses(data, options);
  if (options.eval_fraction == 0) return data;
  return data.HoldOut(options.eval_fraction, session.options().seed).second;
}

Dataset OpenToPredict(const Session& session, const std::vector<std::string>& sources,
                      const ModelDataOptions& options) {
  Dataset data = OpenWithOrWithoutLabels(options, sources, ModelClasses(options, session));
  ReviewData(data, options);
  return data;
}

std::vector<std::string> ClassesToPredict(const Session& session, const ModelDataOptions& options) {
  const ClassNames classes = ModelClasses(options, session);
  const auto found = classes.size() == 1 ? classes.begin() : classes.find("labels");
  if (found == classes.end() || found->second.empty()) return {};
  Tell(options, "classes: {}", ListClasses(found->second));
  return found->second;
}

void ReviewData(const Dataset& data, const ModelDataOptions& options) {
  NoteFiles(data, options);
  const ImageOptions& images = options.reading.images;
  const bool has_images = std::ranges::any_of(data.arrays(), [](const auto& entry) {
    return entry.second.source && !entry.second.source->RowName(0).empty();
  });
  if (!has_images && images != ImageOptions()) {
    Fail("the flags for images work on a folder of JPEG or PNG files, but the data has none");
  }
  if (has_images && images.mean.empty() && images.deviation.empty() &&
      Extension(options.graph_file) == ".onnx") {
    Tell(options,
         "note: pixels are 0 to 255; for 0 to 1 add --image-std 1, or give the model's own "
         "--image-mean and --image-std");
  }
}

}  // namespace gr
