// What a checkpoint's config.json and generation_config.json say, in one form for every family.
#ifndef REPRISE_DECODE_CONFIG_H_
#define REPRISE_DECODE_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reprise/dtype.h"
#include "reprise/ops/expert_types.h"
#include "reprise/ops/rope.h"
#include "reprise/ops/types.h"
#include "reprise/status.h"

namespace reprise::decode {

using ops::RopeConfig;
using ops::RopeKind;
using ops::WeightFormat;

// What carries information along the sequence in a layer.
enum class Mixer : uint8_t { kAttention, kWindowAttention, kDeltaNet };

struct LayerKind {
  Mixer mixer = Mixer::kAttention;
  bool has_experts = false;  // In place of the MLP.
};

// Gated DeltaNet, which transformers calls linear attention.
struct DeltaNetConfig {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t conv_width = 0;
};

// A mixture of experts. ops::RoutingOptions describes the routing.
struct ExpertConfig {
  int64_t count = 0;
  int64_t per_token = 0;
  int64_t intermediate = 0;
  int64_t shared_intermediate = 0;  // Of an expert that every token uses; 0 for none.
  bool shared_gate = false;
  ops::RouterScore score = ops::RouterScore::kSoftmax;  // kSigmoid comes with a correction bias.
  bool renormalise = true;
  double scale = 1;
  int64_t groups = 1;
  int64_t kept_groups = 1;
};

// How a quantised checkpoint stores its codes. GPTQ's first format holds each zero less one, and
// the two tools that write it differ over a zero of 0: GPTQModel borrows from the next in the word.
enum class CodeLayout : uint8_t { kAutoGptqV1, kGptqModelV1, kGptqV2, kAwq };

// Each module's own tensors tell whether it is quantised, and with what bits and groups.
struct QuantisationConfig {
  CodeLayout layout = CodeLayout::kGptqV2;
  int64_t group_size = 128;  // -1 for whole rows.
  bool act_order = false;
  std::string file_stem;  // What AutoGPTQ calls the weights' file in place of "model".
};

// A decoder's sizes and arithmetic. The defaults describe a Llama block.
struct ModelConfig {
  LayerKind KindOf(int64_t layer) const {
    return layer_kinds.empty() ? LayerKind() : layer_kinds[layer];
  }

  std::string family = "llama";  // config.json's model_type.
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t context = 0;  // The positions that the model was made for.

  ops::NormKind norm = ops::NormKind::kRms;
  double norm_epsilon = 1e-6;
  float norm_weight_offset = 0;  // Added to the weights of all norms but DeltaNet's own.
  ops::Activation activation = ops::Activation::kSilu;
  bool gated_mlp = true;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool query_key_norm = false;
  bool attention_gate = false;  // A sigmoid gate on attention's output.
  bool scale_scores_by_head_size = true;
  bool scale_scores_by_layer = false;
  bool tied_head = false;
  // Without it, the model has a learned table of `context` positions.
  std::optional<RopeConfig> rope = RopeConfig();
  std::optional<int64_t> rotary_size = std::nullopt;  // Otherwise whole heads rotate.
  // Longrope's short_factor. Its long_factor is rope->pair_factors.
  std::vector<double> short_rope_factors = {};
  std::optional<DType> dtype = std::nullopt;  // As the checkpoint declares it.

  // One for each layer, or none if all have attention and an MLP. The rest apply where a layer's
  // kind calls for them.
  std::vector<LayerKind> layer_kinds = {};
  int64_t window = 0;  // The positions that a token sees, its own included.
  DeltaNetConfig delta_net = {};
  ExpertConfig experts = {};

  std::optional<QuantisationConfig> quantisation = std::nullopt;
};

// Reads `folder`/config.json, with transformers' defaults for absent keys. A setting that changes
// the arithmetic and is not understood is kUnsupported, and the message names it.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::string& folder);

// How a model decodes where a request does not say.
struct GenerationDefaults {
  bool sample = false;  // Otherwise greedy.
  float temperature = 1;
  int64_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  std::vector<int32_t> end_tokens;
  // Settings that transformers would apply and Reprise does not, such as "num_beams".
  std::vector<std::string> ignored_settings;
};

// Reads generation_config.json, or config.json if there is none. End tokens come from both.
absl::StatusOr<GenerationDefaults> ReadGenerationDefaults(const std::string& folder);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_CONFIG_H_
