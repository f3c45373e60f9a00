#include "decode/models/memory_plan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>

#include "absl/strings/str_format.h"
#include "decode/models/encodings.h"
#include "decode/models/sizes.h"
#include "reprise/ops/penalties.h"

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

// What the dense products of a pass take from the pool, apart from decoded weights.
struct ProductScratch {
  size_t fixed = 0;  // Such as BLAS's workspace.
  size_t per_row = 0;
};

ProductScratch AskProductScratch(Device device, const ModelConfig& config, DType dtype) {
  constexpr int64_t kRows = 1024;
  const ActivationWidths widths = WidestActivations(config);
  const ops::ProductShape products[] = {
      {dtype, config.hidden, widths.mixer_input, false, config.qkv_bias},
      {dtype, widths.mixer_output, config.hidden, false, config.output_bias},
      {dtype, config.hidden, (config.gated_mlp ? 2 : 1) * widths.mlp, config.gated_mlp,
       config.mlp_bias},
      {dtype, widths.mlp, config.hidden, false, config.mlp_bias},
      {dtype, config.hidden, config.vocabulary}};
  ProductScratch scratch;
  for (const ops::ProductShape& product : products) {
    const auto bytes_for = [&](int64_t rows) {
      return ops::PlanProduct(device, product, rows).value_or(ops::ProductPlan()).scratch_bytes;
    };
    const size_t once = bytes_for(kRows);
    const size_t growth = std::max(bytes_for(2 * kRows), once) - once;
    scratch.fixed = std::max(scratch.fixed, once - std::min(growth, once));
    // The head never has as many rows as a pass.
    if (&product != std::end(products) - 1) {
      scratch.per_row = std::max(scratch.per_row, growth / kRows);
    }
  }
  return scratch;
}

// The most that any product decodes at once, in a pass of so many rows and rows of logits.
size_t MostDecodedBytes(Device device, const ModelConfig& config,
                        const std::vector<WeightSpec>& specs, DType dtype, int64_t rows,
                        int64_t logit_rows) {
  size_t most = 0;
  for (const WeightSpec& spec : specs) {
    if (!spec.is_product()) continue;
    const auto plan = ops::PlanProduct(device, ProductOf(config, spec, dtype),
                                       spec.role == WeightRole::kHead ? logit_rows : rows);
    if (plan.ok()) most = std::max(most, plan->decoding_bytes);
  }
  return most;
}

// One row's share of each buffer of a pass: the activations, a normalised input, and operators'
// scratch, of which the dense products take `scratch`.
std::array<size_t, 6> PassBytesPerRow(const ModelConfig& config, DType dtype, size_t scratch) {
  const ActivationWidths widths = WidestActivations(config);
  const LayerCounts counts = CountLayers(config);
  const size_t element = SizeOf(dtype);
  if (counts.experts > 0) {
    // Each choice has a copy of its input, which its output replaces, and its inner values.
    const ExpertConfig& experts = config.experts;
    const size_t choice = (config.hidden + experts.intermediate) * element;
    const size_t sums = experts.count + 3 * experts.shared_intermediate + config.hidden;
    scratch = std::max(scratch, experts.per_token * choice + sums * sizeof(float));
  }
  if (counts.delta_net > 0) {
    // The convolution's output, and the terms of each chunk.
    const DeltaNetConfig& delta = config.delta_net;
    scratch = std::max(scratch, (QkvWidth(delta) + 3 * ValueWidth(delta)) * sizeof(float));
  }
  return {config.hidden * element, widths.mixer_input * element, widths.mixer_output * element,
          widths.mlp * element,    config.hidden * element,      scratch};
}

size_t PassPackedBytes(const ModelConfig& config, DType dtype, size_t scratch, int64_t rows) {
  size_t bytes = 0;
  for (const size_t row_bytes : PassBytesPerRow(config, dtype, scratch)) {
    bytes += PackedBytes(rows * row_bytes);
  }
  return bytes;
}

// The convolution's and the delta rule's, for one sequence.
std::array<size_t, 2> StateBytes(const ModelConfig& config) {
  const DeltaNetConfig& delta = config.delta_net;
  const size_t layers = CountLayers(config).delta_net;
  return {layers * delta.conv_width * QkvWidth(delta) * sizeof(float),
          layers * ValueWidth(delta) * delta.key_size * sizeof(float)};
}

size_t TokenCountBytes(const ModelConfig& config) {
  return ops::TokenCountsWidth(config.vocabulary) * sizeof(int32_t);
}

// The rows that fit `budget`, in whole multiples of `step`.
int64_t RowsWithin(size_t budget, size_t row_bytes, int64_t step, int64_t most) {
  return std::clamp(static_cast<int64_t>(budget / row_bytes) / step * step, step, most);
}

int64_t PrefillRowsWithin(size_t budget, size_t row_bytes) {
  return RowsWithin(budget, row_bytes, 64, 2048);
}

int64_t ScoringRowsWithin(size_t budget, size_t row_bytes) {
  return RowsWithin(budget, row_bytes, 8, 256);
}

std::string DescribeBytes(size_t bytes) {
  return absl::StrFormat("%d bytes (%.2f GiB)", bytes, static_cast<double>(bytes) / (1 << 30));
}

void PlanWeights(const ModelConfig& config, const std::vector<WeightSpec>& specs,
                 MemoryPlan& plan) {
  for (const WeightSpec& spec : specs) plan.weight_bytes += spec.bytes(plan.dtype);
  if (!config.rope) return;
  const size_t tables = PassesShortRope(config, plan.max_context) ? 2 : 1;
  plan.rope_bytes = tables * plan.max_context * RotarySize(config) * sizeof(float);
}

// Returns the most pages that the options allow. A cache that is sized from free memory gets only
// those of one request for now.
absl::StatusOr<int64_t> PlanSequences(const ModelConfig& config, const ModelOptions& options,
                                      MemoryPlan& plan) {
  for (const size_t bytes : StateBytes(config)) plan.state_bytes += plan.max_batch * bytes;
  plan.kv_bytes_per_token =
      2 * CountLayers(config).attention * KeyWidth(config) * SizeOf(plan.dtype);
  const size_t page_bytes = plan.kv_bytes_per_token * kPageTokens;
  const bool capped = options.kv_memory != 0;
  const size_t kv_limit = capped ? std::min(options.kv_memory, kMaxKvBytes) : kMaxKvBytes;
  int64_t pages = plan.max_batch * PagesFor(plan.max_context);
  if (options.kv_pages != 0) pages = std::min(pages, options.kv_pages);
  if (page_bytes != 0) pages = std::min(pages, static_cast<int64_t>(kv_limit / page_bytes));
  SetKvPages(capped || page_bytes == 0 ? pages : std::min(pages, PagesFor(plan.max_context)), plan);
  if (pages > 0) return pages;
  return Error(Code::kInvalidArgument, "kv_memory is ", options.kv_memory, " bytes, but a page of ",
               kPageTokens, " tokens takes ", page_bytes, "; raise it");
}

// What is left over is for graphs and the driver, and on a CPU for everything else on the machine.
void GrowKvCache(Device device, int64_t most_pages, size_t available, MemoryPlan& plan) {
  if (plan.kv_pages == most_pages) return;
  const size_t left = available - plan.total_bytes() + plan.kv_bytes;
  const size_t budget = device.Supports(Feature::kHostAddressable) ? left / 2 : left / 10 * 9;
  const auto pages = static_cast<int64_t>(budget / (kPageTokens * plan.kv_bytes_per_token));
  SetKvPages(std::clamp(pages, plan.kv_pages, most_pages), plan);
}

// Depends on the memory that the rest leaves.
void PlanPasses(Device device, const ModelConfig& config, const std::vector<WeightSpec>& specs,
                int64_t chunk, int64_t most_pages, size_t available, MemoryPlan& plan) {
  const ProductScratch scratch = AskProductScratch(device, config, plan.dtype);
  const auto buffers = PassBytesPerRow(config, plan.dtype, scratch.per_row);
  const size_t row_bytes = std::accumulate(buffers.begin(), buffers.end(), size_t{0});
  const size_t workspace = scratch.fixed;
  const bool is_cpu = device.Supports(Feature::kHostAddressable);
  const size_t logits_bytes = config.vocabulary * sizeof(float);
  plan.scoring_chunk = ScoringRowsWithin(plan.weight_bytes / 100, logits_bytes);
  // Eager passes take it from the pool, and captured ones again from the graphs' arena.
  const auto decoding_bytes = [&](int64_t prefill_rows) {
    const int64_t rows = std::max(prefill_rows, plan.max_batch);
    const int64_t captured = is_cpu ? plan.max_batch : rows;
    return std::pair(MostDecodedBytes(device, config, specs, plan.dtype, rows,
                                      std::max(plan.scoring_chunk, plan.max_batch)),
                     MostDecodedBytes(device, config, specs, plan.dtype, captured, plan.max_batch));
  };
  if (chunk == 0) {
    // The rest of the 5% that may be spent beyond weights and cache goes to the pool's rounding.
    // A CPU's workspace grows with its threads, which is no reason for shorter chunks.
    size_t budget =
        is_cpu ? plan.weight_bytes / 64 + workspace : std::max(plan.weight_bytes / 42, workspace);
    // A GPU needs long chunks to be busy, so it gets all that the rounding is known to leave.
    if (!is_cpu && available > plan.total_bytes()) {
      constexpr size_t kRounding = size_t{8} << 20;
      MemoryPlan grown = plan;
      GrowKvCache(device, most_pages, available, grown);
      const size_t share =
          std::max((grown.weight_bytes + grown.kv_bytes) / 24, kRounding) - kRounding;
      budget = std::max(budget, std::min(share, (available - plan.total_bytes()) / 8));
    }
    budget -= workspace;
    chunk = PrefillRowsWithin(budget, row_bytes);
    // Every pass decodes all the weights again, so short chunks would cost too much time.
    const auto [eager, captured] = decoding_bytes(chunk);
    chunk = std::max(PrefillRowsWithin(budget - std::min(budget, eager + captured), row_bytes),
                     std::min<int64_t>(chunk, 512));
  }
  // The head is read again for each chunk of logits, so a GPU with room to spare scores in long
  // ones.
  if (!is_cpu && available > plan.total_bytes()) {
    const size_t spare = (available - plan.total_bytes()) / 256;
    plan.scoring_chunk = std::max(plan.scoring_chunk, ScoringRowsWithin(spare, logits_bytes));
  }
  plan.prefill_chunk = std::min(chunk, plan.max_batch * plan.max_context);
  const auto [eager, captured] = decoding_bytes(MostPassRows(plan));
  plan.decoding_bytes = eager;
  // A row of the batch has logits, token counts, and a page table for steps and one for prompts.
  const size_t batch_row_bytes = row_bytes + logits_bytes + TokenCountBytes(config) +
                                 2 * PageTableWidth(plan) * sizeof(int32_t);
  plan.working_bytes = MostPassRows(plan) * row_bytes + plan.max_batch * batch_row_bytes +
                       plan.scoring_chunk * logits_bytes + workspace + eager + captured;
}

// A partial sum and its f32 form for each row, the gathered logits, and the map of tokens.
size_t CollectiveBytes(const ModelConfig& config, const MemoryPlan& plan) {
  return MostPassRows(plan) * config.hidden * (SizeOf(plan.dtype) + sizeof(float)) +
         (std::max(plan.scoring_chunk, plan.max_batch) + 1) * config.vocabulary * sizeof(float);
}

// The copy comes last and from what is left over, so nothing else is the smaller for it.
void PlanPackedCopy(Device device, const ModelConfig& config, const std::vector<WeightSpec>& specs,
                    size_t available, MemoryPlan& plan) {
  size_t bytes = 0;
  for (const WeightSpec& spec : specs) {
    if (!GainsFromPackedCopy(device, config, spec, plan.dtype)) continue;
    bytes += spec.bytes(plan.dtype, {WeightFormat::kPacked});
  }
  if (bytes > (available - plan.total_bytes()) / 2) return;
  plan.packed_copy_bytes = bytes;
  plan.weight_bytes += bytes;
}

// The option that would shrink the layers' weights, if any would. A checkpoint's codes stay.
const char* SmallerWeights(const std::vector<WeightSpec>& specs, const ModelOptions& options) {
  if (options.weights == WeightFormat::kInt4 ||
      std::all_of(specs.begin(), specs.end(), [](const WeightSpec& spec) {
        return spec.role != WeightRole::kProjection || spec.keeps_codes;
      })) {
    return "";
  }
  if (options.weights == WeightFormat::kInt8) return "int4 weights, ";
  return options.dtype == DType::kF32 ? "dtype bf16, " : "int8 or int4 weights, ";
}

absl::Status CheckPlanFits(Device device, const std::vector<WeightSpec>& specs,
                           const ModelOptions& options, const MemoryPlan& plan, size_t available) {
  if (plan.total_bytes() <= available) return absl::OkStatus();
  const std::string advice =
      plan.weight_bytes < available
          ? "lower max_context, kv_memory or the batch size"
          : absl::StrCat("use ", SmallerWeights(specs, options),
                         "a smaller model, or a device with more memory free");
  const std::string states =
      plan.state_bytes == 0 ? "" : absl::StrCat(", recurrent states ", plan.state_bytes);
  return Error(Code::kOutOfMemory, "the model needs ", DescribeBytes(plan.total_bytes()), " but ",
               device.name(), " has ", DescribeBytes(available), " available: weights take ",
               plan.weight_bytes, ", the KV cache ", plan.kv_bytes, states, " and working memory ",
               plan.rope_bytes + plan.working_bytes, "; ", advice);
}

}  // namespace

absl::StatusOr<MemoryPlan> PlanMemory(Device device, const ModelConfig& config,
                                      const std::vector<WeightSpec>& specs,
                                      const ModelOptions& options, size_t available, bool split) {
  // RoPE is defined at any position, but a learned table ends.
  const int64_t reach = config.rope ? kMaxContext : std::min(config.context, kMaxContext);
  REPRISE_RETURN_IF_ERROR(CheckLimit("max_context", options.max_context, 0, reach));
  REPRISE_RETURN_IF_ERROR(CheckLimit("max_batch", options.max_batch, 1, kMaxBatch));
  REPRISE_RETURN_IF_ERROR(CheckLimit("prefill_chunk", options.prefill_chunk, 0, kMaxPrefillChunk));
  REPRISE_RETURN_IF_ERROR(CheckLimit("kv_pages", options.kv_pages, 0, INT32_MAX));

  MemoryPlan plan;
  plan.dtype = *options.dtype;
  plan.max_batch = options.max_batch;
  plan.max_context = options.max_context != 0 ? options.max_context
                                              : std::min(config.context, kDefaultContextLimit);
  PlanWeights(config, specs, plan);
  REPRISE_ASSIGN_OR_RETURN(const int64_t most_pages, PlanSequences(config, options, plan));
  PlanPasses(device, config, specs, options.prefill_chunk, most_pages, available, plan);
  if (split) plan.working_bytes += CollectiveBytes(config, plan);
  REPRISE_RETURN_IF_ERROR(CheckPlanFits(device, specs, options, plan, available));
  GrowKvCache(device, most_pages, available, plan);
  if (!options.weights && !device.Supports(Feature::kHostAddressable)) {
    PlanPackedCopy(device, config, specs, available, plan);
  }
  return plan;
}

void SetKvPages(int64_t pages, MemoryPlan& plan) {
  plan.kv_pages = pages;
  plan.kv_bytes = pages * kPageTokens * plan.kv_bytes_per_token;
}

void CountMadeWeights(const std::vector<WeightSpec>& specs, const StepReads& reads,
                      MemoryPlan& plan) {
  plan.weight_bytes = plan.packed_copy_bytes = 0;
  plan.weight_bytes_per_step = std::llround(reads.WeightBytes(1));
  for (const WeightSpec& spec : specs) {
    const ops::Weight& weight = *spec.target;
    plan.weight_bytes += weight.bytes();
    if (spec.is_widened) plan.widened_bytes += spec.bytes(plan.dtype);
    if (spec.use == WeightUse::kChosenExperts) plan.expert_bytes += weight.bytes();
    if (weight.has_plain_copy()) {
      plan.packed_copy_bytes += weight.encoded_memory().size();
    } else if (spec.role == WeightRole::kProjection) {
      plan.weight_format = std::max(plan.weight_format, weight.format());
    }
  }
}

size_t EnginePackedBytes(const ModelConfig& config, const MemoryPlan& plan) {
  // A step may have too few rows for the kernels that keep their sums in registers.
  const int64_t mlp_outputs = (config.gated_mlp ? 2 : 1) * WidestActivations(config).mlp;
  const size_t sums_bytes = sizeof(float) * std::max(config.hidden, mlp_outputs);
  size_t bytes =
      PackedBytes(plan.kv_bytes) + PackedBytes(plan.max_batch * config.vocabulary * sizeof(float)) +
      PackedBytes(plan.max_batch * TokenCountBytes(config)) + PackedBytes(plan.decoding_bytes) +
      PassPackedBytes(config, plan.dtype, sums_bytes, plan.max_batch);
  for (const size_t state : StateBytes(config)) bytes += PackedBytes(plan.max_batch * state);
  return bytes;
}

size_t PrefillPackedBytes(Device device, const ModelConfig& config, DType dtype, int64_t rows) {
  const ProductScratch scratch = AskProductScratch(device, config, dtype);
  return PassPackedBytes(config, dtype, scratch.per_row, rows) + PackedBytes(scratch.fixed);
}

}  // namespace reprise::decode
