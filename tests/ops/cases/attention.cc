#include "tests/ops/cases/table.h"

namespace gr::testing {

void AddAttentionCases(Cases& cases) {
  // The sizes are the queries, the keys and the two widths.
  for (const Ints& sizes : {Ints{3, 4, 2, 5}, {1, 1, 1, 1}, {101, 67, 33, 7}}) {
    // All lie as [batch, places, heads, width].
    const auto part = [&](int places, int width) {
      return Any(kFloat32, {2, sizes[places], 3, sizes[width]});
    };
    const Ints order = {0, 2, 1, 3};
    std::vector<CaseInput> inputs = {part(0, 2),
                                     part(1, 2),
                                     part(1, 3),
                                     One(kFloat32, 4),
                                     Any(kFloat32, {3, 1, sizes[1]}),
                                     Any(kBool, {sizes[0], sizes[1]}),
                                     One(kFloat32, -3),
                                     Listed(kInt64, {2}, {5, 6}),
                                     One(kInt64, 7)};
    Ints orders;
    for (int i = 0; i < 4; ++i) orders.insert(orders.end(), order.begin(), order.end());
    Attrs attrs = {
        {"orders", orders}, {"steps", Ints{1, 2, 4}}, {"rate", 0.25}, {"batch_axis", int64_t{0}}};
    cases.push_back({"FusedAttention", attrs, inputs, Tolerance::kOfTensor});
    if (sizes[1] == 1) continue;
    for (int i = 0; i < 3; ++i) orders.insert(orders.end(), order.begin(), order.end());
    attrs.Set("orders", orders);
    attrs.Set("gives_scores", true);
    inputs.push_back(part(0, 3));
    cases.push_back({"FusedAttentionGrad", attrs, inputs, Tolerance::kOfTensor});
  }
}

}  // namespace gr::testing
