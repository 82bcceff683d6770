// Every op family.
#pragma once

#include "graphrun/ops/check.h"
#include "graphrun/ops/collective.h"
#include "graphrun/ops/conv.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/gather.h"
#include "graphrun/ops/matmul.h"
#include "graphrun/ops/norm.h"
#include "graphrun/ops/pool.h"
#include "graphrun/ops/precision.h"
#include "graphrun/ops/random.h"
#include "graphrun/ops/reduce.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/sizes.h"
#include "graphrun/ops/softmax.h"
#include "graphrun/ops/update.h"
