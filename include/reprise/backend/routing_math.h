// Scalar arithmetic that defines how tokens meet experts, shared by CPU and GPU kernels.
#ifndef REPRISE_BACKEND_ROUTING_MATH_H_
#define REPRISE_BACKEND_ROUTING_MATH_H_

#include <cmath>
#include <cstdint>

#include "reprise/backend/kernel_math.h"
#include "reprise/backend/kernels/expert.h"
#include "reprise/backend/sequence_rows.h"

namespace reprise::backend {

REPRISE_HOST_DEVICE inline float GateOf(float logit) { return 1.0F / (1.0F + expf(-logit)); }

// A key orders as its number does. NaN comes first, so that it is chosen and then seen.
inline constexpr uint32_t kNanRouteKey = 0xffffffffU;
inline constexpr uint32_t kExcludedRouteKey = 0;

REPRISE_HOST_DEVICE inline uint32_t RouteKeyOf(float value) {
  constexpr uint32_t kSign = 0x80000000U;
  const uint32_t bits = BitsOfFloat(value);
  if ((bits & ~kSign) > 0x7f800000U) return kNanRouteKey;
  return bits > kSign ? ~bits : bits | kSign;  // Both zeros get one key.
}

REPRISE_HOST_DEVICE inline float ValueOfRouteKey(uint32_t key) {
  return FloatOfBits((key >> 31) != 0 ? key & 0x7fffffffU : ~key);
}

REPRISE_HOST_DEVICE inline float BiasOf(const RoutingSpec& spec, int expert) {
  return spec.bias == nullptr ? 0 : spec.bias[expert];
}

// Where only the order of the scores counts, the logits give it without rounding.
REPRISE_HOST_DEVICE inline uint32_t ExpertKey(const RoutingSpec& spec, float logit, float bias) {
  return RouteKeyOf(spec.bias != nullptr || spec.groups > 1 ? GateOf(logit) + bias : logit);
}

// The key of the sum of the two best scores in a group of `size` experts.
REPRISE_HOST_DEVICE inline uint32_t GroupKey(const uint32_t* keys, int group, int size) {
  uint32_t best = 0;
  uint32_t second = 0;
  for (int e = group * size; e < (group + 1) * size; ++e) {
    const uint32_t key = keys[e];
    const uint32_t lower = key < best ? key : best;
    best = key < best ? best : key;
    second = lower < second ? second : lower;
  }
  return RouteKeyOf(ValueOfRouteKey(best) + ValueOfRouteKey(second));
}

// A key with its index, so that no two are equal and the lower index wins a tie.
REPRISE_HOST_DEVICE inline uint64_t Standing(uint32_t key, int index) {
  return uint64_t{key} << 32 | static_cast<uint32_t>(~index);
}

REPRISE_HOST_DEVICE inline int IndexOfStanding(uint64_t standing) {
  return static_cast<int>(~static_cast<uint32_t>(standing));
}

// Takes a group's experts out of the running, unless it is one of the best.
REPRISE_HOST_DEVICE inline void ExcludeUnlessKept(const RoutingSpec& spec, uint32_t* keys,
                                                  const uint32_t* group_keys, int group, int size) {
  const uint64_t own = Standing(group_keys[group], group);
  int better = 0;
  for (int other = 0; other < spec.groups; ++other) {
    better += Standing(group_keys[other], other) > own ? 1 : 0;
  }
  if (better < spec.kept_groups) return;
  for (int e = group * size; e < (group + 1) * size; ++e) keys[e] = kExcludedRouteKey;
}

// A score before any division. `top` is the first choice's logit.
REPRISE_HOST_DEVICE inline float RawScore(const RoutingSpec& spec, float logit, float top) {
  return spec.score == ops::RouterScore::kSoftmax ? expf(logit - top) : GateOf(logit);
}

// How many raw scores make the divisor: the chosen ones, or else all of them or none.
REPRISE_HOST_DEVICE inline int DivisorTerms(const RoutingSpec& spec) {
  if (spec.renormalise) return spec.chosen;
  return spec.score == ops::RouterScore::kSoftmax ? spec.experts : 0;
}

// `total` is the sum of those terms. Sigmoids may all be zero, hence the small term.
REPRISE_HOST_DEVICE inline float WeightOf(const RoutingSpec& spec, float score, float total,
                                          uint32_t top_key) {
  if (top_key == kNanRouteKey) return ValueOfRouteKey(top_key);
  return (DivisorTerms(spec) == 0 ? score : score / (total + 1e-20F)) * spec.scale;
}

REPRISE_HOST_DEVICE inline RowRange RowsOfExpert(const GroupedMatmulParams& params,
                                                 int64_t expert) {
  const int rows = static_cast<int>(params.rows);
  const auto clamp = [rows](int row, int low) { return row < low ? low : row < rows ? row : rows; };
  const int begin = clamp(params.starts[expert], 0);
  return {begin, clamp(params.starts[expert + 1], begin)};
}

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_ROUTING_MATH_H_
