// Scalar arithmetic of the recurrent operators, shared by CPU and GPU kernels.
#ifndef REPRISE_BACKEND_RECURRENT_MATH_H_
#define REPRISE_BACKEND_RECURRENT_MATH_H_

#include <cmath>
#include <cstdint>

#include "reprise/backend/kernel_math.h"
#include "reprise/backend/kernels/recurrent.h"

namespace reprise::backend {

REPRISE_HOST_DEVICE inline bool HasSlot(const RecurrentRows& batch, int32_t slot) {
  return slot >= 0 && slot < batch.slot_count;
}

// The row of a convolution's state that holds the input at `position`, which is not negative.
REPRISE_HOST_DEVICE inline float* ConvStateRow(const ConvSpec& conv, int32_t slot,
                                               int32_t position) {
  return conv.states + slot * conv.slot_stride + int64_t{position % conv.width} * conv.channels;
}

REPRISE_HOST_DEVICE inline float* DeltaState(const DeltaParams& params, int32_t slot,
                                             int32_t head) {
  return params.states + slot * params.slot_stride +
         int64_t{head} * params.value_size * params.key_size;
}

// The columns of qkv at which a value head's vectors begin.
struct DeltaColumns {
  int32_t query, key, value;
};

REPRISE_HOST_DEVICE inline DeltaColumns ColumnsOfHead(const DeltaParams& params, int32_t head) {
  const int32_t keys = params.key_heads * params.key_size;
  const int32_t query = head / (params.value_heads / params.key_heads) * params.key_size;
  return {query, keys + query, 2 * keys + head * params.value_size};
}

// What a query or key with this sum of squares is multiplied by.
REPRISE_HOST_DEVICE inline float QkFactor(const DeltaParams& params, float squares) {
  return params.normalize_qk ? 1.0F / sqrtf(squares + 1e-6F) : 1.0F;
}

// Turns one value head's a and b into g and beta.
class DeltaGates {
 public:
  REPRISE_HOST_DEVICE DeltaGates(const DeltaParams& params, int32_t head)
      : learned_(params.a_log != nullptr),
        a_log_(learned_ ? params.a_log[head] : 0),
        dt_bias_(learned_ ? params.dt_bias[head] : 0) {}

  REPRISE_HOST_DEVICE float LogDecay(float a) const {
    if (!learned_) return a;
    const float x = a + dt_bias_;
    return -expf(a_log_) * (x > 20.0F ? x : log1pf(expf(x)));
  }

  REPRISE_HOST_DEVICE float Beta(float b) const { return learned_ ? 1.0F / (1.0F + expf(-b)) : b; }

 private:
  bool learned_;
  float a_log_, dt_bias_;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_RECURRENT_MATH_H_
