// The flags that record what a run does.
#pragma once

namespace gr::cli {

struct ObserveFlags {};

}  // namespace gr::cli
