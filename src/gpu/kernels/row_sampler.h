// What the two launches of Sample share: a row's settings, and the summary of a chunk.
#ifndef REPRISE_GPU_KERNELS_ROW_SAMPLER_H_
#define REPRISE_GPU_KERNELS_ROW_SAMPLER_H_

#include <cfloat>
#include <climits>
#include <cstdint>

#include "gpu/kernels/logit_chunks.h"

namespace reprise::gpu {

struct Draw {
  float score;
  int token;
  float logit;
};

__device__ __forceinline__ Draw NoDraw() { return {MinusInfinity(), INT_MAX, MinusInfinity()}; }

struct BetterDraw {
  __device__ Draw operator()(const Draw& a, const Draw& b) const {
    return b.score > a.score || (b.score == a.score && b.token < a.token) ? b : a;
  }
};

// Two totals and a draw, from logits that share their peaks.
struct Tally {
  float plain, tempered;
  Draw draw;
};

struct AddTallies {
  __device__ Tally operator()(const Tally& a, const Tally& b) const {
    return {a.plain + b.plain, a.tempered + b.tempered, BetterDraw{}(a.draw, b.draw)};
  }
};

struct alignas(16) ChunkSummary {
  PeakAndTotal plain;     // Of the logits as they came.
  PeakAndTotal tempered;  // After the penalties, and at the row's temperature.
  Draw draw;              // Before any filter. Its score is relative to the tempered peak.
};

// Up to this top-k, the kept tokens are listed, and noise is made for them alone.
inline constexpr int kMostListedTokens = kMaxBlockThreads / 2;

struct RowSampler {
  __device__ RowSampler(const backend::SampleParams& all, int64_t own_row,
                        const ops::SamplingSettings& own_settings, int own_position)
      : params(all),
        row(own_row),
        position(own_position),
        settings(own_settings),
        penalties(settings),
        counts(backend::CountsOfRow(all.counts, row)),
        random(settings.temperature > 0),
        has_top_k(random && settings.top_k > 0 && settings.top_k < all.logits.vocabulary),
        has_top_p(random && settings.top_p < 1),
        chunks_draw(random && !(has_top_k && settings.top_k <= kMostListedTokens)),
        scale(random ? fminf(fmaxf(1 / settings.temperature, FLT_MIN), FLT_MAX) : 1) {}

  template <class Part>
  __device__ __forceinline__ void Penalise(Part& part) const {
    int32_t seen[Part::kCount];
    part.Gather(counts, counts == nullptr ? 0 : params.logits.vocabulary, 0, seen);
#pragma unroll
    for (int i = 0; i < Part::kCount; ++i) {
      part.logits[i] = penalties.Apply(part.logits[i], seen[i]);
    }
  }

  __device__ Draw DrawOf(float logit, int token, float peak) const {
    const float noise = backend::GumbelNoise(backend::DrawKey(settings.seed, position), token);
    return {(logit - peak) * scale + noise, token, logit};
  }

  // A chunk's draw, relative to the peak of the row.
  __device__ Draw DrawOf(const ChunkSummary& chunk, float peak) const {
    return {chunk.draw.score + (chunk.tempered.peak - peak) * scale, chunk.draw.token,
            chunk.draw.logit};
  }

  const backend::SampleParams& params;
  int64_t row;
  int position;
  ops::SamplingSettings settings;
  backend::Penalties penalties;
  int32_t* counts;
  bool random, has_top_k, has_top_p;
  bool chunks_draw;  // Otherwise a chunk's draw is its likeliest token.
  float scale;
};

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_ROW_SAMPLER_H_
