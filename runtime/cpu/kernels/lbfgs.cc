// Algorithms 7.4, 3.5 and 3.6 of Nocedal and Wright's "Numerical Optimization", turned inside out:
// where they would evaluate the loss, the kernel returns. Its constants and safeguards are those of
// PyTorch's LBFGS, so that the two take the same steps.
#include "graphrun/ops/lbfgs.h"

#include <cmath>
#include <span>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

using Vector = std::span<double>;
using Given = std::span<const double>;

// The sufficient decrease and the curvature that the strong Wolfe conditions ask for.
constexpr double kDecrease = 1e-4;
constexpr double kCurvature = 0.9;

// Four sums, so that the processor need not wait for each addition.
double Dot(Given a, Given b) {
  double sums[4] = {};
  size_t i = 0;
  for (; i + 4 <= a.size(); i += 4) {
    for (int k = 0; k < 4; ++k) sums[k] += a[i + k] * b[i + k];
  }
  for (; i < a.size(); ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

void AddScaled(Vector to, double factor, Given x) {
  for (size_t i = 0; i < to.size(); ++i) to[i] += factor * x[i];
}

double Largest(Given x) {
  double largest = 0;
  for (const double value : x) largest = std::max(largest, std::abs(value));
  return largest;
}

// On the line that is searched.
struct Point {
  double length, loss, slope;
};

// The minimum within [low, high] of the cubic that fits two points, or else the middle.
double CubicMinimum(const Point& a, const Point& b, double low, double high) {
  const auto [left, right] = a.length <= b.length ? std::pair(a, b) : std::pair(b, a);
  const double d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double d2 = std::sqrt(d1 * d1 - a.slope * b.slope);
  const double at =
      right.length - (right.length - left.length) *
                         ((right.slope + d2 - d1) / (right.slope - left.slope + 2 * d2));
  return std::isnan(at) ? (low + high) / 2 : std::min(std::max(at, low), high);
}

// The tensor `numbers`.
struct Numbers {
  static constexpr double kIdle = 0, kBracketing = 1, kZooming = 2;

  double phase;
  // Counts of the whole run, of this step and of this search.
  double all_iterations, entries, iterations, evaluations, trials;
  // Of the inverse Hessian's first guess.
  double scale;
  // The length that is being tried, or was taken last.
  double length;
  double is_near_an_end;
  // While it brackets, `low` is the trial before.
  Point start, low, high;
};
static_assert(sizeof(Numbers) == kLbfgsNumbers * sizeof(double));

class LbfgsRun {
 public:
  struct Settings {
    size_t size;
    int64_t slots;
    double iterations, least_gradient, least_change;
  };

  LbfgsRun(const KernelArgs& args, const Settings& settings)
      : args_(args),
        is_(settings),
        x_(args.output<double>(), is_.size),
        origin_(Row(0)),
        direction_(Row(1)),
        at_start_(Row(2)),
        at_low_(Row(3)),
        at_high_(Row(4)) {
    std::memcpy(&n_, args.inputs[4], sizeof n_);
    std::copy_n(args.input<double>(2), is_.size, x_.begin());
    std::copy_n(args.input<double>(5), kLbfgsVectors * is_.size, origin_.begin());
    std::fill_n(args.output<double>(kLbfgsEntry), 2 * is_.size, 0);
    *args.output<int64_t>(kLbfgsSlot) = -1;
  }

  void Run() {
    if (!(n_.entries >= 0 && n_.entries < 0x1p53)) Fail("its state is damaged");
    const Given gradient(args_.input<double>(3), is_.size);
    const double loss = *args_.input<double>(1);
    const bool is_finite = std::isfinite(loss) &&
                           std::ranges::all_of(gradient, [](double g) { return std::isfinite(g); });
    if (n_.phase == Numbers::kIdle) {
      if (!is_finite) Fail<NumericsError>("the loss or a gradient is not finite");
      n_.iterations = 0;
      n_.evaluations = 1;
      if (Largest(gradient) > is_.least_gradient) StartSearch(loss, gradient);
    } else {
      // A trial that overflows has just gone too far.
      const Point trial = is_finite ? Point{n_.length, loss, Dot(gradient, direction_)}
                                    : Point{n_.length, HUGE_VAL, NAN};
      ++n_.trials;
      n_.phase == Numbers::kBracketing ? Bracket(trial, gradient) : Zoom(trial, gradient);
    }
    std::memcpy(args_.outputs[kLbfgsNewNumbers], &n_, sizeof n_);
    *args_.output<double>(kLbfgsAgain) = n_.phase != Numbers::kIdle;
  }

 private:
  Vector Row(int i) const {
    return {args_.output<double>(kLbfgsNewVectors) + i * is_.size, is_.size};
  }
  double MostEvaluations() const { return std::floor(is_.iterations * 5 / 4); }
  // A search may take the evaluations that the step has left, and one more.
  bool IsOutOfTrials() const { return n_.trials > MostEvaluations() - n_.evaluations; }

  // Part 0 is the move, and part 1 the gradient's change.
  Given Entry(int64_t number, int part) const {
    const int64_t slot = number % is_.slots;
    const bool is_new = slot == *args_.output<int64_t>(kLbfgsSlot);
    const double* entry = is_new ? args_.output<double>(kLbfgsEntry)
                                 : args_.input<double>(static_cast<int>(kLbfgsHistory + slot));
    return {entry + part * is_.size, is_.size};
  }

  void Remember(Given gradient) {
    const Vector move(args_.output<double>(kLbfgsEntry), is_.size);
    const Vector change(move.data() + is_.size, is_.size);
    for (size_t i = 0; i < is_.size; ++i) {
      move[i] = direction_[i] * n_.length;
      change[i] = gradient[i] - at_start_[i];
    }
    const double curvature = Dot(move, change);
    if (curvature <= 1e-10) return;
    *args_.output<int64_t>(kLbfgsSlot) = static_cast<int64_t>(n_.entries++) % is_.slots;
    n_.scale = curvature / Dot(change, change);
  }

  // The two-loop recursion.
  void FindDirection(Given gradient) {
    auto* const factors = static_cast<std::pair<double, double>*>(args_.scratch);
    const auto end = static_cast<int64_t>(n_.entries);
    const int64_t first = std::max<int64_t>(end - is_.slots, 0);
    std::ranges::transform(gradient, direction_.begin(), std::negate());
    for (int64_t k = end - 1; k >= first; --k) {
      auto& [inverse, share] = factors[k - first];
      inverse = 1 / Dot(Entry(k, 0), Entry(k, 1));
      share = Dot(Entry(k, 0), direction_) * inverse;
      AddScaled(direction_, -share, Entry(k, 1));
    }
    for (double& element : direction_) element *= n_.scale;
    for (int64_t k = first; k < end; ++k) {
      const auto [inverse, share] = factors[k - first];
      AddScaled(direction_, share - Dot(Entry(k, 1), direction_) * inverse, Entry(k, 0));
    }
  }

  void StartSearch(double loss, Given gradient) {
    ++n_.iterations;
    double length = *args_.input<double>(0);
    if (n_.all_iterations++ == 0) {
      n_.scale = 1;
      double sum = 0;
      for (const double element : gradient) sum += std::abs(element);
      length *= std::min(1.0, 1 / sum);
    } else {
      Remember(gradient);
    }
    FindDirection(gradient);
    std::ranges::copy(gradient, at_start_.begin());
    n_.start = n_.low = {0, loss, Dot(gradient, direction_)};
    n_.length = 0;
    if (!(n_.start.slope <= -is_.least_change)) return;
    std::ranges::copy(x_, origin_.begin());
    std::ranges::copy(at_start_, at_low_.begin());
    n_.trials = n_.is_near_an_end = 0;
    n_.phase = Numbers::kBracketing;
    MoveTo(length);
  }

  void MoveTo(double length) {
    n_.length = length;
    std::ranges::copy(origin_, x_.begin());
    AddScaled(x_, length, direction_);
  }

  bool DecreasesEnough(const Point& trial) const {
    return trial.loss <= n_.start.loss + kDecrease * trial.length * n_.start.slope;
  }
  bool IsFlatEnough(const Point& trial) const {
    return std::abs(trial.slope) <= -kCurvature * n_.start.slope;
  }

  void SetLow(const Point& trial, Given gradient) {
    n_.low = trial;
    std::ranges::copy(gradient, at_low_.begin());
  }

  // Of the two ends, the one with the smaller loss is `low`.
  void SetHigh(const Point& trial, Given gradient) {
    n_.high = trial;
    std::ranges::copy(gradient, at_high_.begin());
    if (n_.low.loss <= n_.high.loss) return;
    std::swap(n_.low, n_.high);
    std::ranges::swap_ranges(at_low_, at_high_);
  }

  // Goes further until a minimum lies between two trials.
  void Bracket(const Point& trial, Given gradient) {
    const bool has_passed = !DecreasesEnough(trial) || (n_.trials > 2 && trial.loss >= n_.low.loss);
    if (IsOutOfTrials()) {
      SetLow(n_.start, at_start_);
      SetHigh(trial, gradient);
      EndSearch();
    } else if (!has_passed && IsFlatEnough(trial)) {
      SetLow(trial, gradient);
      EndSearch();
    } else if (has_passed || trial.slope >= 0) {
      SetHigh(trial, gradient);
      TryBetween();
    } else {
      const double least = trial.length + 0.01 * (trial.length - n_.low.length);
      MoveTo(CubicMinimum(n_.low, trial, least, 10 * trial.length));
      SetLow(trial, gradient);
    }
  }

  void Zoom(const Point& trial, Given gradient) {
    if (!DecreasesEnough(trial) || trial.loss >= n_.low.loss) {
      SetHigh(trial, gradient);
      return TryBetween();
    }
    const bool is_done = IsFlatEnough(trial);
    if (!is_done && trial.slope * (n_.high.length - n_.low.length) >= 0) {
      n_.high = n_.low;
      std::ranges::copy(at_low_, at_high_.begin());
    }
    SetLow(trial, gradient);
    is_done ? EndSearch() : TryBetween();
  }

  void TryBetween() {
    const auto [left, right] = std::minmax({n_.low.length, n_.high.length});
    if (IsOutOfTrials() || (right - left) * Largest(direction_) < is_.least_change)
      return EndSearch();
    double length = CubicMinimum(n_.low, n_.high, left, right);
    // Twice near an end, the bracket would hardly shrink.
    const double margin = 0.1 * (right - left);
    const bool is_near = std::min(right - length, length - left) < margin;
    const bool is_pushed = is_near && (n_.is_near_an_end != 0 || length >= right || length <= left);
    if (is_pushed) length = right - length < length - left ? right - margin : left + margin;
    n_.is_near_an_end = is_near && !is_pushed;
    n_.phase = Numbers::kZooming;
    MoveTo(length);
  }

  void EndSearch() {
    MoveTo(n_.low.length);
    n_.phase = Numbers::kIdle;
    n_.evaluations += n_.trials;
    const bool has_stalled = Largest(at_low_) <= is_.least_gradient ||
                             Largest(direction_) * n_.length <= is_.least_change ||
                             std::abs(n_.low.loss - n_.start.loss) < is_.least_change;
    if (n_.iterations < is_.iterations && n_.evaluations < MostEvaluations() && !has_stalled)
      StartSearch(n_.low.loss, at_low_);
  }

  const KernelArgs& args_;
  const Settings& is_;
  Numbers n_{};
  const Vector x_;
  // The tensor `vectors`: where the search started, its direction, and the gradients at three
  // points.
  const Vector origin_, direction_, at_start_, at_low_, at_high_;
};

Kernel MakeLbfgsStep(const OpContext& context) {
  const Attrs& attrs = context.attrs();
  const LbfgsRun::Settings settings = {
      static_cast<size_t>(context.input(2).shape[0]), context.input_count() - kLbfgsHistory,
      static_cast<double>(attrs.GetInt("iterations")), attrs.GetFloat("least_gradient"),
      attrs.GetFloat("least_change")};
  return {[settings](const KernelArgs& args) { LbfgsRun(args, settings).Run(); },
          settings.slots * sizeof(std::pair<double, double>)};
}

const KernelFamily kLbfgsKernels(CpuKernels(), {{"LbfgsStep", MakeLbfgsStep}});

}  // namespace
}  // namespace gr::cpu
