#include "decode/models/memory_plan.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/str_format.h"

namespace reprise::decode {
namespace {

constexpr int64_t kDefaultContextLimit = 8192;
constexpr int64_t kMaxPrefillChunk = 8192;
// Beyond any device, and small enough that the plan's sums cannot overflow.
constexpr size_t kMaxKvBytes = size_t{1} << 60;

absl::Status CheckLimit(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Error(Code::kInvalidArgument, name, " is ", value, ", but must be from 1 to ", most);
}

// A GPU's BLAS takes this as scratch, whatever the rows.
size_t WorkspaceBytes(Device device) {
  return device.Supports(Feature::kHostAddressable) ? 0 : size_t{4} << 20;
}

std::array<int64_t, 4> ActivationWidths(const ModelConfig& config) {
  return {config.hidden, QkvWidth(config), QueryWidth(config), config.intermediate};
}

// An unfused Linear takes its normalised input and f32 sums from the pool.
std::array<size_t, 2> ScratchBytesPerRow(const ModelConfig& config, DType dtype) {
  const int64_t sums = std::max({config.hidden, config.qkv_bias ? QkvWidth(config) : 0,
                                 (config.gated_mlp ? 2 : 1) * config.intermediate});
  return {config.hidden * SizeOf(dtype), sums * sizeof(float)};
}

size_t WorkingBytesPerRow(const ModelConfig& config, DType dtype) {
  size_t bytes = 0;
  for (const size_t scratch : ScratchBytesPerRow(config, dtype)) bytes += scratch;
  for (const int64_t width : ActivationWidths(config)) bytes += width * SizeOf(dtype);
  return bytes;
}

// The rows that fit `budget`, in whole multiples of `step`.
int64_t RowsWithin(size_t budget, size_t row_bytes, int64_t step, int64_t most) {
  return std::clamp(static_cast<int64_t>(budget / row_bytes) / step * step, step, most);
}

std::string DescribeBytes(size_t bytes) {
  return absl::StrFormat("%d bytes (%.2f GiB)", bytes, static_cast<double>(bytes) / (1 << 30));
}

}  // namespace

absl::StatusOr<MemoryPlan> PlanMemory(Device device, const ModelConfig& config,
                                      const std::vector<WeightSpec>& specs,
                                      const ModelOptions& options) {
  if (!options.dtype || !IsFloat(*options.dtype)) {
    return Error(Code::kInvalidArgument, "a model's dtype must be f32, f16 or bf16");
  }
  // RoPE is defined at any position, but a learned table ends.
  const int64_t reach = config.rope ? kMaxContext : std::min(config.context, kMaxContext);
  REPRISE_RETURN_IF_ERROR(CheckLimit("max_context", options.max_context, 0, reach));
  REPRISE_RETURN_IF_ERROR(CheckLimit("max_batch", options.max_batch, 1, kMaxBatch));
  REPRISE_RETURN_IF_ERROR(CheckLimit("prefill_chunk", options.prefill_chunk, 0, kMaxPrefillChunk));

  MemoryPlan plan;
  plan.dtype = *options.dtype;
  plan.max_batch = options.max_batch;
  plan.max_context = options.max_context != 0 ? options.max_context
                                              : std::min(config.context, kDefaultContextLimit);
  for (const WeightSpec& spec : specs) {
    plan.weight_bytes += spec.bytes(plan.dtype);
    if (!spec.is_lookup_table) plan.weight_bytes_per_step += spec.bytes(plan.dtype);
  }

  plan.kv_bytes_per_token = 2 * config.layers * KeyWidth(config) * SizeOf(plan.dtype);
  const size_t page_bytes = plan.kv_bytes_per_token * kPageTokens;
  const size_t kv_limit =
      options.kv_memory == 0 ? kMaxKvBytes : std::min(options.kv_memory, kMaxKvBytes);
  plan.kv_pages = std::min(plan.max_batch * PagesFor(plan.max_context),
                           static_cast<int64_t>(kv_limit / page_bytes));
  if (plan.kv_pages == 0) {
    return Error(Code::kInvalidArgument, "kv_memory is ", options.kv_memory,
                 " bytes, but a page of ", kPageTokens, " tokens takes ", page_bytes, "; raise it");
  }
  plan.kv_bytes = plan.kv_pages * page_bytes;

  const size_t row_bytes = WorkingBytesPerRow(config, plan.dtype);
  const size_t logits_bytes = config.vocabulary * sizeof(float);
  // The rest of the 5% that may be spent beyond weights and cache goes to the pool's rounding.
  const size_t budget = std::max(plan.weight_bytes / 42, WorkspaceBytes(device));
  const int64_t chunk = options.prefill_chunk != 0
                            ? options.prefill_chunk
                            : RowsWithin(budget - WorkspaceBytes(device), row_bytes, 64, 2048);
  plan.prefill_chunk = std::min(chunk, plan.max_context);
  plan.scoring_chunk = RowsWithin(plan.weight_bytes / 100, logits_bytes, 8, 256);
  if (config.rope) plan.rope_bytes = plan.max_context * config.head_size * sizeof(float);
  const size_t position_bytes = 3 * sizeof(int32_t);  // A prompt's token, its position and score.
  plan.working_bytes = MostRows(plan) * row_bytes +
                       (plan.max_batch + plan.scoring_chunk) * logits_bytes +
                       plan.max_context * position_bytes + WorkspaceBytes(device);
  return plan;
}

size_t GeneratorPackedBytes(Device device, const ModelConfig& config, const MemoryPlan& plan) {
  size_t bytes = PackedBytes(plan.kv_bytes) +
                 PackedBytes(plan.max_batch * config.vocabulary * sizeof(float)) +
                 WorkspaceBytes(device);
  for (const size_t scratch : ScratchBytesPerRow(config, plan.dtype)) {
    bytes += PackedBytes(MostRows(plan) * scratch);
  }
  for (const int64_t width : ActivationWidths(config)) {
    bytes += PackedBytes(MostRows(plan) * width * SizeOf(plan.dtype));
  }
  return bytes;
}

absl::Status CheckPlanFits(Device device, const MemoryPlan& plan) {
  REPRISE_ASSIGN_OR_RETURN(const size_t available, device.FreeMemory());
  if (plan.total_bytes() <= available) return absl::OkStatus();
  const char* advice = "use a smaller model, or a device with more memory free";
  if (plan.weight_bytes < available) {
    advice = "lower max_context, kv_memory or the batch size";
  } else if (plan.dtype == DType::kF32) {
    advice = "use dtype bf16, a smaller model, or a device with more memory free";
  }
  return Error(Code::kOutOfMemory, "the model needs ", DescribeBytes(plan.total_bytes()), " but ",
               device.name(), " has ", DescribeBytes(available), " available: weights take ",
               plan.weight_bytes, ", the KV cache ", plan.kv_bytes, " and working memory ",
               plan.rope_bytes + plan.working_bytes, "; ", advice);
}

}  // namespace reprise::decode
