// Kernels that carry a state from one token to the next.
#ifndef REPRISE_BACKEND_KERNELS_RECURRENT_H_
#define REPRISE_BACKEND_KERNELS_RECURRENT_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"

namespace reprise::backend {

inline constexpr int kMaxDeltaHeadSize = 256;

// A call's rows plus its sequences, times the pieces of a row, are below 2^31. A piece has this
// many channels of a convolution, or this many values of one head.
inline constexpr int kConvPiece = 128;
inline constexpr int kDeltaPiece = 16;

struct RecurrentRows {
  int32_t sequences;
  SequenceRows rows;  // At most 2^30.
  const int32_t* positions;
  const int32_t* slots;
  int32_t slot_count;
  bool history_is_settled;
};

// Whether each sequence has one row.
inline bool IsDecodeStep(const RecurrentRows& batch) {
  return batch.rows.starts == nullptr && batch.rows.rows == batch.sequences;
}

struct ConvSpec {
  const void* weight;       // [channels, width]; null when there is no convolution.
  const void* bias;         // May be null.
  int32_t channels, width;  // Their product is at most 2^30.
  ops::Activation activation;
  float* states;  // Slots of [width, channels], slot_stride apart.
  int64_t slot_stride;
};

struct CausalConvParams {
  DType dtype;
  RecurrentRows batch;
  ConvSpec conv;
  Rows x, y;
};

struct DeltaParams {
  DType dtype;
  RecurrentRows batch;
  int32_t key_heads, value_heads, key_size, value_size;  // Sizes up to kMaxDeltaHeadSize.
  Rows qkv, out;
  DType ab_dtype;
  Rows a, b;
  const float* a_log;  // Null, or [value_heads], like dt_bias.
  const float* dt_bias;
  float* states;  // Slots of [value_heads, value_size, key_size], slot_stride apart.
  int64_t slot_stride;
  ConvSpec conv;
  bool normalize_qk;
  float scale;
  const void* norm;  // Null, or [value_size].
  float norm_epsilon;
  Rows gate;  // May be null.
};

struct RecurrentKernels {
  Kernel<CausalConvParams> causal_conv;

  // delta_step takes only a decode step, and applies its convolution. Where it is absent or
  // declines, the operator runs causal_conv and then delta_rule, which never gets a convolution.
  Kernel<DeltaParams> delta_step;
  Kernel<DeltaParams> delta_rule;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_RECURRENT_H_
