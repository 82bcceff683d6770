#include "graphrun/data/input_recipe.h"

#include <fmt/format.h>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/classes.h"
#include "graphrun/data/examples.h"
#include "graphrun/data/json.h"
#include "graphrun/data/table_origin.h"

namespace gr {
namespace {

using Json = nlohmann::json;

Json ImageJson(const ImageOptions& images) {
  Json image = {{"height", images.height}, {"width", images.width}};
  if (images.channels_first) image["channels_first"] = *images.channels_first;
  if (images.resize > 0) image["resize"] = images.resize;
  if (!images.mean.empty()) image["mean"] = images.mean;
  if (!images.deviation.empty()) image["std"] = images.deviation;
  return image;
}

int64_t ImageSize(const Json& size) {
  if (!size.is_number_unsigned()) Fail("its input recipe has a size that is no whole number");
  return size.get<int64_t>();
}

ImageOptions ImageFrom(const Json& image) {
  ImageOptions images = {.height = ImageSize(image.at("height")),
                         .width = ImageSize(image.at("width")),
                         .mean = image.value("mean", std::vector<double>()),
                         .deviation = image.value("std", std::vector<double>())};
  if (image.contains("channels_first")) images.channels_first = image["channels_first"].get<bool>();
  if (image.contains("resize")) images.resize = ImageSize(image["resize"]);
  return images;
}

Json CodingJson(const ColumnCoding& coding) {
  Json json = coding.categories.empty() ? Json{{"mean", coding.mean}, {"std", coding.deviation}}
                                        : Json{{"categories", coding.categories}};
  if (coding.fill) json["fill"] = *coding.fill;
  return json;
}

ColumnCoding CodingFrom(const Json& json) {
  ColumnCoding coding = {json.value("categories", std::vector<std::string>()),
                         {},
                         json.value("mean", 0.0),
                         json.value("std", 1.0)};
  if (json.contains("fill")) coding.fill = json["fill"].get<double>();
  if (!(coding.deviation > 0)) Fail("its input recipe has a deviation that is not positive");
  return coding;
}

InputRecipe RecipeFrom(const Json& json) {
  if (json.at("version") != kInputRecipeVersion) {
    Fail("its input recipe has the version {}, but this release reads up to {}",
         json["version"].dump(), kInputRecipeVersion);
  }
  InputRecipe recipe;
  for (const auto& [input, parts] : json.at("inputs").get_ref<const Json::object_t&>()) {
    for (const Json& column : parts.value("columns", Json::array())) {
      recipe.columns[input].push_back(column.at("name").get<std::string>());
    }
    for (const Json& coding : parts.value("coding", Json::array()))
      recipe.codings[input].push_back(CodingFrom(coding));
    if (parts.contains("image")) recipe.images[input] = ImageFrom(parts["image"]);
    if (parts.contains("classes")) parts["classes"].get_to(recipe.classes[input]);
  }
  return recipe;
}

ImageOptions SettledImages(const Dataset::Array& array, const TensorType& input) {
  try {
    ImageOptions settled = array.source->For(input)->image_options().value_or(ImageOptions());
    settled.crop.reset();
    settled.flip = false;
    return settled;
  } catch (const Error&) {
    RethrowAt(array.file, std::current_exception());
  }
}

}  // namespace

void InputRecipe::Record(const Dataset& data, const std::map<std::string, TensorType>& inputs) {
  for (const auto& [name, array] : data.arrays()) {
    const std::string input = InputFor(name, data, inputs);
    if (!inputs.contains(input)) continue;
    if (array.table && !array.table->names.empty()) columns[input] = array.table->names;
    if (array.table) codings.erase(input);
    if (array.table && !array.table->codings.empty()) codings[input] = array.table->codings;
    if (!array.classes.empty()) classes[input] = array.classes;
    if (array.source && array.source->image_options()) {
      images[input] = SettledImages(array, inputs.at(input));
    }
  }
}

std::string ToText(const InputRecipe& recipe) {
  const DefaultFloatMode float_mode;
  Json inputs;
  for (const auto& [input, names] : recipe.columns) {
    for (const std::string& name : names) inputs[input]["columns"].push_back({{"name", name}});
  }
  for (const auto& [input, codings] : recipe.codings) {
    for (const ColumnCoding& coding : codings)
      inputs[input]["coding"].push_back(CodingJson(coding));
  }
  for (const auto& [input, images] : recipe.images) inputs[input]["image"] = ImageJson(images);
  for (const auto& [input, names] : recipe.classes) inputs[input]["classes"] = names;
  if (inputs.empty()) return "";
  const Json json = {{"version", kInputRecipeVersion}, {"inputs", inputs}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

InputRecipe ParseInputRecipe(const std::string& text) {
  if (text.empty()) return {};
  const DefaultFloatMode float_mode;
  try {
    return RecipeFrom(ParseJson(text));
  } catch (const Json::exception&) {
    Fail("its input recipe is damaged: expected JSON as docs/formats.md describes it");
  }
}

TextTable DescribeInputRecipe(const std::string& text) {
  const InputRecipe recipe = ParseInputRecipe(text);
  TextTable rows;
  for (const auto& [input, names] : recipe.columns) rows.push_back({input, "columns", Join(names)});
  for (const auto& [input, codings] : recipe.codings)
    rows.push_back({input, "coding", Describe(codings)});
  for (const auto& [input, images] : recipe.images) {
    rows.push_back({input, "images", ImageFlags(images)});
  }
  for (const auto& [input, names] : recipe.classes) {
    rows.push_back({input, "classes", ListClasses(names)});
  }
  return rows;
}

std::string ImageFlags(const ImageOptions& images) {
  std::vector<std::string> flags;
  if (images.height > 0) {
    flags.push_back(fmt::format("--image-size {}x{}", images.height, images.width));
  }
  if (images.channels_first) {
    flags.emplace_back(*images.channels_first ? "--channels first" : "--channels last");
  }
  if (images.resize > 0) flags.push_back(fmt::format("--resize {}", images.resize));
  if (!images.mean.empty()) {
    flags.push_back(fmt::format("--image-mean {}", fmt::join(images.mean, ",")));
  }
  if (!images.deviation.empty()) {
    flags.push_back(fmt::format("--image-std {}", fmt::join(images.deviation, ",")));
  }
  return Join(flags, " ");
}

}  // namespace gr
