// Sampling, in two launches. Many blocks sum up the chunks of a row's logits; one block a row then
// draws from the summaries.
#ifndef REPRISE_GPU_KERNELS_SAMPLE_H_
#define REPRISE_GPU_KERNELS_SAMPLE_H_

#include <climits>
#include <cstdint>

#include "gpu/kernels/row_sampler.h"
#include "gpu/kernels/sample_filters.h"

namespace reprise::gpu {

struct SampleLaunch {
  backend::SampleParams params;
  ChunkSummary* summaries;  // [rows, chunks]
};

template <class Schedule>
__global__ __launch_bounds__(kChunkThreads) void SummariseChunks(const SampleLaunch launch) {
  Schedule::ReleaseNext();
  const ChunkShare share(launch.params.logits);
  Schedule::WaitForPrevious();
  ThreadLogits logits;
  LoadLogits(launch.params.logits, share.row, share, logits);
  const RowSampler sampler(launch.params, share.row);

  float peak = GroupPeak(logits);
  ChunkSummary summary = {{peak, GroupTotal(logits, peak, 1)}, {}, NoDraw()};
  summary.tempered = summary.plain;
  if (sampler.penalties.any()) {
    sampler.Penalise(share, logits);
    peak = GroupPeak(logits);
  }
  if (sampler.penalties.any() || sampler.scale != 1) {
    summary.tempered = {peak, GroupTotal(logits, peak, sampler.scale)};
  }

  if (sampler.chunks_draw) {
#pragma unroll
    for (int i = 0; i < kLogitsPerThread; ++i) {
      summary.draw = BetterDraw{}(summary.draw, sampler.DrawOf(logits[i], share(i), BaseOf(peak)));
    }
    summary.draw = LaneReduce(summary.draw, BetterDraw{});
  } else {
    int token = INT_MAX;
#pragma unroll
    for (int i = kLogitsPerThread - 1; i >= 0; --i) token = logits[i] == peak ? share(i) : token;
    summary.draw = {0, LaneReduce(token, [](int a, int b) { return min(a, b); }), peak};
  }
  if (share.writes()) launch.summaries[share.index()] = summary;
}

// All of a row's chunks as one.
__device__ __forceinline__ ChunkSummary SummariseRow(const RowSampler& sampler,
                                                     const ChunkSummary* summaries) {
  struct Peaks {
    float plain, tempered;
  };
  struct Tally {
    float plain, tempered;
    Draw draw;
  };
  const auto higher = [](const Peaks& a, const Peaks& b) {
    return Peaks{fmaxf(a.plain, b.plain), fmaxf(a.tempered, b.tempered)};
  };
  const auto add = [](const Tally& a, const Tally& b) {
    return Tally{a.plain + b.plain, a.tempered + b.tempered, BetterDraw{}(a.draw, b.draw)};
  };
  const int chunks = ChunksPerRow(sampler.params.logits);
  Peaks peaks = {MinusInfinity(), MinusInfinity()};
  for (int i = static_cast<int>(threadIdx.x); i < chunks; i += kMaxBlockThreads) {
    peaks = higher(peaks, {summaries[i].plain.peak, summaries[i].tempered.peak});
  }
  peaks = BlockReduce(peaks, higher);
  Tally tally = {0, 0, NoDraw()};
  for (int i = static_cast<int>(threadIdx.x); i < chunks; i += kMaxBlockThreads) {
    const ChunkSummary chunk = summaries[i];
    const float gap = (chunk.tempered.peak - peaks.tempered) * sampler.scale;
    tally = add(tally, {chunk.plain.total * __expf(chunk.plain.peak - peaks.plain),
                        chunk.tempered.total * __expf(gap), sampler.DrawOf(chunk, peaks.tempered)});
  }
  tally = BlockReduce(tally, add);
  return {{peaks.plain, tally.plain}, {peaks.tempered, tally.tempered}, tally.draw};
}

template <class Schedule>
__global__ __launch_bounds__(kMaxBlockThreads) void DrawTokens(const SampleLaunch launch) {
  __shared__ FilteredDraw::Shared shared;
  Schedule::ReleaseNext();
  const backend::SampleParams& params = launch.params;
  const int64_t row = blockIdx.x;
  const ChunkSummary* const summaries = launch.summaries + row * ChunksPerRow(params.logits);
  Schedule::WaitForPrevious();
  const RowSampler sampler(params, row);
  const ChunkSummary whole = SummariseRow(sampler, summaries);
  if (sampler.position < 0) return;

  const bool penalised = sampler.penalties.any();
  const bool usable = whole.plain.total > 0 && whole.tempered.total > 0 &&
                      (!penalised || sampler.counts != nullptr);
  Draw draw = whole.draw;
  if (usable && sampler.random) {
    draw =
        FilteredDraw(sampler, summaries, whole.tempered.peak, shared)(draw, whole.tempered.total);
  }
  if (threadIdx.x != 0) return;

  ops::SampledToken result = {ops::kFailedToken, NotANumber()};
  if (usable) {
    const backend::LogitRows& logits = params.logits;
    const float logit = penalised
                            ? LoadAs(logits.dtype, logits.data, row * logits.stride + draw.token)
                            : draw.logit;
    result = {draw.token, logit - whole.plain.peak - logf(whole.plain.total)};
    if (sampler.counts != nullptr) atomicAdd(&sampler.counts[draw.token], backend::kCountGenerated);
  }
  params.tokens[row] = result.token;
  params.positions[row] = usable && sampler.position < INT_MAX ? sampler.position + 1 : -1;
  params.history[row * params.history_slots + sampler.position % params.history_slots] = result;
}

template <class Schedule>
backend::Result LaunchSample(const backend::SampleParams& params,
                             const backend::KernelContext& context) {
  return LaunchOverChunks<Schedule>(
      &SummariseChunks<Schedule>, &DrawTokens<Schedule>, kMaxBlockThreads,
      SampleLaunch{params, static_cast<ChunkSummary*>(context.scratch)}, context.stream);
}

template <class Schedule>
void AddSampleKernel(backend::KernelTable& table) {
  table.sample = {&LaunchSample<Schedule>, &AcceptsChunks<Schedule>,
                  &ChunkScratch<ChunkSummary, backend::SampleParams>};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SAMPLE_H_
