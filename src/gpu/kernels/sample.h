// Sampling, in two launches. Many blocks each sum up a chunk of a row's logits; one block a row
// then draws from the summaries, and goes back to the few chunks that matter if top-k or top-p is
// set.
#ifndef REPRISE_GPU_KERNELS_SAMPLE_H_
#define REPRISE_GPU_KERNELS_SAMPLE_H_

#include <cfloat>
#include <climits>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "gpu/kernels/select.h"
#include "reprise/backend/kernel_math.h"

namespace reprise::gpu {

inline constexpr int kChunkThreads = 128;
inline constexpr int kLogitsPerThread = 4;
inline constexpr int kChunkSize = kChunkThreads * kLogitsPerThread;

struct Draw {
  float score;
  int token;
};

// Relative to some peak: the softmax's sum, the same at the row's temperature, and the best draw.
struct Tally {
  float total;
  float tempered_total;
  Draw draw;
};

struct MergeTallies {
  __device__ Draw operator()(const Draw& a, const Draw& b) const {
    return b.score > a.score || (b.score == a.score && b.token < a.token) ? b : a;
  }
  __device__ Tally operator()(const Tally& a, const Tally& b) const {
    return {a.total + b.total, a.tempered_total + b.tempered_total, (*this)(a.draw, b.draw)};
  }
};

struct ChunkSummary {
  float peak;
  Tally tally;
};

struct SampleLaunch {
  backend::SampleParams params;
  ChunkSummary* summaries;  // [rows, chunks]
  int chunks;
};

// One row's settings, as the kernels use them.
struct RowSampler {
  __device__ RowSampler(const backend::SampleParams& params, int64_t row)
      : logits(static_cast<const float*>(params.logits.data) + row * params.logits.stride),
        position(params.positions[row]),
        settings(params.settings[row]),
        random(settings.temperature > 0),
        has_top_k(random && settings.top_k > 0 && settings.top_k < params.vocabulary),
        has_top_p(random && settings.top_p < 1) {}

  __device__ float Tempered(float gap) const {
    return random ? gap / fminf(settings.temperature, FLT_MAX) : gap;
  }
  __device__ float Noise(int token) const {
    return backend::GumbelNoise(backend::DrawKey(settings.seed, position), token);
  }

  const float* logits;
  int position;
  ops::SamplingSettings settings;
  bool random, has_top_k, has_top_p;
};

template <class Schedule>
__global__ __launch_bounds__(kChunkThreads) void SummariseChunks(const SampleLaunch launch) {
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  const RowSampler sampler(launch.params, blockIdx.x / launch.chunks);
  const int first = static_cast<int>(blockIdx.x % launch.chunks * kChunkSize + threadIdx.x);
  float logits[kLogitsPerThread];
  float peak = MinusInfinity();
#pragma unroll
  for (int i = 0; i < kLogitsPerThread; ++i) {
    const int token = first + i * kChunkThreads;
    logits[i] = token < launch.params.vocabulary ? sampler.logits[token] : MinusInfinity();
    peak = fmaxf(peak, logits[i]);
  }
  peak = BlockReduce(peak, Maximum{});

  // NaN or +infinity among the logits makes the total NaN.
  const bool draws_here = sampler.random && !sampler.has_top_k && !sampler.has_top_p;
  Tally tally = {0, 0, {MinusInfinity(), INT_MAX}};
#pragma unroll
  for (int i = 0; i < kLogitsPerThread; ++i) {
    const int token = first + i * kChunkThreads;
    const float gap = logits[i] - fmaxf(peak, -FLT_MAX);
    const float tempered = sampler.Tempered(gap);
    const float score = draws_here ? tempered + sampler.Noise(token) : tempered;
    tally = MergeTallies{}(tally, {__expf(gap), __expf(tempered), {score, token}});
  }
  tally = BlockReduce(tally, MergeTallies{});
  if (threadIdx.x == 0) launch.summaries[blockIdx.x] = {peak, tally};
}

// The logits of one row from some floor up. They are listed in shared memory if they are few, and
// otherwise read again from the chunks that reach the floor.
class Candidates {
 public:
  static constexpr int kCapacity = 2048;
  struct List {
    Draw entries[kCapacity];
    int count;
  };

  __device__ __forceinline__ Candidates(const float* logits, int vocabulary,
                                        const ChunkSummary* summaries, float floor, List& list)
      : logits_(logits), vocabulary_(vocabulary), summaries_(summaries), list_(list) {
    if (threadIdx.x == 0) list.count = 0;
    __syncthreads();
    Scan(floor, [&](float logit, int token) {
      const int slot = atomicAdd(&list.count, 1);
      if (slot < kCapacity) list.entries[slot] = {logit, token};
    });
    __syncthreads();
  }

  template <class Visit>
  __device__ __forceinline__ void operator()(float floor, const Visit& visit) const {
    if (list_.count > kCapacity) return Scan(floor, visit);
    for (int i = static_cast<int>(threadIdx.x); i < list_.count; i += kMaxBlockThreads) {
      if (list_.entries[i].score >= floor) visit(list_.entries[i].score, list_.entries[i].token);
    }
  }

 private:
  template <class Visit>
  __device__ __forceinline__ void Scan(float floor, const Visit& visit) const {
    constexpr int kPerLane = kChunkSize / kGroupLanes;
    const int chunks = DivideUp(vocabulary_, kChunkSize);
    for (int chunk = static_cast<int>(threadIdx.x) / kGroupLanes; chunk < chunks;
         chunk += kMaxBlockGroups) {
      if (summaries_[chunk].peak < floor) continue;
      const int first = chunk * kChunkSize + static_cast<int>(threadIdx.x) % kGroupLanes;
      float logits[kPerLane];
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        const int token = first + i * kGroupLanes;
        logits[i] = token < vocabulary_ ? logits_[token] : MinusInfinity();
      }
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        if (logits[i] >= floor) visit(logits[i], first + i * kGroupLanes);
      }
    }
  }

  const float* logits_;
  int vocabulary_;
  const ChunkSummary* summaries_;
  const List& list_;
};

// The draw among the tokens that top-k and top-p keep.
__device__ __forceinline__ int DrawFiltered(const RowSampler& sampler, int vocabulary,
                                            const ChunkSummary* summaries, float peak,
                                            float tempered_total) {
  const int chunks = DivideUp(vocabulary, kChunkSize);
  const auto top_k = static_cast<unsigned>(sampler.settings.top_k);
  const float top_p = fmaxf(sampler.settings.top_p, 0);
  const auto count = [](float) { return 1U; };

  // First a cheap floor that every kept token reaches. Masked tokens never do.
  float floor = -FLT_MAX;
  if (!sampler.has_top_k) {
    // All the tokens below this together have less than the share that top-p drops.
    const float negligible = 0.5F * (1 - top_p) * tempered_total / static_cast<float>(vocabulary);
    floor = fmaxf(floor, peak + sampler.settings.temperature * fminf(logf(negligible), 0));
  } else if (top_k <= static_cast<unsigned>(chunks)) {
    const auto for_each_peak = [&](float /*floor*/, const auto& visit) {
      for (int chunk = static_cast<int>(threadIdx.x); chunk < chunks; chunk += kMaxBlockThreads) {
        visit(summaries[chunk].peak, chunk);
      }
    };
    floor = FindCutoff(floor, peak, top_k, for_each_peak, count);
  }
  __shared__ Candidates::List list;
  const Candidates candidates(sampler.logits, vocabulary, summaries, floor, list);

  if (sampler.has_top_k) floor = FindCutoff(floor, peak, top_k, candidates, count);
  if (sampler.has_top_p) {
    // Probabilities in fixed point, with the whole row at 2^31.
    const float unit = 0x1p31F / tempered_total;
    const auto mass = [&](float logit) {
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): the value is never negative.
      return static_cast<unsigned>(unit * __expf(sampler.Tempered(logit - peak)) + 0.5F);
    };
    unsigned total = 1U << 31;
    if (sampler.has_top_k) {
      total = 0;
      candidates(floor, [&](float logit, int /*token*/) { total += mass(logit); });
      total = BlockReduce(total);
    }
    const auto target = static_cast<unsigned>(ceilf(top_p * static_cast<float>(total)));
    floor = FindCutoff(floor, peak, max(target, 1U), candidates, mass);
  }

  Draw best = {MinusInfinity(), INT_MAX};
  candidates(floor, [&](float logit, int token) {
    best = MergeTallies{}(best, {sampler.Tempered(logit - peak) + sampler.Noise(token), token});
  });
  return BlockReduce(best, MergeTallies{}).token;
}

template <class Schedule>
__global__ __launch_bounds__(kMaxBlockThreads) void DrawTokens(const SampleLaunch launch) {
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  const backend::SampleParams& params = launch.params;
  const int64_t row = blockIdx.x;
  const RowSampler sampler(params, row);
  const ChunkSummary* const summaries = launch.summaries + row * launch.chunks;

  float peak = MinusInfinity();
  for (int chunk = static_cast<int>(threadIdx.x); chunk < launch.chunks;
       chunk += kMaxBlockThreads) {
    peak = fmaxf(peak, summaries[chunk].peak);
  }
  peak = BlockReduce(peak, Maximum{});
  Tally tally = {0, 0, {MinusInfinity(), INT_MAX}};
  for (int chunk = static_cast<int>(threadIdx.x); chunk < launch.chunks;
       chunk += kMaxBlockThreads) {
    const Tally part = summaries[chunk].tally;
    const float gap = summaries[chunk].peak - peak;
    const float tempered = sampler.Tempered(gap);
    tally = MergeTallies{}(tally, {part.total * __expf(gap),
                                   part.tempered_total * __expf(tempered),
                                   {part.draw.score + tempered, part.draw.token}});
  }
  tally = BlockReduce(tally, MergeTallies{});
  if (sampler.position < 0) return;

  const bool failed = !(tally.total > 0);
  int token = failed ? ops::kFailedToken : tally.draw.token;
  if (!failed && (sampler.has_top_k || sampler.has_top_p)) {
    token = DrawFiltered(sampler, params.vocabulary, summaries, peak, tally.tempered_total);
  }
  if (threadIdx.x != 0) return;
  const float logprob =
      failed ? NotANumber()
             : (sampler.random ? sampler.logits[token] - peak : 0) - logf(tally.total);
  params.tokens[row] = token;
  params.positions[row] = failed ? -1 : sampler.position + 1;
  params.history[row * params.history_slots + sampler.position % params.history_slots] = {token,
                                                                                          logprob};
}

inline int64_t ChunkCount(const backend::SampleParams& params) {
  return params.rows * DivideUp(params.vocabulary, kChunkSize);
}

template <class Schedule>
backend::Result LaunchSample(const backend::SampleParams& params,
                             const backend::KernelContext& context) {
  const SampleLaunch launch = {params, static_cast<ChunkSummary*>(context.scratch),
                               DivideUp(params.vocabulary, kChunkSize)};
  const backend::Result summarised = Schedule::Launch(
      &SummariseChunks<Schedule>, {static_cast<unsigned>(ChunkCount(params)), kChunkThreads},
      context.stream, launch);
  if (!summarised.ok()) return summarised;
  return Schedule::Launch(&DrawTokens<Schedule>,
                          {static_cast<unsigned>(params.rows), kMaxBlockThreads}, context.stream,
                          launch);
}

template <class Schedule>
void AddSampleKernels(backend::KernelTable& table) {
  table.sample = {&LaunchSample<Schedule>,
                  [](const backend::SampleParams& params, const DeviceProperties& device) {
                    return Schedule::RunsOn(device) && ChunkCount(params) <= INT_MAX;
                  },
                  [](const backend::SampleParams& params, const DeviceProperties&) {
                    return static_cast<size_t>(ChunkCount(params)) * sizeof(ChunkSummary);
                  }};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SAMPLE_H_
