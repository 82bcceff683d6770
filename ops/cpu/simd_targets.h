// Include this before Highway. On x86 it keeps AVX-512, AVX2 and the baseline: every further
// target would compile each loop once more, for processors that are too old or gain nothing.
#pragma once

#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)
