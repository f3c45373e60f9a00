// Kernels that rank, penalise and sample.
#ifndef REPRISE_BACKEND_KERNELS_SELECTION_H_
#define REPRISE_BACKEND_KERNELS_SELECTION_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"

namespace reprise::backend {

struct SampleParams {
  int64_t rows;
  int32_t vocabulary;
  Rows logits;  // f32.
  const ops::SamplingSettings* settings;
  int32_t* positions;
  int32_t* tokens;
  ops::SampledToken* history;  // [rows, history_slots]; may be pinned host memory.
  int32_t history_slots;
};

struct LogProbabilityParams {
  int64_t rows;
  int32_t vocabulary;
  Rows logits;  // f32.
  const int32_t* tokens;
  float* out;
};

struct SelectionKernels {
  Kernel<SampleParams> sample;
  Kernel<LogProbabilityParams> log_probability;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_SELECTION_H_
