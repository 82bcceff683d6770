#include <algorithm>
#include <cmath>

#include "tests/ops/reference/array.h"

namespace gr::testing::reference {
namespace {

// The plain ops that a fused attention stands for.
class PlainAttention {
 public:
  PlainAttention(const Formulas& formulas, const Attrs& attrs, const Arrays& in)
      : formulas_(formulas),
        attrs_(attrs),
        in_(in),
        q_(InOrder(in[0], 0)),
        k_(InOrder(in[1], 1)),
        v_(InOrder(in[2], 2)) {
    Array scores = Product(q_, k_, false, true);
    for (const int64_t kind : attrs.GetInts("steps")) {
      steps_.emplace_back(kind, random_);
      scores = Stepped(scores, kind, random_, false);
      random_ += kind < 3 ? 1 : 2;
    }
    p_ = formulas.at("Softmax")({}, {scores})[0];
    for (Number& weight : p_.values) {
      if (attrs.GetBool("guarded") && std::isnan(weight)) weight = 0;
    }
  }

  Arrays Forward() const { return {Stored(Product(Dropped(p_), v_, false, false), 3)}; }

  Arrays Backward() const {
    const Array dy = InOrder(in_.back(), 3);
    const Array dp = Dropped(Product(dy, v_, false, true));
    Array ds = p_;
    const int64_t keys = p_.shape.back();
    for (int64_t row = 0; row < p_.size(); row += keys) {
      Number dot = 0;
      for (int64_t j = row; j < row + keys; ++j) dot += dp.values[j] * p_.values[j];
      for (int64_t j = row; j < row + keys; ++j) ds.values[j] *= dp.values[j] - dot;
    }
    Array slopes = ds;
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      slopes = Stepped(slopes, step->first, step->second, true);
    }
    Arrays gradients = {Stored(Product(slopes, k_, false, false), 4),
                        Stored(Product(slopes, q_, true, false), 5),
                        Stored(Product(Dropped(p_), dy, true, false), 6)};
    if (attrs_.GetBool("gives_scores")) gradients.push_back(ds);
    return gradients;
  }

 private:
  Ints OrderOf(int64_t part) const {
    const auto first = attrs_.GetInts("orders").begin() + part * in_[0].shape.rank();
    return {first, first + in_[0].shape.rank()};
  }
  Array InOrder(const Array& x, int part) const {
    return formulas_.at("Transpose")({{"order", OrderOf(part)}}, {x})[0];
  }
  Array Stored(const Array& x, int part) const {
    const Ints order = OrderOf(part);
    Ints back(order.size());
    for (int axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;
    return formulas_.at("Transpose")({{"order", back}}, {x})[0];
  }
  Array Product(const Array& a, const Array& b, bool flip_a, bool flip_b) const {
    const Attrs how = {
        {"transpose_a", flip_a}, {"transpose_b", flip_b}, {"bfloat16", attrs_.GetBool("bfloat16")}};
    return formulas_.at("BatchMatMul")(how, {a, b})[0];
  }
  Array Dropped(const Array& x) const {
    if (attrs_.GetFloat("rate") == 0) return x;
    Array training(kBool, {});
    training.values = {1};
    return formulas_.at("Dropout")(attrs_, {x, in_[random_], in_[random_ + 1], training})[0];
  }
  Array Stepped(Array x, int64_t kind, int input, bool is_gradient) const {
    ForEachIndex(x.shape, [&](const Ints& at) {
      const Number operand = in_[input][at];
      if (kind == 0) x[at] *= operand;
      if (kind == 1) x[at] /= operand;
      if (kind == 2 && !is_gradient) x[at] += operand;
      if (kind > 2 && (operand != 0) == (kind == 4))
        x[at] = is_gradient ? 0 : in_[input + 1].scalar();
    });
    return x;
  }

  const Formulas& formulas_;
  const Attrs& attrs_;
  const Arrays& in_;
  Array q_, k_, v_, p_;
  // Each kind with its first input.
  std::vector<std::pair<int64_t, int>> steps_;
  int random_ = 3;
};

}  // namespace

void AddAttention(Formulas& formulas) {
  formulas["FusedAttention"] = [formulas](const Attrs& attrs, const Arrays& in) {
    return PlainAttention(formulas, attrs, in).Forward();
  };
  formulas["FusedAttentionGrad"] = [formulas](const Attrs& attrs, const Arrays& in) {
    return PlainAttention(formulas, attrs, in).Backward();
  };
}

}  // namespace gr::testing::reference
