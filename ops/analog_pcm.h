// The statistics of a phase-change device, as aihwkit's PCMLikeNoiseModel has them. Conductances
// are shares of the largest, 25 µS. Not part of the public API.
#pragma once

#include <algorithm>
#include <cmath>

#include "graphrun/ops/analog.h"

namespace gr::pcm {

// The standard deviation of what programming gives for the target `g`.
inline double ProgrammingSpread(double g) { return (0.26348 + (1.965 - 1.1731 * g) * g) / 25; }

// A device's drift exponent is the magnitude of a normal value.
struct Exponent {
  double mean, spread;
};

inline Exponent ExponentFor(double target) {
  const double log = std::log(std::max(target, 1e-7));
  return {std::clamp(0.0244 - 0.0155 * log, 0.049, 0.1),
          std::clamp(-0.0059 - 0.0125 * log, 0.008, 0.045)};
}

// The relative read noise is the product of these two: of the conductance before any drift, and of
// the time since programming.
inline double ReadNoiseOfConductance(double g) {
  return std::min(0.2, 0.0088 / std::max(std::pow(g, 0.65), 0.001));
}

inline double ReadNoiseOfTime(const PcmModel& model, double seconds) {
  return std::sqrt(std::log((seconds + model.t_0 + model.t_read) / (2 * model.t_read)));
}

}  // namespace gr::pcm
