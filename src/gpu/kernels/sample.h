// Sampling, in two launches. Many blocks sum up the chunks of a row's logits; one block a row then
// draws from the summaries.
#ifndef REPRISE_GPU_KERNELS_SAMPLE_H_
#define REPRISE_GPU_KERNELS_SAMPLE_H_

#include <climits>
#include <cstdint>

#include "gpu/kernels/penalties.h"
#include "gpu/kernels/row_sampler.h"
#include "gpu/kernels/sample_filters.h"

namespace reprise::gpu {

struct SampleLaunch {
  backend::SampleParams params;
  ChunkSummary* summaries;  // [rows, chunks]
};

template <class Part>
__device__ __forceinline__ ChunkSummary SummariseGreedily(const Part& part, float peak) {
  struct Found {
    float total;
    int token;
  };
  Found found = {part.OwnTotal(peak, 1), INT_MAX};
#pragma unroll
  for (int i = Part::kCount - 1; i >= 0; --i) {
    found.token = part.logits[i] == peak ? part.token(i) : found.token;
  }
  found = Part::Reduce(found, [](const Found& a, const Found& b) {
    return Found{a.total + b.total, min(a.token, b.token)};
  });
  return {{peak, found.total}, {peak, found.total}, {0, found.token, peak}};
}

template <class Part>
__device__ __forceinline__ ChunkSummary Summarise(const RowSampler& sampler, Part& part,
                                                  float plain_peak) {
  Tally tally = {part.OwnTotal(plain_peak, 1), 0, NoDraw()};
  float peak = plain_peak;
  if (sampler.penalties.any()) {
    sampler.Penalise(part);
    peak = part.ChunkPeak();
  }
  tally.tempered = part.OwnTotal(peak, sampler.scale);
  if (sampler.chunks_draw) {
#pragma unroll
    for (int i = 0; i < Part::kCount; ++i) {
      const Draw draw = sampler.DrawOf(part.logits[i], part.token(i), BaseOf(peak));
      tally.draw = draw.score > tally.draw.score ? draw : tally.draw;
    }
  } else {
#pragma unroll
    for (int i = Part::kCount - 1; i >= 0; --i) {
      if (part.logits[i] == peak) tally.draw = {0, part.token(i), peak};
    }
  }
  tally = Part::Reduce(tally, AddTallies{});
  return {{plain_peak, tally.plain}, {peak, tally.tempered}, tally.draw};
}

template <class Schedule, int kLanes>
__global__ __launch_bounds__(kChunkThreads) void SummariseChunks(const SampleLaunch launch) {
  Schedule::ReleaseNext();
  const ChunkPlace<kLanes> place(launch.params.logits);
  ChunkPart<kLanes> part(place.chunk);
  Schedule::WaitForPrevious();
  part.Load(launch.params.logits, place.row);
  const ops::SamplingSettings settings = launch.params.settings[place.row];
  const int position = launch.params.positions[place.row];
  const float peak = part.ChunkPeak();
  const ChunkSummary summary =
      settings.temperature > 0 || backend::Penalties(settings).any()
          ? Summarise(RowSampler(launch.params, place.row, settings, position), part, peak)
          : SummariseGreedily(part, peak);
  if (place.writes()) launch.summaries[place.index()] = summary;
}

// All of a row's chunks as one. `own` is the thread's first, or any chunk if it has none.
__device__ __forceinline__ ChunkSummary SummariseRow(const RowSampler& sampler,
                                                     const ChunkSummary* summaries,
                                                     const ChunkSummary& own) {
  struct Peaks {
    float plain, tempered;
  };
  const auto higher = [](const Peaks& a, const Peaks& b) {
    return Peaks{fmaxf(a.plain, b.plain), fmaxf(a.tempered, b.tempered)};
  };
  const int chunks = ChunksPerRow(sampler.params.logits);
  const int thread = static_cast<int>(threadIdx.x);
  Peaks peaks = {own.plain.peak, own.tempered.peak};
  for (int i = thread + kMaxBlockThreads; i < chunks; i += kMaxBlockThreads) {
    peaks = higher(peaks, {summaries[i].plain.peak, summaries[i].tempered.peak});
  }
  peaks = BlockReduce(peaks, higher);
  const auto tally_of = [&](const ChunkSummary& chunk) {
    const float gap = (chunk.tempered.peak - peaks.tempered) * sampler.scale;
    return Tally{chunk.plain.total * __expf(chunk.plain.peak - peaks.plain),
                 chunk.tempered.total * __expf(gap), sampler.DrawOf(chunk, peaks.tempered)};
  };
  Tally tally = thread < chunks ? tally_of(own) : Tally{0, 0, NoDraw()};
  for (int i = thread + kMaxBlockThreads; i < chunks; i += kMaxBlockThreads) {
    tally = AddTallies{}(tally, tally_of(summaries[i]));
  }
  tally = BlockReduce(tally, AddTallies{});
  return {{peaks.plain, tally.plain}, {peaks.tempered, tally.tempered}, tally.draw};
}

template <class Schedule>
__global__ __launch_bounds__(kMaxBlockThreads) void DrawTokens(const SampleLaunch launch) {
  __shared__ FilteredDraw::Shared shared;
  Schedule::ReleaseNext();
  const backend::SampleParams& params = launch.params;
  const int64_t row = blockIdx.x;
  const int chunks = ChunksPerRow(params.logits);
  const ChunkSummary* const summaries = launch.summaries + row * chunks;
  Schedule::WaitForPrevious();
  const ChunkSummary own = summaries[min(static_cast<int>(threadIdx.x), chunks - 1)];
  const RowSampler sampler(params, row, params.settings[row], params.positions[row]);
  const ChunkSummary whole = SummariseRow(sampler, summaries, own);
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
    if (sampler.counts != nullptr) {
      AddToCount(params.counts, sampler.counts, draw.token, ops::TokenSource::kGenerated);
    }
  }
  params.tokens[row] = result.token;
  params.positions[row] = usable && sampler.position < INT_MAX ? sampler.position + 1 : -1;
  params.history[row * params.history_slots + sampler.position % params.history_slots] = result;
}

template <class Schedule>
backend::Result LaunchSample(const backend::SampleParams& params,
                             const backend::KernelContext& context) {
  const SampleLaunch launch = {params, static_cast<ChunkSummary*>(context.scratch)};
  const int64_t chunks = params.logits.rows * ChunksPerRow(params.logits);
  if (chunks <= int64_t{6} * context.properties->multiprocessors) {
    return LaunchOverChunks<Schedule, kChunkThreads>(&SummariseChunks<Schedule, kChunkThreads>,
                                                     &DrawTokens<Schedule>, kMaxBlockThreads,
                                                     launch, context.stream);
  }
  return LaunchOverChunks<Schedule, kGroupLanes>(&SummariseChunks<Schedule, kGroupLanes>,
                                                 &DrawTokens<Schedule>, kMaxBlockThreads, launch,
                                                 context.stream);
}

template <class Schedule>
void AddSampleKernel(backend::KernelTable& table) {
  table.sample = {&LaunchSample<Schedule>, &AcceptsChunks<Schedule>,
                  &ChunkScratch<ChunkSummary, backend::SampleParams>};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SAMPLE_H_
