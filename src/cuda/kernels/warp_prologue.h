// The query and key prologue of attention, with a warp for each head.
#ifndef REPRISE_CUDA_KERNELS_WARP_PROLOGUE_H_
#define REPRISE_CUDA_KERNELS_WARP_PROLOGUE_H_

#include <cstdint>

#include "gpu/kernels/attention_head.h"

namespace reprise::gpu {

// A warp normalises and rotates whole heads. Lane l takes kPairs neighbouring elements of each
// half.
template <class T, int kHeadSize>
class WarpPrologue {
 public:
  static constexpr int kHalf = kHeadSize / 2;
  static constexpr int kPairs = kHalf / kGroupLanes;
  template <class Element>
  struct alignas(kPairs * sizeof(Element)) Part {
    Element elements[kPairs];
  };
  template <class Element>
  struct Share {
    Part<Element> low, high;
  };

  template <class Element>
  __device__ static Share<Element> Load(const Element* head) {
    const auto* parts = reinterpret_cast<const Part<Element>*>(head) + threadIdx.x % kGroupLanes;
    return {parts[0], parts[kGroupLanes]};
  }
  __device__ static void Store(T* head, const Share<T>& share) {
    auto* parts = reinterpret_cast<Part<T>*>(head) + threadIdx.x % kGroupLanes;
    parts[0] = share.low;
    parts[kGroupLanes] = share.high;
  }

  // Reads only sealed weights.
  __device__ __forceinline__ WarpPrologue(const backend::AttentionParams& params, int position)
      : params_(params) {
    if (params.rope != nullptr) angles_ = Load(params.rope + int64_t{position} * kHeadSize);
    if (params.query_norm == nullptr) return;
    query_gain_ = Load(static_cast<const T*>(params.query_norm));
    key_gain_ = Load(static_cast<const T*>(params.key_norm));
  }

  __device__ __forceinline__ Share<T> Prepare(Share<T> head, bool is_key) const {
    float low[kPairs];
    float high[kPairs];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      low[i] = ToFloat(head.low.elements[i]);
      high[i] = ToFloat(head.high.elements[i]);
      squares += low[i] * low[i] + high[i] * high[i];
    }
    if (params_.query_norm != nullptr) {
      const float scale = rsqrtf(LaneReduce(squares) / kHeadSize + params_.norm_epsilon);
      const Share<T> gain = is_key ? key_gain_ : query_gain_;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        low[i] *= scale * ToFloat(gain.low.elements[i]);
        high[i] *= scale * ToFloat(gain.high.elements[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if (params_.rope != nullptr) {
        RotatePair(low[i], high[i], angles_.low.elements[i], angles_.high.elements[i]);
      }
      head.low.elements[i] = FromFloat<T>(low[i]);
      head.high.elements[i] = FromFloat<T>(high[i]);
    }
    return head;
  }

 private:
  const backend::AttentionParams& params_;
  Share<float> angles_ = {};
  Share<T> query_gain_ = {}, key_gain_ = {};
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_WARP_PROLOGUE_H_
