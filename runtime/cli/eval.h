// The flags that only `graphrun eval` takes.
#pragma once

namespace gr::cli {

struct EvalFlags {};

}  // namespace gr::cli
