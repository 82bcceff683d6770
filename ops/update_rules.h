// The optimizers' settings, and their arithmetic for one element.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "graphrun/ops/host_device.h"

#pragma GCC visibility push(default)
namespace gr {

class OpContext;

class Attrs;
struct AttrDef;

struct SgdRule {
  double momentum = 0;
  bool nesterov = false;
  // Times the variable, added to the gradient.
  double weight_decay = 0;
};

struct AdamRule {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  // Keras adds epsilon before the bias correction of the square, and PyTorch after it.
  bool keras_epsilon = false;
  double weight_decay = 0;
  // AdamW: the decay shrinks the variable itself, and does not pass through the moments.
  bool decoupled_decay = false;
  // An element whose gradient is exactly 0 keeps its value and its moments.
  bool lazy = false;
};

// From the attributes of an ApplySgd or ApplyAdam node.
SgdRule SgdRuleOf(const Attrs& attrs);
AdamRule AdamRuleOf(const Attrs& attrs);
std::vector<AttrDef> AdamAttrDefs();
void ExpectAdamSettings(const OpContext& context);

template <typename T>
struct SgdStep {
  GRAPHRUN_HOST_DEVICE SgdStep(const SgdRule& rule, double rate, double scale)
      : rate(rate),
        scale(scale),
        decay(rule.weight_decay),
        momentum(rule.momentum),
        nesterov(rule.nesterov) {}

  // `velocity` is null if there is no momentum.
  GRAPHRUN_HOST_DEVICE void operator()(T& variable, T* velocity, T gradient) const {
    T direction = gradient * scale;
    if (decay != 0) direction += decay * variable;
    if (velocity != nullptr) {
      *velocity = momentum * *velocity + direction;
      direction = nesterov ? direction + momentum * *velocity : *velocity;
    }
    variable -= rate * direction;
  }

  T rate, scale, decay, momentum;
  bool nesterov;
};

template <typename T>
struct AdamStep {
  GRAPHRUN_HOST_DEVICE AdamStep(const AdamRule& rule, double rate, double scale, int64_t t)
      : scale(scale),
        decay(rule.decoupled_decay ? 0 : rule.weight_decay),
        shrink(rule.decoupled_decay ? 1 - rate * rule.weight_decay : 1),
        beta1(rule.beta1),
        beta2(rule.beta2),
        rest1(1 - rule.beta1),
        rest2(1 - rule.beta2),
        lazy(rule.lazy) {
    const double root = std::sqrt(1 - std::pow(rule.beta2, static_cast<double>(t)));
    size = rate * root / (1 - std::pow(rule.beta1, static_cast<double>(t)));
    epsilon = rule.keras_epsilon ? rule.epsilon : rule.epsilon * root;
  }

  GRAPHRUN_HOST_DEVICE void operator()(T& variable, T& mean, T& square, T gradient) const {
    if (lazy && gradient == 0) return;
    T g = gradient * scale;
    if (decay != 0) g += decay * variable;
    mean = beta1 * mean + rest1 * g;
    square = beta2 * square + rest2 * (g * g);
    variable = shrink * variable - size * mean / (std::sqrt(square) + epsilon);
  }

  T scale, decay, shrink, beta1, beta2, rest1, rest2, size, epsilon;
  bool lazy;
};

}  // namespace gr
#pragma GCC visibility pop
