// Sizing a model before any of it is allocated.
#ifndef REPRISE_DECODE_MODELS_MEMORY_PLAN_H_
#define REPRISE_DECODE_MODELS_MEMORY_PLAN_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "decode/models/step_reads.h"
#include "decode/models/weights.h"
#include "reprise/decode/model.h"

namespace reprise::decode {

// The most pages that one sequence can have.
inline int64_t PageTableWidth(const MemoryPlan& plan) {
  return std::min(PagesFor(plan.max_context), plan.kv_pages);
}

// The prompt tokens that a pass has room for beside a step of so many rows. Together they fill a
// chunk, whose size suits the products' tiles, unless that would leave the prompts under half.
inline int64_t PromptTokensBeside(int64_t rows, int64_t chunk) {
  return std::max(chunk - rows, (chunk + 1) / 2);
}

// In a pass with prompts, each of which keeps a row of the batch from stepping.
inline int64_t MostPassRows(const MemoryPlan& plan) {
  return plan.max_batch - 1 + PromptTokensBeside(plan.max_batch - 1, plan.prefill_chunk);
}

// What a buffer of this size takes from a range of Pool::Reserve. Small ones go elsewhere.
inline size_t PackedBytes(size_t bytes) {
  return bytes < size_t{1} << 20 ? 0 : (bytes + 255) / 256 * 256;
}

// Checks `options`, whose dtype must be set, and fills in their defaults. kOutOfMemory, with the
// bytes needed and available, unless the plan fits. A `split` model has collectives too.
absl::StatusOr<MemoryPlan> PlanMemory(Device device, const ModelConfig& config,
                                      const std::vector<WeightSpec>& specs,
                                      const ModelOptions& options, size_t available,
                                      bool split = false);

void SetKvPages(int64_t pages, MemoryPlan& plan);

// Replaces the plan's figures for the weights with what they came to, once they are made.
void CountMadeWeights(const std::vector<WeightSpec>& specs, const StepReads& reads,
                      MemoryPlan& plan);

// The ranges that hold an engine's large buffers and its operators' scratch: what it always has,
// and what a prefill of `rows` adds. Without them, the pool would round each up on its own.
size_t EnginePackedBytes(const ModelConfig& config, const MemoryPlan& plan);
size_t PrefillPackedBytes(Device device, const ModelConfig& config, DType dtype, int64_t rows);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_MEMORY_PLAN_H_
