// The parts of attention for one head: its prologue, its slices of the cache, and its softmax.
#ifndef REPRISE_GPU_KERNELS_ATTENTION_HEAD_H_
#define REPRISE_GPU_KERNELS_ATTENTION_HEAD_H_

#include <cfloat>
#include <cstdint>
#include <type_traits>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "reprise/backend/attention_math.h"
#include "reprise/backend/kernels.h"

namespace reprise::gpu {

// A head is spread over a team of lanes, each with this many consecutive elements.
inline constexpr int kSliceSize = 8;

// One lane's elements of a cached key or value, left packed until they are used. Heads that are not
// made of aligned slices are read an element at a time.
template <class T, bool kAligned>
struct HeadSlice {
  using Held = std::conditional_t<kAligned, T, float>;
  static constexpr int kVectors = kSliceSize / kVectorSize<Held>;

  // Elements from `count` on are zero.
  template <class Schedule>
  __device__ __forceinline__ void Load(const T* source, int count) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kAligned) {
        vectors[v] =
            count > 0 ? Schedule::LoadShared(reinterpret_cast<const uint4*>(source) + v) : uint4{};
      } else {
        const auto word = [&](int i) {
          return i < count ? __float_as_uint(ToFloat(source[i])) : 0U;
        };
        vectors[v] = {word(4 * v), word(4 * v + 1), word(4 * v + 2), word(4 * v + 3)};
      }
    }
  }

  __device__ __forceinline__ void Widen(float (&out)[kSliceSize]) const {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) Unpack<Held>(vectors[v], out + v * kVectorSize<Held>);
  }

  uint4 vectors[kVectors];
};

// A row's query, key and value for one head, in shared memory and padded with zeros. The query and
// key have their norm weights and rotation, but not yet the norm's scale, which commutes with both.
template <int kPaddedSize>
struct StagedHead {
  alignas(16) float query[kPaddedSize];
  alignas(16) float key[kPaddedSize];
  alignas(16) float value[kPaddedSize];
  alignas(16) float query_squares[kPaddedSize / 2];
  alignas(16) float key_squares[kPaddedSize / 2];
};

// RoPE on an element of a head's first half and its partner in the second.
__device__ __forceinline__ void RotatePair(float& low, float& high, float cosine, float sine) {
  const float rotated_low = low * cosine - high * sine;
  high = high * cosine + low * sine;
  low = rotated_low;
}

// A head as head_size / 2 pairs: first those that RoPE mixes, then neighbours. A rotating pair's
// elements are also the places of its cosine and sine in a row of the table.
struct HeadPair {
  __device__ __forceinline__ HeadPair(int pair, int rotary_size)
      : rotates(2 * pair < rotary_size),
        low(rotates ? pair : 2 * pair),
        high(low + (rotates ? rotary_size / 2 : 1)) {}

  bool rotates;
  int low, high;
};

// What an element of the output is multiplied by.
template <class Params>
__device__ __forceinline__ float GateOf(const Params& params, int row, int head, int element) {
  const backend::HeadRows gate = backend::GateHeads(params);
  if (gate.data == nullptr) return 1;
  const int64_t index = backend::OffsetOfHead(gate, row, head) + element;
  return 1 / (1 + __expf(-LoadAs(params.dtype, gate.data, index)));
}

// Thread i stages the head's pair i.
template <class T>
class HeadPrologue {
 public:
  // Reads only sealed weights. A negative `position` has no rotation.
  __device__ __forceinline__ HeadPrologue(const backend::AttentionParams& params, int position)
      : half_(params.head_size / 2),
        pair_(static_cast<int>(threadIdx.x)),
        at_(pair_, params.rotary_size) {
    if (pair_ >= half_) return;
    if (at_.rotates && position >= 0) {
      const float* angles = params.rope + int64_t{position} * params.rotary_size;
      cosine_ = angles[at_.low];
      sine_ = angles[at_.high];
    }
    if (params.query_norm != nullptr) {
      query_gain_ = LoadPair(static_cast<const T*>(params.query_norm));
      key_gain_ = LoadPair(static_cast<const T*>(params.key_norm));
      gain_offset_ = params.norm_weight_offset;
    }
  }

  template <int kPaddedSize>
  __device__ __forceinline__ void Stage(const T* query, const T* key, const T* value,
                                        StagedHead<kPaddedSize>& staged) const {
    if (pair_ < half_) {
      const Pair q = LoadPair(query);
      const Pair k = LoadPair(key);
      const Pair v = LoadPair(value);
      Rotate(q, query_gain_, staged.query, staged.query_squares);
      Rotate(k, key_gain_, staged.key, staged.key_squares);
      staged.value[at_.low] = v.low;
      staged.value[at_.high] = v.high;
    } else if (pair_ < kPaddedSize / 2) {
      for (int i = 2 * pair_; i < 2 * pair_ + 2; ++i) {
        staged.query[i] = staged.key[i] = staged.value[i] = 0;
      }
      staged.query_squares[pair_] = staged.key_squares[pair_] = 0;
    }
  }

 private:
  struct Pair {
    float low, high;
  };

  __device__ __forceinline__ Pair LoadPair(const T* head) const {
    return {ToFloat(head[at_.low]), ToFloat(head[at_.high])};
  }

  __device__ __forceinline__ void Rotate(Pair x, Pair gain, float* out, float* squares) const {
    squares[pair_] = x.low * x.low + x.high * x.high;
    x = {x.low * (gain.low + gain_offset_), x.high * (gain.high + gain_offset_)};
    if (at_.rotates) RotatePair(x.low, x.high, cosine_, sine_);
    out[at_.low] = x.low;
    out[at_.high] = x.high;
  }

  const int half_, pair_;
  const HeadPair at_;
  float cosine_ = 1, sine_ = 0, gain_offset_ = 0;
  Pair query_gain_ = {1, 1}, key_gain_ = {1, 1};
};

// The norm's scale for a staged query or key, from a team of kLanes.
template <int kLanes>
__device__ __forceinline__ float HeadNormScale(const backend::AttentionParams& params,
                                               const float* squares, int lane) {
  if (params.query_norm == nullptr) return 1;
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kSliceSize / 2; ++i) sum += squares[lane * (kSliceSize / 2) + i];
  return rsqrtf(__fdividef(LaneReduce<kLanes>(sum), static_cast<float>(params.head_size)) +
                params.norm_epsilon);
}

// A softmax-weighted sum over some positions, for kCount elements, relative to the highest score.
// That starts finite, so that two empty sums merge without NaN.
template <int kCount>
struct PartialSoftmax {
  __device__ __forceinline__ void RaisePeak(float score) {
    const float raised = fmaxf(peak, score);
    const float shrink = __expf(peak - raised);
    peak = raised;
    total *= shrink;
#pragma unroll
    for (float& sum : sums) sum *= shrink;
  }

  // `score` is at most the peak. `weight` is the total of a sum that is already relative to it.
  __device__ __forceinline__ void Add(float score, const float (&values)[kCount],
                                      float weight = 1) {
    const float share = __expf(score - peak);
    total = fmaf(share, weight, total);
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = fmaf(share, values[i], sums[i]);
  }

  float peak = -FLT_MAX;
  float total = 0;
  float sums[kCount] = {};
};

// Partial sums of a whole head from up to kParts sources, in shared memory.
template <int kParts, int kPaddedSize>
struct SoftmaxParts {
  template <int kCount>
  __device__ __forceinline__ void Put(int part, int first, const PartialSoftmax<kCount>& partial) {
    if (first == 0) {
      peaks[part] = partial.peak;
      totals[part] = partial.total;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[part][first + i] = partial.sums[i];
  }

  __device__ __forceinline__ PartialSoftmax<1> Merge(int parts, int element) const {
    PartialSoftmax<1> merged;
#pragma unroll 4
    for (int part = 0; part < parts; ++part) merged.peak = fmaxf(merged.peak, peaks[part]);
#pragma unroll 4
    for (int part = 0; part < parts; ++part) {
      merged.Add(peaks[part], {sums[part][element]}, totals[part]);
    }
    return merged;
  }

  alignas(16) float sums[kParts][kPaddedSize];
  float peaks[kParts];
  float totals[kParts];
};

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_ATTENTION_HEAD_H_
