// The log-softmax of chosen tokens, from the summaries of a row's chunks.
#ifndef REPRISE_GPU_KERNELS_LOG_PROBABILITY_H_
#define REPRISE_GPU_KERNELS_LOG_PROBABILITY_H_

#include <cstdint>

#include "gpu/kernels/logit_chunks.h"

namespace reprise::gpu {

struct LogProbabilityLaunch {
  backend::LogProbabilityParams params;
  PeakAndTotal* summaries;  // [rows, chunks]
};

template <class Schedule>
__global__ __launch_bounds__(kChunkThreads) void TotalChunks(const LogProbabilityLaunch launch) {
  Schedule::ReleaseNext();
  const ChunkPlace<kGroupLanes> place(launch.params.logits);
  ChunkPart<kGroupLanes> part(place.chunk);
  Schedule::WaitForPrevious();
  part.Load(launch.params.logits, place.row);
  const float peak = part.ChunkPeak();
  const float total = LaneReduce(part.OwnTotal(peak, 1));
  if (place.writes()) launch.summaries[place.index()] = {peak, total};
}

template <class Schedule>
__global__ __launch_bounds__(kMaxBlockThreads) void FinishLogProbabilities(
    const LogProbabilityLaunch launch) {
  Schedule::ReleaseNext();
  const backend::LogitRows& logits = launch.params.logits;
  const int64_t row = blockIdx.x;
  const auto chunks = static_cast<unsigned>(ChunksPerRow(logits));
  const PeakAndTotal* const summaries = launch.summaries + row * chunks;
  Schedule::WaitForPrevious();

  const int token = launch.params.tokens[row];
  float peak = MinusInfinity();
  for (unsigned i = threadIdx.x; i < chunks; i += blockDim.x) peak = fmaxf(peak, summaries[i].peak);
  const float logit = token >= 0 && token < logits.vocabulary
                          ? LoadAs(logits.dtype, logits.data, row * logits.stride + token)
                          : NotANumber();
  peak = BlockReduce(peak, Maximum{});
  float total = 0;
  for (unsigned i = threadIdx.x; i < chunks; i += blockDim.x) {
    total += summaries[i].total * __expf(summaries[i].peak - peak);
  }
  total = BlockReduce(total);
  if (threadIdx.x == 0) launch.params.out[row] = logit - peak - logf(total);
}

template <class Schedule>
backend::Result LaunchLogProbability(const backend::LogProbabilityParams& params,
                                     const backend::KernelContext& context) {
  return LaunchOverChunks<Schedule, kGroupLanes>(
      &TotalChunks<Schedule>, &FinishLogProbabilities<Schedule>,
      RowThreads(ChunksPerRow(params.logits)),
      LogProbabilityLaunch{params, static_cast<PeakAndTotal*>(context.scratch)}, context.stream);
}

template <class Schedule>
void AddLogProbabilityKernel(backend::KernelTable& table) {
  table.log_probability = {&LaunchLogProbability<Schedule>, &AcceptsChunks<Schedule>,
                           &ChunkScratch<PeakAndTotal, backend::LogProbabilityParams>};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_LOG_PROBABILITY_H_
