// Einsum, as matrix products from the left.
#include <algorithm>
#include <cctype>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

// One letter for each axis. Digits stand for the axes of an ellipsis, counted from its end.
struct Term {
  Array x;
  std::string letters;

  const Size& size(char letter) const { return x.size(static_cast<int64_t>(letters.find(letter))); }
};

bool Has(std::string_view letters, char letter) {
  return letters.find(letter) != std::string_view::npos;
}

std::string Spelt(std::string letters, int64_t ellipsis) {
  const size_t dots = letters.find("...");
  if (dots != std::string::npos) letters.erase(dots, 3);
  if (!std::ranges::all_of(letters,
                           [](unsigned char c) { return c < 128 && std::isalpha(c) != 0; })) {
    Fail("a term of its equation may hold only letters and one '...'");
  }
  for (int64_t i = 0; dots != std::string::npos && i < ellipsis; ++i)
    letters.insert(dots, 1, static_cast<char>('0' + i));
  return letters;
}

Array InOrderOf(const Term& term, std::string_view letters) {
  Ints order;
  for (const char letter : letters)
    order.push_back(static_cast<int64_t>(term.letters.find(letter)));
  return term.x.Transposed(order);
}

// Where a letter repeats, only the diagonal counts.
Term WithoutRepeats(Term term) {
  for (size_t second = 1; second < term.letters.size(); ++second) {
    const char letter = term.letters[second];
    const size_t first = term.letters.find(letter);
    if (first == second) continue;
    const int last = term.x.rank() - 1;
    const Array x = WithAxisMoved(WithAxisMoved(term.x, static_cast<int>(second), last),
                                  static_cast<int>(first), last);
    const Size& side = x.size(-1);
    Sizes sizes(x.sizes().begin(), x.sizes().end() - 2);
    sizes.push_back(side * side);
    const Array places = Places(x.graph(), side);
    const Array diagonal = places.With(places.stored() * (side + 1).In(x.graph()));
    term.letters.erase(second, 1).erase(first, 1).push_back(letter);
    return WithoutRepeats({Gathered(x.Reshaped(sizes), diagonal, last - 1), term.letters});
  }
  return term;
}

Term SummedDownTo(const Term& term, std::string_view kept) {
  Ints axes;
  Sizes sizes;
  std::string letters;
  for (int axis = 0; axis < term.x.rank(); ++axis) {
    if (!Has(kept, term.letters[axis])) {
      axes.push_back(axis);
      continue;
    }
    sizes.push_back(term.x.size(axis));
    letters.push_back(term.letters[axis]);
  }
  return axes.empty() ? term : Term{SumOver(term.x, axes).Reshaped(sizes), letters};
}

Term Product(Term a, Term b, const std::string& kept) {
  // A size of 1 broadcasts, so that side has no part in the sum.
  const auto summed_with = [&](const Term& own, const Term& other) {
    std::string letters = kept;
    for (const char letter : other.letters) {
      if (Has(own.letters, letter) && (own.size(letter) == 1) == (other.size(letter) == 1))
        letters.push_back(letter);
    }
    return letters;
  };
  const std::string of_b = summed_with(b, a);
  a = SummedDownTo(a, summed_with(a, b));
  b = SummedDownTo(b, of_b);
  std::string both, rows, depth, columns;
  for (const char letter : a.letters)
    (!Has(b.letters, letter) ? rows : Has(kept, letter) ? both : depth).push_back(letter);
  std::ranges::copy_if(b.letters, std::back_inserter(columns),
                       [&](char letter) { return !Has(a.letters, letter); });
  const auto sizes_of = [](const Term& term, std::string_view letters) {
    Sizes sizes;
    for (const char letter : letters) sizes.push_back(term.size(letter));
    return sizes;
  };
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    Sizes sizes = sizes_of(term, both);
    sizes.insert(sizes.end(), {ProductOf(sizes_of(term, down)), ProductOf(sizes_of(term, across))});
    return InOrderOf(term, both + down + across).Reshaped(sizes);
  };
  const Array left = matrices(a, rows, depth);
  const Array right = matrices(b, depth, columns);
  const Array product = depth.empty() ? left * right : MatrixProduct(left, right);
  Sizes sizes(product.sizes().begin(), product.sizes().end() - 2);
  for (const Sizes& more : {sizes_of(a, rows), sizes_of(b, columns)})
    sizes.insert(sizes.end(), more.begin(), more.end());
  return {product.Reshaped(sizes), both + rows + columns};
}

Binding ConvertEinsum(Call& call) {
  std::string equation = call.Text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<std::string> spelt = {""};
  for (const char letter : equation.substr(0, arrow)) {
    letter == ',' ? spelt.push_back("") : spelt.back().push_back(letter);
  }
  if (std::ssize(spelt) != call.input_count())
    Fail("its equation has {} terms, not {}", spelt.size(), call.input_count());
  std::vector<Term> terms;
  std::string all;
  int64_t ellipsis = 0;
  for (int i = 0; i < call.input_count(); ++i) {
    const Array& x = call.input(i);
    const int64_t unnamed = x.rank() - std::ssize(Spelt(spelt[i], 0));
    const std::string letters = Spelt(spelt[i], unnamed);
    if (std::ssize(letters) != x.rank())
      Fail("the term '{}' does not fit {}", spelt[i], ToString(x.sizes()));
    ellipsis = std::max(ellipsis, unnamed);
    all += letters;
    terms.push_back(WithoutRepeats({x, letters}));
  }
  // Without a right side, the result has the letters that occur once, in their order.
  std::string once;
  std::ranges::copy_if(all, std::back_inserter(once), [&](char letter) {
    return letter > '9' && std::ranges::count(all, letter) == 1;
  });
  std::ranges::sort(once);
  const std::string wanted =
      Spelt(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), ellipsis);
  for (const char letter : wanted) {
    if (!Has(all, letter) || std::ranges::count(wanted, letter) > 1)
      Fail("its result cannot have the letter '{}' so", letter);
  }

  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string kept = wanted;
    for (size_t later = i + 1; later < terms.size(); ++later) kept += terms[later].letters;
    result = Product(result, terms[i], kept);
  }
  return InOrderOf(SummedDownTo(result, wanted), wanted);
}

}  // namespace

std::vector<Operator> EinsumOperators() {
  return {{"Einsum", ConvertEinsum, 1, 64, 1, "equation"}};
}

}  // namespace gr::onnx_import
