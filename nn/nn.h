// Layers, losses, optimizers and schedules. They only add nodes to a graph.
#pragma once

#include "graphrun/nn/attention.h"
#include "graphrun/nn/batch_norm.h"
#include "graphrun/nn/gradients.h"
#include "graphrun/nn/initializers.h"
#include "graphrun/nn/layer_objects.h"
#include "graphrun/nn/layers.h"
#include "graphrun/nn/lbfgs.h"
#include "graphrun/nn/losses.h"
#include "graphrun/nn/moving_average.h"
#include "graphrun/nn/objective.h"
#include "graphrun/nn/optimizers.h"
#include "graphrun/nn/recurrent.h"
#include "graphrun/nn/running_mean.h"
#include "graphrun/nn/schedules.h"
