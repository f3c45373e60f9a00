// The kernels of a mixture of experts. Counts of experts, choices and sorted rows fit an int32_t.
#ifndef REPRISE_BACKEND_KERNELS_EXPERT_H_
#define REPRISE_BACKEND_KERNELS_EXPERT_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"
#include "reprise/backend/weight_formats.h"
#include "reprise/ops/expert_types.h"

namespace reprise::backend {

struct RoutingSpec {
  int32_t experts, chosen;
  int32_t groups, kept_groups;  // Both 1 if every group is kept.
  ops::RouterScore score;
  bool renormalise;
  float scale;
  const float* bias;  // Sealed. May be null.
};

struct RouteParams {
  DType dtype;
  int64_t tokens;
  Rows logits;
  RoutingSpec routing;
  Rows ids, weights;  // i32 and f32.
};

struct IndexTokensParams {
  int32_t tokens, chosen, experts;  // There may be no tokens.
  Rows ids;
  int32_t* starts;
  int32_t* row_of_choice;
  int32_t* choice_of_row;
};

struct ExpandTokensParams {
  DType dtype;
  int64_t tokens, width;
  int32_t chosen, rows;  // `rows` are y's.
  Rows x;
  Rows row_of_choice;  // i32
  Rows y;
};

// Expert e has the rows from begin = clamp(starts[e], 0, rows) to clamp(starts[e + 1], begin,
// rows). No other row of y is written. If experts share rows, those may end up holding anything.
struct GroupedMatmulParams {
  DType dtype;  // Of x, weight and y.
  int64_t rows, inputs, outputs, experts;
  Rows x;
  const void* weight;     // [experts, outputs, inputs]: sealed, contiguous and 256-byte aligned.
  const int32_t* starts;  // [experts + 1]. The kernel before may have written it.
  Rows y;                 // With a gate, it has outputs / 2 columns.
  ops::Activation activation;
  bool gated;                  // As in EpilogueSpec, within each expert's matrix.
  EncodedWeight encoded = {};  // As in MatmulParams.
};

struct ReduceExpertsParams {
  DType dtype;
  int64_t tokens, width;
  int32_t chosen, rows;  // `rows` are x's, and may be none.
  Rows x;
  Rows row_of_choice, weights;  // i32 and f32.
  Rows shared, shared_gate;     // May be null. The gate is one f32 logit a row.
  Rows residual;                // May be null, or the same rows as y.
  Rows y;
};

// Sealed, contiguous and 256-byte aligned.
struct ExpertWeights {
  int64_t inner = 0;  // 0 if there is no such expert.
  const void* gate_up = nullptr;
  const void* down = nullptr;
  EncodedWeight encoded_gate_up = {}, encoded_down = {};  // As in MatmulParams.
};

// All of MixtureOfExperts that follows the router's product.
struct MixtureParams {
  DType dtype;
  int64_t tokens, width;
  Rows x;
  NormSpec norm;
  const float* logits;  // [tokens, experts], contiguous.
  RoutingSpec routing;
  ops::Activation activation;
  ExpertWeights routed, shared;
  const void* shared_gate;  // Sealed. May be null.
  Rows residual;            // May be null.
  Rows y;                   // May be the same rows as x or the residual.
  // Sealed memory that later work reads first, which a kernel may bring into the cache.
  const void* upcoming;
  size_t upcoming_bytes;
};

struct ExpertKernels {
  Kernel<RouteParams> route;
  Kernel<IndexTokensParams> index_tokens;
  Kernel<ExpandTokensParams> expand_tokens;
  Kernel<GroupedMatmulParams> grouped_matmul;
  // Optional, and tried first: for so few rows that most experts have none.
  Kernel<GroupedMatmulParams> sparse_grouped_matmul;
  Kernel<ReduceExpertsParams> reduce_experts;
  // For few tokens. Where it is absent or declines, the operator runs the kernels above.
  Kernel<MixtureParams> mixture;
  // As encoded_linear is to linear. All of a mixture's expert matrices have one format.
  Kernel<GroupedMatmulParams> encoded_grouped_matmul;
  Kernel<MixtureParams> encoded_mixture;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_EXPERT_H_
