// Kernels that rank, penalise and sample.
#ifndef REPRISE_BACKEND_KERNELS_SELECTION_H_
#define REPRISE_BACKEND_KERNELS_SELECTION_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"

namespace reprise::backend {

struct LogitRows {
  DType dtype;
  int64_t rows;
  int32_t vocabulary;
  void* data;
  int64_t stride;
};

inline constexpr int kMarksPerWord = 32;

// See ops::TokenCounts. Without a table, slot_count is 0.
struct CountTable {
  int32_t* data = nullptr;
  int64_t slot_count = 0, stride = 0;
  const int32_t* slots = nullptr;  // May be null.
  int32_t tokens = 0;  // The counts in a slot, which its marks follow. A multiple of kMarksPerWord.
};

struct SampleParams {
  LogitRows logits;
  const ops::SamplingSettings* settings;
  int32_t* positions;
  int32_t* tokens;
  ops::SampledToken* history;  // [rows, history_slots]; may be pinned host memory.
  int32_t history_slots;
  CountTable counts;
};

struct LogProbabilityParams {
  LogitRows logits;
  const int32_t* tokens;
  float* out;
};

struct PenaltyParams {
  LogitRows logits;
  const ops::SamplingSettings* settings;
  CountTable counts;
};

struct CountTokensParams {
  int64_t rows, length;
  Rows tokens;
  ops::TokenSource source;
  CountTable counts;
};

// Argsort is the case of k = width.
struct TopKParams {
  DType dtype;
  int64_t rows;
  int32_t width, k;
  ops::SortOrder order;
  Rows x;
  Rows values;  // May be null.
  Rows indices;
};

struct SelectionKernels {
  Kernel<SampleParams> sample;
  Kernel<LogProbabilityParams> log_probability;
  Kernel<PenaltyParams> penalise;
  Kernel<CountTokensParams> count_tokens;
  Kernel<TopKParams> top_k;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_SELECTION_H_
