#include "graphrun/data/shuffle.h"

#include <algorithm>
#include <cmath>

#include <Random123/philox.h>
#include "graphrun/base/messages.h"

#include <numeric>
#include <utility>

#include "graphrun/base/memory.h"

namespace gr {

// Fisher and Yates's method, spelled out because std::shuffle differs between standard libraries.
std::vector<int64_t> ShuffledRows(int64_t rows, uint64_t seed, int64_t epoch) {
  ExpectMemory(static_cast<double>(rows) * sizeof(int64_t), "the order of the rows");
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  const r123::Philox2x64 philox;
  for (int64_t last = rows - 1; last > 0; --last) {
    const auto place = static_cast<uint64_t>(last);
    const uint64_t bits = philox({{place, static_cast<uint64_t>(epoch)}}, {{seed}})[0];
    // The remainder's bias is below rows / 2^64.
    std::swap(order[last], order[bits % (place + 1)]);
  }
  return order;
}

std::vector<int64_t> RowsOfPart(int64_t count, const Dataset::Part& part) {
  const auto held = std::llround(part.fraction * static_cast<double>(count));
  if (part.fraction != 0 && (held == 0 || held == count)) {
    Fail("holding out {} of {} rows leaves none for {}", part.fraction, count,
         held == 0 ? "evaluation" : "training");
  }
  // No epoch has this number.
  std::vector<int64_t> rows = ShuffledRows(count, part.seed, -1);
  if (part.held_out) {
    rows.resize(held);
  } else {
    rows.erase(rows.begin(), rows.begin() + held);
  }
  std::ranges::sort(rows);
  return rows;
}

}  // namespace gr
