// Sizing a model before any of it is allocated.
#ifndef REPRISE_DECODE_MODELS_MEMORY_PLAN_H_
#define REPRISE_DECODE_MODELS_MEMORY_PLAN_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "decode/models/weights.h"
#include "reprise/decode/model.h"

namespace reprise::decode {

inline int64_t PagesFor(int64_t tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

// The most rows in one pass, prefill or decode.
inline int64_t MostRows(const MemoryPlan& plan) {
  return std::max(plan.prefill_chunk, plan.max_batch);
}

// What a buffer of this size takes from a range of Pool::Reserve. Small ones go elsewhere.
inline size_t PackedBytes(size_t bytes) {
  return bytes < size_t{1} << 20 ? 0 : (bytes + 255) / 256 * 256;
}

// Checks `options`, whose dtype must be set, and fills in their defaults.
absl::StatusOr<MemoryPlan> PlanMemory(Device device, const ModelConfig& config,
                                      const std::vector<WeightSpec>& specs,
                                      const ModelOptions& options);

// The range that holds a generator's large buffers and its operators' scratch. Without one, the
// pool would round each of them up on its own.
size_t GeneratorPackedBytes(Device device, const ModelConfig& config, const MemoryPlan& plan);

// kOutOfMemory, with the bytes needed and available, unless `plan` fits what the device has free.
absl::Status CheckPlanFits(Device device, const MemoryPlan& plan);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_MEMORY_PLAN_H_
