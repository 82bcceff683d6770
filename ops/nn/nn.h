// Layers, losses, optimizers and schedules. They only add nodes to a graph.
#pragma once

#include "graphrun/ops/nn/attention.h"
#include "graphrun/ops/nn/batch_norm.h"
#include "graphrun/ops/nn/gradients.h"
#include "graphrun/ops/nn/initializers.h"
#include "graphrun/ops/nn/layers.h"
#include "graphrun/ops/nn/losses.h"
#include "graphrun/ops/nn/moving_average.h"
#include "graphrun/ops/nn/objective.h"
#include "graphrun/ops/nn/optimizers.h"
#include "graphrun/ops/nn/running_mean.h"
#include "graphrun/ops/nn/schedules.h"
