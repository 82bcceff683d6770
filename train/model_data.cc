#include "graphrun/train/model_data.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/base/text.h"
#include "graphrun/data/classes.h"
#include "graphrun/data/row_source.h"
#include "graphrun/data/table_origin.h"
#include "graphrun/data/tables/columns.h"
#include "graphrun/data/tables/decode.h"
#include "graphrun/train/apply_recipe.h"
#include "graphrun/train/checkpoint/saved_weights.h"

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

InputRecipe RecipeOf(const Session& session, const ModelDataOptions& options) {
  const std::string& own = session.input_recipe();
  const bool is_graphs = own == session.graph().defaults.input_recipe;
  return ParseInputRecipe(is_graphs ? FindInputRecipe(own, options) : own);
}

Dataset OpenByRecipe(const Session& session, const ModelDataOptions& options,
                     const std::vector<std::string>& sources, DataSplit split,
                     const InputRecipe& recipe, bool learns = false) {
  DataOptions reading = options.reading;
  reading.codings.merge(std::map(recipe.codings));
  reading.fitting = {learns, options.eval_fraction, session.options().seed};
  reading.classes = recipe.classes;
  reading.columns.merge(ColumnNames(recipe.columns));
  return WithImageRecipe(OpenData(sources, reading, split), recipe, reading.images,
                         session.inputs());
}

InputRecipe WithGivenClasses(InputRecipe recipe, const Session& session,
                             const ModelDataOptions& options) {
  for (const auto& [input, names] : GivenClasses(options, session.inputs())) {
    recipe.classes[input] = names;
  }
  return recipe;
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
  const int64_t expected = ClassesOfLoss(session.graph());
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
Dataset OpenNumberedAsBefore(const Session& session, const ModelDataOptions& options,
                             const std::vector<std::string>& sources, InputRecipe recipe) {
  const ClassNames kept = std::exchange(recipe.classes, GivenClasses(options, session.inputs()));
  Dataset data =
      OpenByRecipe(session, options, sources, DataSplit::kTrain, recipe, /*learns=*/true);
  const ClassNames own = data.classes();
  bool renumber = false;
  for (const auto& [input, names] : kept) {
    if (!own.contains(input) || own.at(input) == names || !AreAmong(own.at(input), names)) continue;
    renumber |= recipe.classes.emplace(input, names).second;
  }
  return renumber
             ? OpenByRecipe(session, options, sources, DataSplit::kTrain, recipe, /*learns=*/true)
             : data;
}

// So that names given for an array of class numbers are saved with the model.
Dataset WithClassNames(const Dataset& data, const ClassNames& classes) {
  Dataset named;
  for (auto [name, array] : data.arrays()) {
    if (!array.table && classes.contains(name)) array.classes = classes.at(name);
    named.Add(name, std::move(array));
  }
  return named;
}

Dataset OpenWithOrWithoutLabels(const Session& session, const ModelDataOptions& options,
                                const std::vector<std::string>& sources, InputRecipe recipe) {
  try {
    return OpenByRecipe(session, options, sources, DataSplit::kTrain, recipe);
  } catch (const InputError&) {
    if (recipe.classes.erase("labels") == 0) throw;
    const Dataset all = OpenByRecipe(session, options, sources, DataSplit::kTrain, recipe);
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

void ReviewFiles(const Dataset& data, const ModelDataOptions& options, bool knows_images) {
  NoteFiles(data, options);
  const ImageOptions& images = options.reading.images;
  const bool has_images = std::ranges::any_of(data.arrays(), [](const auto& entry) {
    return entry.second.source && entry.second.source->image_options();
  });
  if (!has_images && images != ImageOptions()) {
    Fail("the flags for images work on a folder of JPEG or PNG files, but the data has none");
  }
  if (has_images && !knows_images && images.mean.empty() && images.deviation.empty() &&
      Extension(options.graph_file) == ".onnx") {
    Tell(options,
         "note: pixels are 0 to 255; for 0 to 1 add --image-std 1, or give the model's own "
         "--image-mean and --image-std");
  }
}

// Also says where the options depart from the model's recipe.
void Review(const Dataset& data, const Session& session, const ModelDataOptions& options,
            const InputRecipe& recipe, bool learns) {
  ExpectRecipesColumns(data, recipe.columns, learns);
  for (const auto& [name, array] : data.arrays()) {
    const auto input = session.inputs().find(name);
    if (!array.table || input == session.inputs().end()) continue;
    try {
      array.table->CheckWords(input->second);
    } catch (const Error&) {
      RethrowAt(fmt::format("array '{}' in {}", name, array.file), std::current_exception());
    }
  }
  ReviewFiles(data, options, !recipe.images.empty());
  for (const auto& [name, array] : data.arrays()) {
    const ImageOptions* model = FindImageRecipe(recipe, name, data, session.inputs());
    if (model == nullptr) continue;
    const std::string used = ImageFlags(MergeImageOptions(options.reading.images, *model));
    if (used == ImageFlags(*model)) {
      Tell(options, "  read as the model was trained: {}", used);
    } else {
      Tell(options, "warning: images are read with {}, but the model was trained with {}", used,
           ImageFlags(*model));
    }
  }
  for (const auto& [input, names] : GivenClasses(options, session.inputs())) {
    if (!recipe.classes.contains(input) || recipe.classes.at(input) == names) continue;
    Tell(options, "warning: --classes replaces the model's own for '{}': {}", input,
         ListClasses(recipe.classes.at(input)));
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
  InputRecipe recipe = RecipeOf(session, options);
  const Dataset data = WithClassNames(OpenNumberedAsBefore(session, options, sources, recipe),
                                      GivenClasses(options, session.inputs()));
  Review(data, session, options, recipe, /*learns=*/true);
  CheckClassCount(data, session, {}, /*needs_all=*/false);
  NoteClasses(data, options);
  if (options.eval_fraction != 0) {
    auto [train, eval] = data.HoldOut(options.eval_fraction, session.options().seed);
    return {std::move(train), std::move(eval)};
  }
  std::vector<std::string> tests = eval_sources;
  if (tests.empty()) std::ranges::copy_if(sources, std::back_inserter(tests), HasTestSet);
  recipe = WithGivenClasses(recipe, session, options);
  recipe.Record(data, session.inputs());
  Dataset eval = OpenByRecipe(session, options, tests, DataSplit::kTest, recipe);
  CheckClassCount(eval, session, recipe.classes, /*needs_all=*/true);
  ExpectRecipesColumns(eval, recipe.columns, /*learns=*/false);
  NoteFiles(eval, options);
  return {data, std::move(eval)};
}

Dataset OpenToEvaluate(const Session& session, const std::vector<std::string>& sources,
                       const ModelDataOptions& options, DataSplit split) {
  const InputRecipe own = RecipeOf(session, options);
  const InputRecipe recipe = WithGivenClasses(own, session, options);
  Dataset data = OpenByRecipe(session, options, sources, split, recipe);
  const bool is_trained = !options.weights.empty() || Extension(options.graph_file) == ".onnx";
  CheckClassCount(data, session, recipe.classes, is_trained);
  Review(data, session, options, own, /*learns=*/false);
  NoteClasses(data, options);
  if (options.eval_fraction == 0) return data;
  return data.HoldOut(options.eval_fraction, session.options().seed).second;
}

Dataset OpenToPredict(const Session& session, const std::vector<std::string>& sources,
                      const ModelDataOptions& options) {
  const InputRecipe own = RecipeOf(session, options);
  Dataset data =
      OpenWithOrWithoutLabels(session, options, sources, WithGivenClasses(own, session, options));
  Review(data, session, options, own, /*learns=*/false);
  return data;
}

std::vector<std::string> ClassesToPredict(const Session& session, const ModelDataOptions& options) {
  const ClassNames classes = WithGivenClasses(RecipeOf(session, options), session, options).classes;
  const auto found = classes.size() == 1 ? classes.begin() : classes.find("labels");
  if (found == classes.end() || found->second.empty()) return {};
  Tell(options, "classes: {}", ListClasses(found->second));
  return found->second;
}

std::string FindInputRecipe(const std::string& graph_recipe, const ModelDataOptions& options) {
  if (!options.weights.empty()) {
    if (std::string recipe = ReadInputRecipe(options.weights); !recipe.empty()) return recipe;
  }
  if (!options.has_new_head) {
    if (options.graph_file.empty()) return graph_recipe;
    return WithClassesFile(graph_recipe, options.graph_file);
  }
  InputRecipe recipe = ParseInputRecipe(graph_recipe);
  recipe.columns.erase("labels");
  recipe.classes.erase("labels");
  return ToText(recipe);
}

void ReviewData(const Dataset& data, const ModelDataOptions& options) {
  ReviewFiles(data, options, /*knows_images=*/false);
}

}  // namespace gr
