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
template <class LogitOf>
__device__ __forceinline__ void FillRouteKeys(const backend::RoutingSpec& spec,
                                              const LogitOf& logit_of, int thread, int threads,
                                              uint32_t* keys) {
#pragma unroll 4
  for (int e = thread; e < spec.experts; e += threads) {
    keys[e] = backend::ExpertKey(spec, logit_of(e), e);
  }
  __syncthreads();
  if (spec.groups == 1) return;
  const int size = spec.experts / spec.groups;
  uint32_t* const group_keys = keys + spec.experts;
  for (int group = thread; group < spec.groups; group += threads) {
    const int first = group * size;
    group_keys[group] = backend::GroupKey(keys + first, size);
  }
  __syncthreads();
  for (int e = thread; e < spec.experts; e += threads) {
    if (!backend::KeepsGroup(spec, group_keys, e / size)) keys[e] = backend::kExcludedRouteKey;
  }
  __syncthreads();
}

// Writes the first `count` choices to `ids`, unless that is null. A round of the lane group finds
// each: the best standing below the last.
template <class Schedule>
__device__ __forceinline__ void ChooseExperts(const uint32_t* keys, int experts, int count,
                                              int32_t* ids) {
  constexpr int kHeld = 4;  // Keys that a lane keeps in registers.
  const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
  uint64_t held[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int e = lane + i * kGroupLanes;
    held[i] = e < experts ? backend::Standing(keys[e], e) : 0;
  }
  uint64_t last = ~uint64_t{0};
  for (int j = 0; j < count; ++j) {
    uint64_t best = 0;
    const auto offer = [&](uint64_t standing) {
      if ((j == 0 || standing < last) && standing > best) best = standing;
    };
#pragma unroll
    for (const uint64_t standing : held) offer(standing);
#pragma unroll 4
    for (int e = lane + kHeld * kGroupLanes; e < experts; e += kGroupLanes) {
      offer(backend::Standing(keys[e], e));
    }
    last = Contest<Schedule>::Best(best);
    if (lane == 0 && ids != nullptr) ids[j] = backend::IndexOfStanding(last);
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

template <class Schedule, bool kStaged>
__global__ __launch_bounds__(kRouteTokens* kGroupLanes) void Route(const RouteArgs args) {
  __shared__ uint32_t staged[kRouteTokens][kStaged ? kStagedRouteKeys : 1];
  Schedule::ReleaseNext();
  const backend::RouteParams& p = args.params;
  const int group = static_cast<int>(threadIdx.x) / kGroupLanes;
  const int64_t place = int64_t{blockIdx.x} * kRouteTokens + group;
  // Spare groups repeat the last token, and write nothing.
  const bool writes = place < p.tokens;
  const int64_t token = writes ? place : p.tokens - 1;
  uint32_t* const keys =
      kStaged ? staged[group] : args.spilled_keys + place * RouteKeyCount(p.routing);
  int32_t* const ids = static_cast<int32_t*>(p.ids.data) + token * p.ids.stride;
  float* const weights = static_cast<float*>(p.weights.data) + token * p.weights.stride;
  const auto logit_of = [&](int e) {
    return LoadAs(p.dtype, p.logits.data, token * p.logits.stride + e);
  };

  Schedule::WaitForPrevious();
  FillRouteKeys(p.routing, logit_of, static_cast<int>(threadIdx.x) % kGroupLanes, kGroupLanes,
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
  const bool staged = RouteKeyCount(params.routing) <= kStagedRouteKeys;
  return Schedule::Launch(staged ? &Route<Schedule, true> : &Route<Schedule, false>,
                          {GridFor(RouteBlocks(params)), kRouteTokens * kGroupLanes},
                          context.stream,
                          RouteArgs{params, static_cast<uint32_t*>(context.scratch)});
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_ROUTING_H_
