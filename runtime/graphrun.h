// The whole public API: #include <graphrun/graphrun.h>
#pragma once

#include "graphrun/graph/autodiff.h"
#include "graphrun/graph/builder.h"
#include "graphrun/graph/error.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/graph/tensor.h"
#include "graphrun/ops/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "graphrun/runtime/data/dataset.h"
#include "graphrun/runtime/data/tensor_files.h"
#include "graphrun/runtime/session.h"
#include "graphrun/runtime/train/bench.h"
#include "graphrun/runtime/train/fit.h"
#include "graphrun/runtime/train/progress.h"
