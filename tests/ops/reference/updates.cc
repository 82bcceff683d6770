// Writers of variables, and checks.
#include <algorithm>
#include <cmath>

#include "graphrun/ops/kernel_errors.h"
#include "tests/ops/reference/array.h"

namespace gr::testing::reference {
namespace {

// With no op, the value replaces the variable.
Formula Assign(const std::string& op) {
  return [op](const Attrs&, const Arrays& in) {
    if (in.size() > 2 && in[2].scalar() == 0) return Arrays{in[0]};
    return Arrays{op.empty() ? in[1] : Elementwise(op, {in[0], in[1]})};
  };
}

// Calls step(state, scaled gradient) for each element of each group of `written` variables and
// their gradient, unless the gate is false.
Arrays UpdateGroups(const Arrays& in, size_t scalars, size_t written,
                    const std::function<void(std::vector<Number>&, Number)>& step) {
  Arrays out;
  std::vector<Number> state(written);
  for (size_t first = scalars; first < in.size(); first += written + 1) {
    for (size_t k = 0; k < written; ++k) out.push_back(in[first + k]);
    if (in[0].scalar() == 0) continue;
    Array* group = &out[out.size() - written];
    for (size_t i = 0; i < group->values.size(); ++i) {
      for (size_t k = 0; k < written; ++k) state[k] = group[k].values[i];
      step(state, in[first + written].values[i] * in[2].scalar());
      for (size_t k = 0; k < written; ++k) group[k].values[i] = state[k];
    }
  }
  return out;
}

Arrays Sgd(const Attrs& attrs, const Arrays& in) {
  const Number rate = in[1].scalar();
  const Number momentum = attrs.GetFloat("momentum");
  const Number decay = attrs.GetFloat("weight_decay");
  const bool nesterov = attrs.GetBool("nesterov");
  return UpdateGroups(in, 3, momentum == 0 ? 1 : 2, [&](std::vector<Number>& state, Number g) {
    g += decay * state[0];
    if (momentum != 0) {
      state[1] = momentum * state[1] + g;
      g = nesterov ? g + momentum * state[1] : state[1];
    }
    state[0] -= rate * g;
  });
}

// Each form as its own documentation gives it.
Arrays Adam(const Attrs& attrs, const Arrays& in) {
  const Number rate = in[1].scalar();
  const Number beta1 = attrs.GetFloat("beta1");
  const Number beta2 = attrs.GetFloat("beta2");
  const Number epsilon = attrs.GetFloat("epsilon");
  const Number decay = attrs.GetFloat("weight_decay");
  const Number unbias1 = 1 - std::pow(beta1, in[3].scalar());
  const Number unbias2 = 1 - std::pow(beta2, in[3].scalar());
  const bool decoupled = attrs.GetBool("decoupled_decay");
  const bool keras = attrs.GetBool("keras_epsilon");
  return UpdateGroups(in, 4, 3, [&](std::vector<Number>& state, Number g) {
    if (attrs.GetBool("lazy") && g == 0) return;
    if (decoupled) {
      state[0] -= rate * decay * state[0];
    } else {
      g += decay * state[0];
    }
    const Number m = state[1] = beta1 * state[1] + (1 - beta1) * g;
    // A square that overflows the variable's type does so here too.
    const Number stored = Scalar("Mul", in[4].dtype, g, g);
    const Number square = std::isinf(stored) ? stored : g * g;
    const Number v = state[2] = beta2 * state[2] + (1 - beta2) * square;
    state[0] -= keras ? rate * std::sqrt(unbias2) / unbias1 * m / (std::sqrt(v) + epsilon)
                      : rate * (m / unbias1) / (std::sqrt(v / unbias2) + epsilon);
  });
}

bool Finite(const Array& x) {
  return std::all_of(x.values.begin(), x.values.end(), [](Number v) { return std::isfinite(v); });
}

}  // namespace

void AddUpdatesAndChecks(Formulas& formulas) {
  formulas["ReadVariable"] = [](const Attrs&, const Arrays& in) { return in; };
  formulas["Assign"] = Assign("");
  formulas["AssignAdd"] = Assign("Add");
  formulas["AssignSub"] = Assign("Sub");
  formulas["ApplySgd"] = Sgd;
  formulas["ApplyAdam"] = Adam;
  formulas["ApplyAdamToRows"] = [](const Attrs& attrs, const Arrays& in) {
    Arrays dense(in.begin(), in.begin() + 7);
    Array& gradient = dense.emplace_back(in[4].dtype, in[4].shape);
    const int64_t width = gradient.shape.elements(1, gradient.shape.rank());
    for (int64_t i = 0; i < in[7].size() && in[7].values[i] != -1; ++i) {
      std::copy_n(in[8].values.begin() + i * width, width,
                  gradient.values.begin() + static_cast<int64_t>(in[7].values[i]) * width);
    }
    return Adam(attrs, dense);
  };
  formulas["AllFinite"] = [](const Attrs&, const Arrays& in) {
    Array all(kBool, {});
    all.values[0] = std::all_of(in.begin(), in.end(), Finite);
    return Arrays{all};
  };
  formulas["CheckAllFinite"] = [](const Attrs& attrs, const Arrays& in) {
    if (!std::all_of(in.begin(), in.end(), Finite)) FailCheck(attrs.GetString("message"));
    Array result(kBool, {});
    result.values[0] = attrs.GetBool("gated") ? in.back().scalar() : 1;
    return Arrays{result};
  };
  formulas["CheckNumerics"] = [](const Attrs& attrs, const Arrays& in) {
    if (!Finite(in[0])) FailNumerics(attrs.GetString("message"));
    return in;
  };
  formulas["Check"] = [](const Attrs& attrs, const Arrays& in) {
    if (in[0].scalar() == 0) FailCheck(attrs.GetString("message"));
    return in;
  };
  formulas["CheckWeights"] = [](const Attrs&, const Arrays& in) {
    for (const Number weight : in[0].values) {
      if (!std::isfinite(weight) || weight < 0) FailWeight(static_cast<double>(weight));
    }
    return in;
  };
}

}  // namespace gr::testing::reference
