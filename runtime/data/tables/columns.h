// Picks the columns of a table. Not part of the public API.
#pragma once

#include "graphrun/runtime/data/tables/layout.h"

namespace gr {

// The items of a list such as `age,2-5,"a, b"`.
std::vector<std::string> SplitPicks(const std::string& list);

// Counted from 0, in the order of the picks. With no picks, all.
std::vector<int64_t> PickColumns(const std::vector<std::string>& picks, const TableLayout& layout);

}  // namespace gr
