#include "tests/ops/cases/table.h"

#include <cmath>
#include <set>

#include "tests/ops/reference/array.h"

namespace gr::testing {
namespace {

// The standard's distributions differ between libraries; its engines do not.
double Fraction(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

CaseInput Each(DType dtype, const Shape& shape,
               const std::function<long double(int64_t, std::mt19937_64&)>& element) {
  return {{dtype, shape}, [element](Tensor& tensor, std::mt19937_64& random) {
            reference::Array array(tensor.dtype(), tensor.shape());
            int64_t place = 0;
            for (long double& value : array.values) value = element(place++, random);
            tensor = reference::ToTensor(array);
          }};
}

}  // namespace

CaseInput Any(DType dtype, const Shape& shape) {
  if (IsFloat(dtype)) return Between(dtype, shape, -2, 2);
  if (dtype == kBool) return Between(dtype, shape, 0, 1);
  return dtype == kUInt8 ? Between(dtype, shape, 0, 255) : Between(dtype, shape, -100, 100);
}

CaseInput Between(DType dtype, const Shape& shape, double low, double high) {
  return Each(dtype, shape, [=](int64_t, std::mt19937_64& random) {
    if (IsFloat(dtype)) return low + (high - low) * Fraction(random);
    return low + std::floor((high - low + 1) * Fraction(random));
  });
}

CaseInput Coarse(DType dtype, const Shape& shape) {
  return Each(dtype, shape, [](int64_t, std::mt19937_64& random) {
    return static_cast<double>(random() % 9) / 4 - 1;
  });
}

CaseInput Listed(DType dtype, const Shape& shape, const Numbers& values, int64_t repeat) {
  return Each(dtype, shape, [=](int64_t place, std::mt19937_64&) {
    return values[place / repeat % values.size()];
  });
}

CaseInput One(DType dtype, long double value) { return Listed(dtype, {}, {value}); }

CaseInput With(CaseInput input, const std::vector<std::pair<int64_t, double>>& changes) {
  input.fill = [fill = input.fill, changes](Tensor& tensor, std::mt19937_64& random) {
    fill(tensor, random);
    for (const auto& [place, value] : changes) {
      tensor.Set(place < 0 ? place + tensor.elements() : place, value);
    }
  };
  return input;
}

CaseInput AsVariable(CaseInput input) {
  input.source = CaseInput::kVariable;
  return input;
}

CaseInput AsConstant(CaseInput input) {
  input.source = CaseInput::kConstant;
  return input;
}

Numbers EdgeValues(DType dtype) {
  if (IsFloat(dtype)) {
    return {0,   -0.0, 1,   -1,  0.5,  -0.5,  1.5, 2.5,  -2.5, 3,     1e-20, -1e-6, 20,
            -20, 88,   -87, 100, -120, 300.7, 3e9, -3e9, 1e19, -1e30, kInf,  -kInf, kNan};
  }
  if (dtype == kBool) return {0, 1};
  if (dtype == kUInt8) return {0, 1, 2, 7, 127, 128, 255};
  Numbers values = {0, 1, -1, 2, 7, -7, 256, 16777217, INT32_MAX, INT32_MIN};
  if (dtype == kInt64) values.insert(values.end(), {0x1p53L + 1, INT64_MAX, INT64_MIN});
  return values;
}

OpCase Rough(OpCase test) {
  test.smooth = false;
  return test;
}

OpCase Failing(OpCase test) {
  test.fails = true;
  return Rough(std::move(test));
}

const std::vector<OpCase>& OpCases() {
  static const Cases cases = [] {
    Cases all;
    for (const auto add :
         {AddElementwiseCases, AddShapeCases, AddReductionCases, AddProductCases, AddGatherCases,
          AddNormCases, AddStateCases, AddAnalogCases, AddAttentionCases}) {
      add(all);
    }
    return all;
  }();
  return cases;
}

std::vector<std::string> OpsWithCases() {
  std::set<std::string> ops;
  for (const OpCase& test : OpCases()) ops.insert(test.op);
  return {ops.begin(), ops.end()};
}

}  // namespace gr::testing
