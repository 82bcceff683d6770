// How tables and images become a model's inputs. docs/formats.md describes its JSON. Not part of
// the public API.
#pragma once

#include "graphrun/base/text.h"
#include "graphrun/data/dataset.h"

namespace gr {

inline constexpr int kInputRecipeVersion = 1;

// Each part is by the input's name.
struct InputRecipe {
  ColumnNames columns;
  // Without what only training does to them.
  std::map<std::string, ImageOptions> images;
  ClassNames classes;
  std::map<std::string, ColumnCodings> codings;

  // Takes over how `data` was read for these inputs. What it does not tell, as arrays tell nothing,
  // stays.
  void Record(const Dataset& data, const std::map<std::string, TensorType>& inputs);
};

// An empty recipe is "". Equal recipes give equal text.
std::string ToText(const InputRecipe& recipe);
InputRecipe ParseInputRecipe(const std::string& text);

// For a person: rows of an input, a part, and its value.
TextTable DescribeInputRecipe(const std::string& text);
// As the flags that would say it.
std::string ImageFlags(const ImageOptions& images);

}  // namespace gr
