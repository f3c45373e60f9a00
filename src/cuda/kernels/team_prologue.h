// The query and key prologue of attention, with a team of lanes for each head.
#ifndef REPRISE_CUDA_KERNELS_TEAM_PROLOGUE_H_
#define REPRISE_CUDA_KERNELS_TEAM_PROLOGUE_H_

#include <cstdint>

#include "gpu/kernels/attention_head.h"

namespace reprise::gpu {

// Each of kLanes has two parts of a head, of kWidth elements each: two that RoPE mixes, or else two
// neighbours. Parts beyond the head are zero.
template <class T, int kLanes, int kWidth>
class TeamPrologue {
 public:
  template <class Element>
  struct alignas(kWidth * sizeof(Element) < 16 ? kWidth * sizeof(Element) : 16) Part {
    Element elements[kWidth];
  };
  template <class Element>
  struct Share {
    Part<Element> low, high;
  };

  __device__ __forceinline__ explicit TeamPrologue(const backend::AttentionParams& params)
      : params_(params) {
    const int first = static_cast<int>(threadIdx.x) % kLanes * kWidth;
    rotates_ = 2 * first < params.rotary_size;
    low_ = rotates_ ? first : 2 * first;
    high_ = low_ + (rotates_ ? params.rotary_size / 2 : kWidth);
  }

  static constexpr int kTeamLanes = kLanes;

  __device__ int low() const { return low_; }
  __device__ int high() const { return high_; }

  __device__ __forceinline__ Share<T> Load(const T* head) const {
    Share<T> share = {};
    if (low_ < params_.head_size) share.low = *reinterpret_cast<const Part<T>*>(head + low_);
    if (high_ < params_.head_size) share.high = *reinterpret_cast<const Part<T>*>(head + high_);
    return share;
  }
  __device__ __forceinline__ void Store(T* head, const Share<T>& share, int size) const {
    if (low_ < size) *reinterpret_cast<Part<T>*>(head + low_) = share.low;
    if (high_ < size) *reinterpret_cast<Part<T>*>(head + high_) = share.high;
  }

  // These two read only sealed weights.
  __device__ __forceinline__ Share<T> LoadGain(const void* norm) const {
    return norm == nullptr ? Share<T>{} : Load(static_cast<const T*>(norm));
  }
  __device__ __forceinline__ Share<float> LoadAngles(int position) const {
    if (!rotates_) return {};
    const float* const angles = params_.rope + int64_t{position} * params_.rotary_size;
    return {*reinterpret_cast<const Part<float>*>(angles + low_),
            *reinterpret_cast<const Part<float>*>(angles + high_)};
  }

  // Every lane of the warp makes the call.
  __device__ __forceinline__ Share<T> Prepare(Share<T> head, const Share<T>& gain,
                                              const Share<float>& angles) const {
    float low[kWidth];
    float high[kWidth];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      low[i] = ToFloat(head.low.elements[i]);
      high[i] = ToFloat(head.high.elements[i]);
      squares += low[i] * low[i] + high[i] * high[i];
    }
    if (params_.query_norm != nullptr) {
      const float scale =
          rsqrtf(__fdividef(LaneReduce<kLanes>(squares), static_cast<float>(params_.head_size)) +
                 params_.norm_epsilon);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        low[i] *= scale * (ToFloat(gain.low.elements[i]) + params_.norm_weight_offset);
        high[i] *= scale * (ToFloat(gain.high.elements[i]) + params_.norm_weight_offset);
      }
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (rotates_) RotatePair(low[i], high[i], angles.low.elements[i], angles.high.elements[i]);
      head.low.elements[i] = FromFloat<T>(low[i]);
      head.high.elements[i] = FromFloat<T>(high[i]);
    }
    return head;
  }

 private:
  const backend::AttentionParams& params_;
  bool rotates_;
  int low_, high_;
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_TEAM_PROLOGUE_H_
