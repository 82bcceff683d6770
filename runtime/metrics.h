#pragma once

#include <map>
#include <string>

#pragma GCC visibility push(default)
namespace gr {

// A weighted mean, or a plain sum, over any number of towers and steps.
struct Metric {
  // sum / weight, or 0 at weight 0. For a plain sum, the sum.
  double value = 0;
  // For a plain sum, the number of steps.
  double weight = 0;
  double sum = 0;
  bool is_mean = true;

  static Metric Mean(double sum, double weight);
  static Metric Sum(double sum);
  Metric& operator+=(const Metric& other);
};

using Metrics = std::map<std::string, Metric>;

// Adds each metric of `step` to the one of its name in `total`.
void Accumulate(Metrics& total, const Metrics& step);

}  // namespace gr
#pragma GCC visibility pop
