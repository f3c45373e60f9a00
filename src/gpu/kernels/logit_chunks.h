// A row of logits in chunks, which are summed up apart from each other.
#ifndef REPRISE_GPU_KERNELS_LOGIT_CHUNKS_H_
#define REPRISE_GPU_KERNELS_LOGIT_CHUNKS_H_

#include <cfloat>
#include <climits>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "reprise/backend/selection_math.h"

namespace reprise::gpu {

inline constexpr int kChunkSize = 512;
inline constexpr int kChunkThreads = 128;  // In a block.

REPRISE_HOST_DEVICE inline int ChunksPerRow(const backend::LogitRows& logits) {
  return DivideUp(logits.vocabulary, kChunkSize);
}

// The highest of some logits, and the sum of exp((logit - peak) * scale). NaN or +infinity among
// them makes the total NaN.
struct PeakAndTotal {
  float peak, total;
};

// Finite, so that a chunk that is all masked has a total of 0.
__device__ __forceinline__ float BaseOf(float peak) { return fmaxf(peak, -FLT_MAX); }

// One thread's part of a chunk that kLanes threads share. A group does the least work for each
// logit, and a whole block finishes soonest.
template <int kLanes>
struct ChunkPart {
  static_assert(kLanes == kGroupLanes || kLanes == kChunkThreads);
  static constexpr int kCount = kChunkSize / kLanes;

  __device__ explicit ChunkPart(int chunk)
      : first(chunk * kChunkSize + static_cast<int>(threadIdx.x % kLanes)) {}

  __device__ int token(int i) const { return first + i * kLanes; }

  // The thread's elements of a row of `size`, and `filler` for those past its end.
  template <class T>
  __device__ __forceinline__ void Gather(const T* row, int size, T filler, T (&out)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      out[i] = i * kLanes < size - first ? row[int64_t{first} + i * kLanes] : filler;
    }
  }

  // Tokens past the end of the row are masked.
  __device__ __forceinline__ void Load(const backend::LogitRows& rows, int64_t row) {
    if (rows.dtype == DType::kF32) {
      return Gather(static_cast<const float*>(rows.data) + row * rows.stride, rows.vocabulary,
                    MinusInfinity(), logits);
    }
    const bool half = rows.dtype == DType::kF16;
    uint16_t bits[kCount];
    Gather<uint16_t>(static_cast<const uint16_t*>(rows.data) + row * rows.stride, rows.vocabulary,
                     half ? 0xfc00 : 0xff80, bits);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      logits[i] =
          half ? ToFloat(__ushort_as_half(bits[i])) : __uint_as_float(unsigned{bits[i]} << 16);
    }
  }

  // Over the chunk.
  template <class T, class Combine = Plus>
  __device__ __forceinline__ static T Reduce(T value, Combine combine = {}) {
    if constexpr (kLanes == kGroupLanes) {
      return LaneReduce(value, combine);
    } else {
      return BlockReduce(value, combine);
    }
  }

  __device__ __forceinline__ float ChunkPeak() const {
    float peak = MinusInfinity();
#pragma unroll
    for (const float logit : logits) peak = fmaxf(peak, logit);
    return Reduce(peak, Maximum{});
  }

  // The thread's share of a PeakAndTotal.
  __device__ __forceinline__ float OwnTotal(float peak, float scale) const {
    float total = 0;
#pragma unroll
    for (const float logit : logits) total += __expf((logit - BaseOf(peak)) * scale);
    return total;
  }

  int first;
  float logits[kCount];
};

// A thread's chunk, in a grid of Blocks. It may lie past the end of the row.
template <int kLanes>
struct ChunkPlace {
  static constexpr int kPerBlock = kChunkThreads / kLanes;

  static int64_t Blocks(const backend::LogitRows& logits) {
    return logits.rows * DivideUp(ChunksPerRow(logits), kPerBlock);
  }

  __device__ explicit ChunkPlace(const backend::LogitRows& logits) : chunks(ChunksPerRow(logits)) {
    const auto blocks = static_cast<unsigned>(DivideUp(chunks, kPerBlock));
    row = blockIdx.x / blocks;
    chunk = static_cast<int>(blockIdx.x % blocks * kPerBlock + threadIdx.x / kLanes);
  }

  __device__ bool writes() const { return threadIdx.x % kLanes == 0 && chunk < chunks; }
  __device__ int64_t index() const { return row * chunks + chunk; }

  int chunks, chunk;
  int64_t row;
};

template <class Schedule, class Params>
bool AcceptsChunks(const Params& params, const DeviceProperties& device) {
  return Schedule::RunsOn(device) && ChunkPlace<kGroupLanes>::Blocks(params.logits) <= INT_MAX;
}

template <class Summary, class Params>
size_t ChunkScratch(const Params& params, const DeviceProperties& /*device*/) {
  return static_cast<size_t>(params.logits.rows * ChunksPerRow(params.logits)) * sizeof(Summary);
}

// Runs `summarise` on every chunk, then `finish` with a block a row.
template <class Schedule, int kLanes, class Args>
backend::Result LaunchOverChunks(void (*summarise)(Args), void (*finish)(Args), int finish_threads,
                                 const Args& args, void* stream) {
  const backend::LogitRows& logits = args.params.logits;
  REPRISE_GPU_TRY(Schedule::Launch(
      summarise, {static_cast<unsigned>(ChunkPlace<kLanes>::Blocks(logits)), kChunkThreads}, stream,
      args));
  return Schedule::Launch(finish, {static_cast<unsigned>(logits.rows), finish_threads}, stream,
                          args);
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_LOGIT_CHUNKS_H_
