// The flags that only `graphrun train` takes.
#pragma once

namespace gr::cli {

struct TrainFlags {};

}  // namespace gr::cli
