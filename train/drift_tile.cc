#include "graphrun/train/drift_tile.h"

#include <bit>

#include "graphrun/graph/builder.h"
#include "graphrun/graph/kernel.h"
#include "graphrun/ops/analog_pcm.h"
#include "graphrun/runtime/cpu/kernels/random_simd.h"

namespace gr {
namespace {

// The weight that the largest conductance stands for.
double FullScale(const Tensor& weights) {
  double peak = 1e-7;
  for (const double weight : weights.values<double>()) peak = std::max(peak, std::abs(weight));
  return peak;
}

std::vector<float> Normals(const RandomKey& key, int64_t row, int64_t count) {
  std::vector<float> values(count);
  cpu::DrawNormals(key, row, 0, count, values.data());
  return values;
}

}  // namespace

PcmTile::PcmTile(const Tensor& weights, const AnalogSettings& settings, const RandomKey& key,
                 int64_t number)
    : settings_(settings),
      key_(key),
      number_(number),
      programmed_(weights.type()),
      exponents_(2 * weights.elements()) {
  const PcmModel& model = settings.pcm;
  const double full = FullScale(weights);
  const std::span<const double> targets = weights.values<double>();
  const std::vector<float> noise = Normals(KeyFor(Draw::kProgram), number, 4 * weights.elements());
  const pcm::Exponent at_zero = pcm::ExponentFor(0);
  auto* programmed = programmed_.data<double>();
  for (size_t device = 0; device < exponents_.size(); ++device) {
    const double sign = device % 2 == 0 ? 1 : -1;
    const double target = std::max(sign * targets[device / 2], 0.0) / full;
    const double error = pcm::ProgrammingSpread(target) * noise[2 * device];
    programmed[device / 2] += sign * full * std::max(target + model.prog_noise_scale * error, 0.0);
    const auto [mean, spread] = target == 0 ? at_zero : pcm::ExponentFor(target);
    exponents_[device] =
        static_cast<float>(model.drift_scale * std::abs(mean + spread * noise[2 * device + 1]));
  }
  if (model.drift_compensation) baseline_ = Readout(programmed_, KeyFor(Draw::kBaseline));
}

PcmTile::Reading PcmTile::ReadAfter(double seconds) const {
  const PcmModel& model = settings_.pcm;
  const double full = FullScale(programmed_);
  const double log_age = std::log1p(seconds / model.t_0);
  const double read_noise = model.read_noise_scale * pcm::ReadNoiseOfTime(model, seconds);
  const std::span<const double> programmed = programmed_.values<double>();
  const std::vector<float> noise =
      Normals(KeyFor(Draw::kRead, seconds), number_, programmed_.elements());
  Reading reading = {Tensor(programmed_.type())};
  auto* weights = reading.weights.data<double>();
  // As in aihwkit, the programmed weight is laid on its pair afresh, which leaves one device at 0.
  for (size_t i = 0; i < programmed.size(); ++i) {
    const double exponent = exponents_[2 * i + (programmed[i] < 0 ? 1 : 0)];
    const double spread = read_noise * pcm::ReadNoiseOfConductance(std::abs(programmed[i]) / full);
    weights[i] =
        programmed[i] * std::exp(-exponent * log_age) * std::max(1 + spread * noise[i], 0.0);
  }
  if (model.drift_compensation) {
    reading.compensation = baseline_ / Readout(reading.weights, KeyFor(Draw::kReadout, seconds));
  }
  return reading;
}

RandomKey PcmTile::KeyFor(Draw draw, double seconds) const {
  const auto time = std::bit_cast<uint64_t>(seconds + 0.0);
  const RandomKey purpose = {key_.seed, static_cast<uint32_t>(time), static_cast<uint32_t>(draw)};
  const RandomBlock mixed = DrawBlock(purpose, static_cast<int64_t>(time >> 32), number_);
  return {uint64_t{mixed.words[0]} << 32 | mixed.words[1], key_.counter, key_.stream};
}

double PcmTile::Readout(const Tensor& weights, const RandomKey& key) const {
  // So that a tile of any height needs little memory.
  constexpr int64_t kRowsAtOnce = 512;
  const int64_t height = weights.shape()[0];
  const int64_t width = weights.shape()[1];
  Attrs attrs = AnalogAttrs(settings_);
  attrs.Set("stream", int64_t{key.stream});
  attrs.Set("batch_axis", int64_t{0});
  const Tensor tile = weights.ConvertedTo(kFloat32);
  const Tensor ones = Tensor::Of({1, width}, std::vector<float>(width, 1));
  const Tensor random = Tensor::Of<int64_t>({2}, {static_cast<int64_t>(key.seed), key.counter});

  double sum = 0;
  for (int64_t first = 0; first < height; first += kRowsAtOnce) {
    Tensor identity(kFloat32, {std::min(kRowsAtOnce, height - first), height});
    for (int64_t i = 0; i < identity.shape()[0]; ++i) identity.Set(i * height + first + i, 1);
    std::vector<Tensor> inputs = {identity, tile, ones, random, Tensor::Of<int64_t>({}, {first})};
    Graph graph;
    std::vector<Value> values;
    values.reserve(inputs.size());
    for (const Tensor& input : inputs) {
      values.push_back(graph.Input(std::to_string(values.size()), input.dtype(), input.shape()));
    }
    const Value product = graph.Add("AnalogMatMul", values, attrs);
    const Tensor y = RunKernel(CpuKernels(), {graph.def(), product.node()}, inputs)[0];
    for (const float value : y.values<float>()) sum += std::abs(value);
  }
  return std::max(sum / static_cast<double>(weights.elements()), 1e-4);
}

}  // namespace gr
