// Choosing a token's experts: a kernel of its own, and the parts that fused kernels repeat.
#ifndef REPRISE_GPU_KERNELS_ROUTING_H_
#define REPRISE_GPU_KERNELS_ROUTING_H_

#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "reprise/backend/routing_math.h"

namespace reprise::gpu {

// How a group of lanes finds its best standing. A vendor's schedule may specialise it.
template <class Schedule>
struct Contest {
  static constexpr bool kNeedsWholeBlock = true;

  __device__ static uint64_t Best(uint64_t standing) {
    return LaneReduce(standing, [](uint64_t a, uint64_t b) { return a > b ? a : b; });
  }
};

REPRISE_HOST_DEVICE inline int RouteKeyCount(const backend::RoutingSpec& spec) {
  return spec.experts + spec.groups;
}

// Fills RouteKeyCount keys for one token, as thread `thread` of the `threads` that share it. The
// whole block must call it, and can read the keys once it returns.
template <int kLoads, class LogitOf>
__device__ __forceinline__ void FillRouteKeys(const backend::RoutingSpec& spec,
                                              const LogitOf& logit_of, int thread, int threads,
                                              uint32_t* keys) {
  for (int first = thread; first < spec.experts; first += kLoads * threads) {
    float logits[kLoads];
    float biases[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int e = min(first + i * threads, spec.experts - 1);
      logits[i] = logit_of(e);
      biases[i] = backend::BiasOf(spec, e);
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int e = first + i * threads;
      if (e < spec.experts) keys[e] = backend::ExpertKey(spec, logits[i], biases[i]);
    }
  }
  __syncthreads();
  if (spec.groups == 1) return;
  const int size = spec.experts / spec.groups;
  uint32_t* const group_keys = keys + spec.experts;
  for (int group = thread; group < spec.groups; group += threads) {
    group_keys[group] = backend::GroupKey(keys, group, size);
  }
  __syncthreads();
  for (int group = thread; group < spec.groups; group += threads) {
    backend::ExcludeUnlessKept(spec, keys, group_keys, group, size);
  }
  __syncthreads();
}

// A lane's best few standings, in order. Zero stands for none.
class Shortlist {
 public:
  // From every kGroupLanes'th key, leaving out standings above `ceiling`.
  __device__ __forceinline__ void Fill(const uint32_t* keys, int lane, int experts,
                                       uint64_t ceiling) {
#pragma unroll
    for (uint64_t& standing : best_) standing = 0;
#pragma unroll 4
    for (int e = lane; e < experts; e += kGroupLanes) {
      const uint64_t own = backend::Standing(keys[e], e);
      const uint64_t offered = own > ceiling ? 0 : own;
#pragma unroll
      for (int i = kLength - 1; i > 0; --i) {
        best_[i] = offered > best_[i - 1] ? best_[i - 1] : offered > best_[i] ? offered : best_[i];
      }
      best_[0] = offered > best_[0] ? offered : best_[0];
    }
  }

  __device__ __forceinline__ uint64_t First() const { return best_[0]; }

  __device__ __forceinline__ void DropFirst() {
#pragma unroll
    for (int i = 1; i < kLength; ++i) best_[i - 1] = best_[i];
    best_[kLength - 1] = 0;
  }

 private:
  static constexpr int kLength = 3;  // A lane seldom wins more often.
  uint64_t best_[kLength];
};

// Writes the first `count` choices to `ids`, unless that is null. A round of the lane group finds
// each.
template <class Schedule>
__device__ __forceinline__ void ChooseExperts(const uint32_t* keys, int experts, int count,
                                              int32_t* ids) {
  const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
  Shortlist list;
  uint64_t ceiling = ~uint64_t{0};
  bool used_up = true;
  for (int j = 0; j < count; ++j) {
    if (used_up) list.Fill(keys, lane, experts, ceiling);
    const uint64_t best = Contest<Schedule>::Best(list.First());
    const bool won = list.First() == best;
    if (won) list.DropFirst();
    if (won && ids != nullptr) ids[j] = backend::IndexOfStanding(best);
    used_up = won && list.First() == 0;
    ceiling = best - 1;
  }
}

// A lane group writes the weights of all the choices in `ids`, unless `weights` is null.
template <class LogitOf>
__device__ __forceinline__ void WeighExperts(const backend::RoutingSpec& spec,
                                             const LogitOf& logit_of, const uint32_t* keys,
                                             const int32_t* ids, float* weights) {
  const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
  const float top = logit_of(ids[0]);
  float total = 0;
  for (int i = lane; i < backend::DivisorTerms(spec); i += kGroupLanes) {
    total += backend::RawScore(spec, logit_of(spec.renormalise ? ids[i] : i), top);
  }
  total = LaneReduce(total);
  if (weights == nullptr) return;
  for (int j = lane; j < spec.chosen; j += kGroupLanes) {
    const float score = backend::RawScore(spec, logit_of(ids[j]), top);
    weights[j] = backend::WeightOf(spec, score, total, keys[ids[0]]);
  }
}

// A lane group routes a token. Keys that shared memory cannot hold go to scratch.
inline constexpr int kRouteTokens = 4;
inline constexpr int kStagedRouteKeys = 576;

struct RouteArgs {
  backend::RouteParams params;
  uint32_t* spilled_keys;
};

template <class Schedule, class T>
__global__ __launch_bounds__(kRouteTokens* kGroupLanes) void Route(const RouteArgs args) {
  __shared__ uint32_t staged[kRouteTokens][kStagedRouteKeys];
  Schedule::ReleaseNext();
  const backend::RouteParams& p = args.params;
  const int group = static_cast<int>(threadIdx.x) / kGroupLanes;
  const int64_t place = int64_t{blockIdx.x} * kRouteTokens + group;
  // Spare groups repeat the last token, and write nothing.
  const bool writes = place < p.tokens;
  const int64_t token = writes ? place : p.tokens - 1;
  const int count = RouteKeyCount(p.routing);
  uint32_t* const keys =
      count <= kStagedRouteKeys ? staged[group] : args.spilled_keys + place * count;
  int32_t* const ids = RowOf<int32_t>(p.ids, token);
  float* const weights = RowOf<float>(p.weights, token);
  const T* const logits = RowOf<const T>(p.logits, token);
  const auto logit_of = [logits](int e) { return ToFloat(logits[e]); };

  Schedule::WaitForPrevious();
  FillRouteKeys<4>(p.routing, logit_of, static_cast<int>(threadIdx.x) % kGroupLanes, kGroupLanes,
                   keys);
  ChooseExperts<Schedule>(keys, p.routing.experts, p.routing.chosen, writes ? ids : nullptr);
  __syncthreads();
  WeighExperts(p.routing, logit_of, keys, ids, writes ? weights : nullptr);
}

inline int64_t RouteBlocks(const backend::RouteParams& params) {
  return DivideUp<int64_t>(params.tokens, kRouteTokens);
}

inline size_t RouteScratch(const backend::RouteParams& params, const DeviceProperties& /*device*/) {
  const int keys = RouteKeyCount(params.routing);
  return keys <= kStagedRouteKeys ? 0
                                  : RouteBlocks(params) * kRouteTokens * keys * sizeof(uint32_t);
}

template <class Schedule>
backend::Result LaunchRoute(const backend::RouteParams& params,
                            const backend::KernelContext& context) {
  const auto kernel = VisitFloatType(
      params.dtype, [](auto element) { return &Route<Schedule, decltype(element)>; });
  return Schedule::Launch(kernel, {GridFor(RouteBlocks(params)), kRouteTokens * kGroupLanes},
                          context.stream,
                          RouteArgs{params, static_cast<uint32_t*>(context.scratch)});
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_ROUTING_H_
