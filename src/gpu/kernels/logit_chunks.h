// A row of logits in chunks, each of which one group of threads sums up.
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

inline constexpr int kLogitsPerThread = 16;
inline constexpr int kChunkSize = kGroupLanes * kLogitsPerThread;
inline constexpr int kChunksPerBlock = 4;
inline constexpr int kChunkThreads = kChunksPerBlock * kGroupLanes;

using ThreadLogits = float[kLogitsPerThread];

REPRISE_HOST_DEVICE inline int ChunksPerRow(const backend::LogitRows& logits) {
  return DivideUp(logits.vocabulary, kChunkSize);
}

inline int64_t ChunkBlocks(const backend::LogitRows& logits) {
  return logits.rows * DivideUp(ChunksPerRow(logits), kChunksPerBlock);
}

// What a thread does in a grid of ChunkBlocks. Its chunk may lie past the end of the row.
struct ChunkShare {
  __device__ explicit ChunkShare(const backend::LogitRows& logits) : chunks(ChunksPerRow(logits)) {
    const auto blocks = static_cast<unsigned>(DivideUp(chunks, kChunksPerBlock));
    row = blockIdx.x / blocks;
    chunk = static_cast<int>(blockIdx.x % blocks * kChunksPerBlock + threadIdx.x / kGroupLanes);
  }

  // The token of the thread's ith logit.
  __device__ int operator()(int i) const {
    return chunk * kChunkSize + i * kGroupLanes + static_cast<int>(threadIdx.x) % kGroupLanes;
  }
  __device__ bool writes() const { return threadIdx.x % kGroupLanes == 0 && chunk < chunks; }
  __device__ int64_t index() const { return row * chunks + chunk; }

  int chunks, chunk;
  int64_t row;
};

// Tokens past the end of the row are masked.
template <class TokenOf>
__device__ __forceinline__ void LoadLogits(const backend::LogitRows& rows, int64_t row,
                                           const TokenOf& token_of, ThreadLogits& logits) {
  if (rows.dtype == DType::kF32) {
    const float* const data = static_cast<const float*>(rows.data) + row * rows.stride;
#pragma unroll
    for (int i = 0; i < kLogitsPerThread; ++i) {
      logits[i] = token_of(i) < rows.vocabulary ? data[token_of(i)] : MinusInfinity();
    }
    return;
  }
  const uint16_t* const data = static_cast<const uint16_t*>(rows.data) + row * rows.stride;
  const bool half = rows.dtype == DType::kF16;
  const uint16_t masked = half ? 0xfc00 : 0xff80;
  uint16_t bits[kLogitsPerThread];
#pragma unroll
  for (int i = 0; i < kLogitsPerThread; ++i) {
    bits[i] = token_of(i) < rows.vocabulary ? data[token_of(i)] : masked;
  }
#pragma unroll
  for (int i = 0; i < kLogitsPerThread; ++i) {
    logits[i] =
        half ? ToFloat(__ushort_as_half(bits[i])) : __uint_as_float(unsigned{bits[i]} << 16);
  }
}

// The highest of some logits, and the sum of exp((logit - peak) * scale). NaN or +infinity among
// them makes the total NaN.
struct PeakAndTotal {
  float peak, total;
};

// Finite, so that a chunk that is all masked has a total of 0.
__device__ __forceinline__ float BaseOf(float peak) { return fmaxf(peak, -FLT_MAX); }

__device__ __forceinline__ float GroupPeak(const ThreadLogits& logits) {
  float peak = MinusInfinity();
#pragma unroll
  for (const float logit : logits) peak = fmaxf(peak, logit);
  return LaneReduce(peak, Maximum{});
}

__device__ __forceinline__ float GroupTotal(const ThreadLogits& logits, float peak, float scale) {
  float total = 0;
#pragma unroll
  for (const float logit : logits) total += __expf((logit - BaseOf(peak)) * scale);
  return LaneReduce(total);
}

template <class Schedule, class Params>
bool AcceptsChunks(const Params& params, const DeviceProperties& device) {
  return Schedule::RunsOn(device) && ChunkBlocks(params.logits) <= INT_MAX;
}

template <class Summary, class Params>
size_t ChunkScratch(const Params& params, const DeviceProperties& /*device*/) {
  return static_cast<size_t>(params.logits.rows * ChunksPerRow(params.logits)) * sizeof(Summary);
}

// Runs `summarise` on every chunk, then `finish` with a block a row.
template <class Schedule, class Args>
backend::Result LaunchOverChunks(void (*summarise)(Args), void (*finish)(Args), int finish_threads,
                                 const Args& args, void* stream) {
  const backend::LogitRows& logits = args.params.logits;
  const backend::Result summarised = Schedule::Launch(
      summarise, {static_cast<unsigned>(ChunkBlocks(logits)), kChunkThreads}, stream, args);
  if (!summarised.ok()) return summarised;
  return Schedule::Launch(finish, {static_cast<unsigned>(logits.rows), finish_threads}, stream,
                          args);
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_LOGIT_CHUNKS_H_
