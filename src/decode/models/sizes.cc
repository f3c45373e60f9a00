#include "decode/models/sizes.h"

#include <algorithm>
#include <initializer_list>

#include "decode/models/config_reader.h"
#include "reprise/backend/kernels.h"

namespace reprise::decode {
namespace {

absl::Status CheckSizeRange(std::initializer_list<int64_t> sizes) {
  const auto [least, most] = std::minmax(sizes);
  if (least >= 1 && most <= ConfigReader::kMaxSize) return absl::OkStatus();
  return Error(Code::kInvalidArgument, "a model's sizes must be from 1 to ",
               ConfigReader::kMaxSize);
}

absl::Status CheckMultiple(const char* name, int64_t value, const char* of_name, int64_t of) {
  if (value % of == 0) return absl::OkStatus();
  return Error(Code::kInvalidArgument, name, " (", value, ") must be a multiple of ", of_name, " (",
               of, ")");
}

absl::Status CheckAttentionSizes(const ModelConfig& config) {
  REPRISE_RETURN_IF_ERROR(
      CheckMultiple("num_attention_heads", config.heads, "num_key_value_heads", config.kv_heads));
  if (config.head_size % 2 != 0 || config.head_size > backend::kMaxHeadSize) {
    return Error(Code::kUnsupported, "the head size is ", config.head_size,
                 "; use a model whose head size is even and at most ", backend::kMaxHeadSize);
  }
  const int64_t rotary = RotarySize(config);
  if (rotary < 2 || rotary % 2 != 0 || rotary > config.head_size) {
    return Error(Code::kUnsupported, "partial_rotary_factor rotates ", rotary, " of a head's ",
                 config.head_size, " elements; use a model that rotates an even number of them");
  }
  return absl::OkStatus();
}

absl::Status CheckDeltaNetSizes(const DeltaNetConfig& delta) {
  REPRISE_RETURN_IF_ERROR(CheckSizeRange(
      {delta.key_heads, delta.value_heads, delta.key_size, delta.value_size, delta.conv_width}));
  if (const int64_t size = std::max(delta.key_size, delta.value_size);
      size > backend::kMaxHeadSize) {
    return Error(Code::kUnsupported, "a linear attention head's size is ", size,
                 "; use a model in which it is at most ", backend::kMaxHeadSize);
  }
  REPRISE_RETURN_IF_ERROR(CheckSizeRange({QkvWidth(delta)}));
  return CheckMultiple("linear_num_value_heads", delta.value_heads, "linear_num_key_heads",
                       delta.key_heads);
}

absl::Status CheckExpertSizes(const ExpertConfig& experts, int64_t layers) {
  REPRISE_RETURN_IF_ERROR(CheckSizeRange(
      {experts.count, experts.per_token, experts.intermediate, experts.groups, experts.kept_groups,
       experts.shared_intermediate == 0 ? 1 : experts.shared_intermediate}));
  // These bound the list of tensors, and keep the sum of their bytes from overflowing.
  if (experts.count * layers > ConfigReader::kMaxSize ||
      experts.count * layers * experts.intermediate > int64_t{1} << 36) {
    return Error(Code::kUnsupported, layers, " layers of ", experts.count, " experts of size ",
                 experts.intermediate, " are more than any device holds; use a smaller model");
  }
  REPRISE_RETURN_IF_ERROR(
      CheckMultiple("the number of experts", experts.count, "n_group", experts.groups));
  if (experts.kept_groups > experts.groups) {
    return Error(Code::kInvalidArgument, "topk_group (", experts.kept_groups,
                 ") must be at most n_group (", experts.groups, ")");
  }
  const int64_t choices = experts.count / experts.groups * experts.kept_groups;
  if (experts.per_token <= choices) return absl::OkStatus();
  return Error(Code::kInvalidArgument, "num_experts_per_tok (", experts.per_token,
               ") must be at most the number of experts that a token may choose from (", choices,
               ")");
}

}  // namespace

absl::Status CheckSizes(const ModelConfig& config) {
  REPRISE_RETURN_IF_ERROR(
      CheckSizeRange({config.vocabulary, config.hidden, config.layers, config.heads,
                      config.kv_heads, config.head_size, std::min<int64_t>(config.context, 1)}));
  if (!config.layer_kinds.empty() &&
      static_cast<int64_t>(config.layer_kinds.size()) != config.layers) {
    return Error(Code::kInvalidArgument, "layer_kinds has ", config.layer_kinds.size(),
                 " entries, but must have none or one for each of ", config.layers, " layers");
  }
  REPRISE_RETURN_IF_ERROR(CheckAttentionSizes(config));
  const LayerCounts counts = CountLayers(config);
  if (counts.windowed > 0 && config.window < 1) {
    return Error(Code::kInvalidArgument, "a layer has a sliding window, so give the window's size");
  }
  if (counts.delta_net > 0) REPRISE_RETURN_IF_ERROR(CheckDeltaNetSizes(config.delta_net));
  if (counts.mlp > 0) REPRISE_RETURN_IF_ERROR(CheckSizeRange({config.intermediate}));
  if (counts.experts > 0) REPRISE_RETURN_IF_ERROR(CheckExpertSizes(config.experts, counts.experts));
  if (!(config.norm_epsilon >= 0)) {
    return Error(Code::kInvalidArgument, "the norms' epsilon must not be negative");
  }
  return absl::OkStatus();
}

LayerCounts CountLayers(const ModelConfig& config) {
  LayerCounts counts;
  for (int64_t index = 0; index < config.layers; ++index) {
    const LayerKind kind = config.KindOf(index);
    ++(kind.mixer == Mixer::kDeltaNet ? counts.delta_net : counts.attention);
    if (kind.mixer == Mixer::kWindowAttention) ++counts.windowed;
    ++(kind.has_experts ? counts.experts : counts.mlp);
  }
  return counts;
}

ActivationWidths WidestActivations(const ModelConfig& config) {
  const LayerCounts counts = CountLayers(config);
  ActivationWidths widths = {AttentionInputWidth(config), QueryWidth(config),
                             counts.mlp > 0 ? config.intermediate : 0};
  if (counts.delta_net > 0) {
    widths.mixer_input = std::max(widths.mixer_input, DeltaNetInputWidth(config.delta_net));
    widths.mixer_output = std::max(widths.mixer_output, ValueWidth(config.delta_net));
  }
  return widths;
}

}  // namespace reprise::decode
