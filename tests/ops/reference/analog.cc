#include <algorithm>
#include <cmath>

#include "tests/ops/reference/array.h"
#include "tests/ops/reference/philox.h"

namespace gr::testing::reference {
namespace {

// Where each part starts, and then the end.
Ints Cut(int64_t size, int64_t limit) {
  const int64_t parts = limit == 0 ? 1 : (size + limit - 1) / limit;
  Ints edges = {0};
  for (int64_t p = 0; p < parts; ++p) {
    edges.push_back(edges.back() + size / parts + (p < size % parts ? 1 : 0));
  }
  return edges;
}

class Tiles {
 public:
  Tiles(const Attrs& attrs, const Arrays& in)
      : attrs_(attrs),
        in_(in),
        exact_(attrs.GetBool("is_perfect")),
        rows_(Cut(in[1].shape[0], attrs.GetInt("max_input_size"))),
        columns_(Cut(in[1].shape[1], attrs.GetInt("max_output_size"))) {}

  Arrays Run() {
    const Shape lines(Ints(in_[0].shape.begin(), in_[0].shape.end() - 1));
    const int64_t parts = std::ssize(rows_) - 1;
    const int64_t width = columns_.back();
    Arrays out = {Array(in_[0].dtype, Extended(lines, {width})),
                  Array(kBool, Extended(lines, {parts, width}))};
    const Number limit = 0.999L * Setting("out_bound") * Setting("out_scale");
    line_ = 0;
    ForEachIndex(lines, [&](const Ints& index) {
      Locate(lines, index);
      for (int64_t p = 0; p < parts; ++p) {
        for (int64_t q = 0; q + 1 < std::ssize(columns_); ++q) {
          int64_t j = columns_[q];
          for (const Number y : Tile(p, q)) {
            out[0].values[line_ * width + j] += y * in_[2][{p, j}];
            out[1].values[(line_ * parts + p) * width + j++] = limit > 0 && std::abs(y) >= limit;
          }
        }
      }
      ++line_;
    });
    return out;
  }

 private:
  static Shape Extended(Shape shape, const Ints& more) {
    shape.insert(shape.end(), more.begin(), more.end());
    return shape;
  }

  Number Setting(const std::string& name) const { return attrs_.GetFloat(name); }
  Number Stored(Number value) const { return Scalar("Add", in_[0].dtype, value, 0); }

  void Locate(const Shape& lines, const Ints& index) {
    row_ = static_cast<int64_t>(in_[4].scalar());
    place_ = 0;
    places_ = 1;
    for (int axis = 0; axis < lines.rank(); ++axis) {
      if (axis == attrs_.GetInt("batch_axis")) {
        row_ += index[axis];
      } else {
        place_ = place_ * lines[axis] + index[axis];
        places_ *= lines[axis];
      }
    }
  }

  Number Normal(int64_t index) const {
    const auto seed = static_cast<uint64_t>(static_cast<int64_t>(in_[3].values[0]));
    const Words words = Philox({static_cast<uint32_t>(index / 4), static_cast<uint32_t>(row_),
                                static_cast<uint32_t>(static_cast<int64_t>(in_[3].values[1])),
                                static_cast<uint32_t>(attrs_.GetInt("stream"))},
                               {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)});
    return NormalOf(words, static_cast<int>(index % 4), in_[0].dtype);
  }

  // `side` is "inp" or "out". The steps, and so the levels, are numbers of the element type.
  Number Step(const std::string& side) const {
    const Number res = Setting(side + "_res");
    return res <= 0 ? 0 : Stored(2 * Setting(side + "_bound") * Stored(res > 1 ? 1 / res : res));
  }
  Number Level(const std::string& side, Number value) const {
    return Step(side) == 0 ? value : Stored(Step(side) * std::nearbyint(value / Step(side)));
  }
  Number Limited(const std::string& side, Number value) const {
    const Number bound = Setting(side + "_bound");
    return bound == 0 ? value : std::clamp(value, -bound, bound);
  }

  // One pass of the inputs over `divisor`. Returns whether an output saturated.
  bool Pass(int64_t p, int64_t q, int attempt, Number divisor, std::vector<Number>& z) const {
    const int64_t input_room = (rows_[1] + 63) / 64 * 64;
    const int64_t output_room = (columns_[1] + 63) / 64 * 64;
    const int64_t pass = attempt * places_ + place_;
    const int64_t tile = (pass * (std::ssize(rows_) - 1) + p) * (std::ssize(columns_) - 1) + q;
    const int64_t noise = tile * (input_room + output_room);
    z.assign(columns_[q + 1] - columns_[q], 0);
    for (int64_t i = rows_[p]; i < rows_[p + 1]; ++i) {
      Number u = in_[0].values[line_ * rows_.back() + i] / divisor;
      if (!exact_) {
        u = Limited("inp", Level("inp", u)) + Setting("inp_noise") * Normal(noise + i - rows_[p]);
      }
      const Number* weights = &in_[1].values[i * columns_.back() + columns_[q]];
      for (size_t j = 0; j < z.size(); ++j) z[j] += u * weights[j];
    }
    bool saturated = false;
    for (int64_t j = 0; j < std::ssize(z); ++j) {
      z[j] /= in_[2][{p, columns_[q] + j}];
      if (exact_) continue;
      const Number level =
          Level("out", z[j] + Setting("out_noise") * Normal(noise + input_room + j));
      z[j] = Limited("out", level);
      saturated |= std::abs(level) > std::abs(z[j]);
    }
    return saturated;
  }

  std::vector<Number> Tile(int64_t p, int64_t q) const {
    std::vector<Number> z(columns_[q + 1] - columns_[q]);
    Number peak = 1;
    if (!exact_ && attrs_.GetBool("noise_management")) {
      peak = 0;
      for (int64_t i = rows_[p]; i < rows_[p + 1]; ++i) {
        peak = Scalar("Maximum", kFloat64, peak, std::abs(in_[0].values[line_ * rows_.back() + i]));
      }
      if (Setting("nm_thres") > 0) peak = std::min(peak, Setting("nm_thres"));
      if (peak == 0 && Setting("inp_noise") == 0) return z;
      if (peak == 0) peak = 1;
    }
    Number r = 1;
    for (int attempt = 0; Pass(p, q, attempt, peak * r, z); ++attempt, r *= 2) {
      if (!attrs_.GetBool("bound_management") || r > attrs_.GetInt("max_bm_factor")) break;
      if (Step("inp") > 0 && r > Setting("max_bm_res") / Step("inp")) break;
    }
    for (Number& value : z) value *= peak * r * Setting("out_scale");
    return z;
  }

  const Attrs& attrs_;
  const Arrays& in_;
  bool exact_;
  Ints rows_, columns_;
  // The vector at hand, its row of the batch, and which of that row's vectors it is.
  int64_t line_ = 0, row_ = 0, place_ = 0, places_ = 1;
};

}  // namespace

void AddAnalog(Formulas& formulas) {
  formulas["AnalogMatMul"] = [](const Attrs& attrs, const Arrays& in) {
    return Tiles(attrs, in).Run();
  };
}

}  // namespace gr::testing::reference
