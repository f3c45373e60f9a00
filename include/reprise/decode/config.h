// What a checkpoint's config.json and generation_config.json say, in one form for every family.
#ifndef REPRISE_DECODE_CONFIG_H_
#define REPRISE_DECODE_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reprise/dtype.h"
#include "reprise/ops/rope.h"
#include "reprise/ops/types.h"
#include "reprise/status.h"

namespace reprise::decode {

using ops::RopeConfig;
using ops::RopeKind;

// A decoder's sizes and arithmetic. The defaults describe a Llama block.
struct ModelConfig {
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
  ops::Activation activation = ops::Activation::kSilu;
  bool gated_mlp = true;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool query_key_norm = false;
  bool scale_scores_by_head_size = true;
  bool scale_scores_by_layer = false;
  bool tied_head = false;
  // Without it, the model has a learned table of `context` positions.
  std::optional<RopeConfig> rope = RopeConfig();
  std::optional<DType> dtype = std::nullopt;  // As the checkpoint declares it.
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
  std::vector<int32_t> end_tokens;
  // Settings that transformers would apply and Reprise does not, such as "repetition_penalty".
  std::vector<std::string> ignored_settings;
};

// Reads generation_config.json, or config.json if there is none. End tokens come from both.
absl::StatusOr<GenerationDefaults> ReadGenerationDefaults(const std::string& folder);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_CONFIG_H_
