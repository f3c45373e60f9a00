// The draw among the tokens that top-k, top-p and min-p keep, by one block. It reads again only the
// chunks whose summaries say that they matter.
#ifndef REPRISE_GPU_KERNELS_SAMPLE_FILTERS_H_
#define REPRISE_GPU_KERNELS_SAMPLE_FILTERS_H_

#include <cfloat>
#include <cstdint>

#include "gpu/kernels/row_sampler.h"
#include "gpu/kernels/select.h"

namespace reprise::gpu {

class FilteredDraw {
 public:
  struct Candidate {
    float logit;
    unsigned weight;  // In fixed point, so that the order of the list changes no sum.
  };
  struct Shared {
    SelectionBins bins;
    int chunks[kMaxBlockThreads];
    Candidate candidates[kMaxBlockThreads];
    int tokens[kMaxBlockThreads];
    int chunk_count, candidate_count;
  };

  __device__ FilteredDraw(const RowSampler& sampler, const ChunkSummary* summaries, float peak,
                          Shared& shared)
      : sampler_(sampler),
        summaries_(summaries),
        chunks_(ChunksPerRow(sampler.params.logits)),
        peak_(peak),
        min_p_floor_(backend::MinPFloor(sampler.settings, peak)),
        shared_(shared) {}

  // `best` and `total` are those of the whole row.
  __device__ __forceinline__ Draw operator()(Draw best, float total) const {
    float cut = -FLT_MAX;
    if (!sampler_.chunks_draw) {
      if (ListFrom(FloorOfTopK())) return DrawFromList();
      best = NoDraw();
    }
    if (sampler_.has_top_k) {
      cut = Kth([&](float lowest, const auto& visit) {
        Scan({lowest}, [&](float logit, int /*token*/) { visit(logit); });
      });
      if (sampler_.has_top_p) total = WeightFrom({cut});
    }
    // Top-p needs no cut. It keeps the best draw if the tokens above that weigh less than p, and
    // otherwise keeps only some of those. This takes 1 + log(1 / p) rounds on average.
    Floor floor = {fmaxf(cut, min_p_floor_)};
    while (true) {
      if (!floor.Admits(best.logit)) best = BestFrom(floor);
      if (!sampler_.has_top_p || !(best.logit < peak_)) return best;
      floor = {best.logit, NotANumber()};
      if (WeightFrom(floor) < sampler_.settings.top_p * total) return best;
    }
  }

 private:
  struct Floor {
    __device__ bool Admits(float logit) const { return logit > value || logit == admitted; }

    float value;
    float admitted = value;  // NaN, for a floor that admits only what is above it.
  };

  __device__ float WeightOf(float logit) const { return __expf((logit - peak_) * sampler_.scale); }

  // Calls visit(logit, token) for the logits that `floor` admits in the chunks that are `wanted`.
  // Which thread gets a logit, and in what order, is fixed.
  template <class Visit, class Wanted>
  __device__ __forceinline__ void Scan(Floor floor, const Visit& visit,
                                       const Wanted& wanted) const {
    const int thread = static_cast<int>(threadIdx.x);
    for (int first = 0; first < chunks_; first += kMaxBlockThreads) {
      const int chunk = first + thread;
      const bool listed = chunk < chunks_ && floor.Admits(summaries_[chunk].tempered.peak) &&
                          wanted(summaries_[chunk]);
      const unsigned through = BlockPrefixSum(listed ? 1 : 0);
      if (listed) shared_.chunks[through - 1] = chunk;
      if (thread == kMaxBlockThreads - 1) shared_.chunk_count = static_cast<int>(through);
      __syncthreads();
      const int count = shared_.chunk_count;
      for (int next = thread / kGroupLanes; next < count; next += kMaxBlockGroups) {
        ChunkPart<kGroupLanes> part(shared_.chunks[next]);
        part.Load(sampler_.params.logits, sampler_.row);
        if (sampler_.penalties.any()) sampler_.Penalise(part);
#pragma unroll
        for (int i = 0; i < kChunkSize / kGroupLanes; ++i) {
          if (floor.Admits(part.logits[i])) visit(part.logits[i], part.token(i));
        }
      }
    }
  }

  template <class Visit>
  __device__ __forceinline__ void Scan(Floor floor, const Visit& visit) const {
    Scan(floor, visit, [](const ChunkSummary& /*chunk*/) { return true; });
  }

  // A finite floor that admits just the top k of the logits that for_each(lowest, visit) visits.
  template <class ForEach>
  __device__ __forceinline__ float Kth(const ForEach& for_each) const {
    const backend::SortKeys keys(DType::kF32, ops::SortOrder::kDescending);
    const auto floor_of = [&](unsigned bound) {
      const unsigned finite = min(bound, keys.KeyOf(__float_as_uint(-FLT_MAX)));
      return __uint_as_float(keys.BitsOf(finite));
    };
    return floor_of(BoundOfSmallest<unsigned>(static_cast<unsigned>(sampler_.settings.top_k), 32,
                                              shared_.bins, [&](unsigned bound, const auto& visit) {
                                                for_each(floor_of(bound), [&](float logit) {
                                                  visit(keys.KeyOf(__float_as_uint(logit)));
                                                });
                                              }));
  }

  // A floor that admits the top k and, as a rule, few others: the kth of the threads' own peaks.
  __device__ __forceinline__ Floor FloorOfTopK() const {
    float own = MinusInfinity();
    if (4 * sampler_.settings.top_k <= 3 * int64_t{chunks_}) {
      for (int i = static_cast<int>(threadIdx.x); i < chunks_; i += kMaxBlockThreads) {
        own = fmaxf(own, summaries_[i].tempered.peak);
      }
    } else {
      Scan({-FLT_MAX}, [&](float logit, int /*token*/) { own = fmaxf(own, logit); });
    }
    return {Kth([&](float /*lowest*/, const auto& visit) { visit(own); })};
  }

  // Whether the logits that `floor` admits fit in the list.
  __device__ __forceinline__ bool ListFrom(Floor floor) const {
    if (threadIdx.x == 0) shared_.candidate_count = 0;
    Scan(floor, [&](float logit, int token) {
      const int slot = atomicAdd(&shared_.candidate_count, 1);
      if (slot >= kMaxBlockThreads) return;
      shared_.candidates[slot] = {logit, static_cast<unsigned>(0x1p31F * WeightOf(logit))};
      shared_.tokens[slot] = token;
    });
    __syncthreads();
    return shared_.candidate_count <= kMaxBlockThreads;
  }

  // Each thread judges one candidate by those above it.
  __device__ __forceinline__ Draw DrawFromList() const {
    const int count = shared_.candidate_count;
    Draw own = NoDraw();
    uint64_t weight = 0;
    uint64_t weight_above = 0;
    if (static_cast<int>(threadIdx.x) < count) {
      const Candidate candidate = shared_.candidates[threadIdx.x];
      int above = 0;
#pragma unroll 8
      for (int i = 0; i < count; ++i) {
        const Candidate other = shared_.candidates[i];
        above += other.logit > candidate.logit ? 1 : 0;
        weight_above += other.logit > candidate.logit ? other.weight : 0;
      }
      if (above < sampler_.settings.top_k) {
        weight = candidate.weight;
        own = sampler_.DrawOf(candidate.logit, shared_.tokens[threadIdx.x], peak_);
      }
    }
    if (sampler_.has_top_p) {
      const float allowed = sampler_.settings.top_p * static_cast<float>(BlockReduce(weight));
      if (weight_above != 0 && !(static_cast<float>(weight_above) < allowed)) own = NoDraw();
    }
    return BlockReduce(own.logit >= min_p_floor_ ? own : NoDraw(), BetterDraw{});
  }

  __device__ __forceinline__ float WeightFrom(Floor floor) const {
    float weight = 0;
    Scan(floor, [&](float logit, int /*token*/) { weight += WeightOf(logit); });
    return BlockReduce(weight);
  }

  // A chunk is read only if its own draw is not admitted, and beats all of those that are.
  __device__ __forceinline__ Draw BestFrom(Floor floor) const {
    Draw best = NoDraw();
    for (int i = static_cast<int>(threadIdx.x); i < chunks_; i += kMaxBlockThreads) {
      const Draw draw = sampler_.DrawOf(summaries_[i], peak_);
      if (sampler_.chunks_draw && floor.Admits(draw.logit)) best = BetterDraw{}(best, draw);
    }
    best = BlockReduce(best, BetterDraw{});
    const float bar = best.score;
    Scan(
        floor,
        [&](float logit, int token) {
          best = BetterDraw{}(best, sampler_.DrawOf(logit, token, peak_));
        },
        [&](const ChunkSummary& chunk) {
          return !sampler_.chunks_draw ||
                 (!floor.Admits(chunk.draw.logit) && sampler_.DrawOf(chunk, peak_).score >= bar);
        });
    return BlockReduce(best, BetterDraw{});
  }

  const RowSampler& sampler_;
  const ChunkSummary* summaries_;
  int chunks_;
  float peak_, min_p_floor_;
  Shared& shared_;
};

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SAMPLE_FILTERS_H_
