#include "graphrun/nn/analog/layers.h"

#include "graphrun/base/messages.h"
#include "graphrun/nn/analog/weights.h"
#include "graphrun/nn/constraints.h"
#include "graphrun/nn/support.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/random_source.h"

namespace gr::nn {
namespace {

// Before any node is added, so that a refused layer leaves nothing behind.
void CheckLayer(const std::string& name, const Shape& kernel, const AnalogDenseOptions& options) {
  try {
    if (kernel[0] < 1 || kernel[1] < 1) {
      Fail("it needs at least 1 input and 1 unit, not {} and {}", kernel[0], kernel[1]);
    }
    if (!options.init.kernel || !options.init.bias) Fail("it was given an empty InitRule");
    CheckAnalogSettings({options.forward, options.mapping, options.pcm}, kernel);
    CheckSettings(options.clip);
    CheckSettings(options.modifier);
  } catch (const InputError&) {
    RethrowAt(fmt::format("layer '{}'", name), std::current_exception());
  }
}

}  // namespace

Value AnalogDense(const std::string& name, const Value& x, int64_t units,
                  const AnalogDenseOptions& options) {
  const Fans fans = {ChannelsOf(x, name), units};
  CheckLayer(name, {fans.in, units}, options);
  Graph graph = x.graph();
  const std::string layer = graph.scope().prefix + name;
  const NameScope scope(graph, name);
  const VariableOptions trainable = {.dtype = x.dtype()};
  const Value kernel =
      graph.Variable("kernel", {fans.in, units}, options.init.kernel(fans), trainable);

  const TiledKernel tiles(kernel, options.mapping);
  if (options.clip.type != WeightClip::kNone) {
    Constrain(kernel, [&](const Value& updated) { return tiles.Clipped(updated, options.clip); });
  }
  const Value weights = tiles.Modified(options.modifier);

  const RandomSource source(x);
  Attrs attrs = AnalogAttrs({options.forward, options.mapping, options.pcm});
  for (const auto& [key, value] : source.attrs.entries()) attrs.Set(key, value);
  attrs.Set("layer", layer);
  Value y = graph.Add("AnalogMatMul", {x, weights, tiles.scale(), source.random, source.first_row},
                      std::move(attrs));
  if (!options.bias) return y;
  return y + graph.Variable("bias", {units}, options.init.bias(fans), trainable);
}

}  // namespace gr::nn
