// The sizes that follow from a ModelConfig, and the check that they make a model.
#ifndef REPRISE_DECODE_MODELS_SIZES_H_
#define REPRISE_DECODE_MODELS_SIZES_H_

#include <cstdint>

#include "reprise/decode/config.h"

namespace reprise::decode {

// Everything else here takes a config that has passed.
absl::Status CheckSizes(const ModelConfig& config);

inline int64_t QueryWidth(const ModelConfig& config) { return config.heads * config.head_size; }
inline int64_t KeyWidth(const ModelConfig& config) { return config.kv_heads * config.head_size; }
inline int64_t QkvWidth(const ModelConfig& config) {
  return QueryWidth(config) + 2 * KeyWidth(config);
}
inline int64_t RotarySize(const ModelConfig& config) {
  return config.rotary_size.value_or(config.head_size);
}
// The queries, keys and values, and then any gates.
inline int64_t AttentionInputWidth(const ModelConfig& config) {
  return QkvWidth(config) + (config.attention_gate ? QueryWidth(config) : 0);
}

inline int64_t ValueWidth(const DeltaNetConfig& delta) {
  return delta.value_heads * delta.value_size;
}
inline int64_t QkvWidth(const DeltaNetConfig& delta) {
  return 2 * delta.key_heads * delta.key_size + ValueWidth(delta);
}
// The queries, keys and values, the gates, a and b.
inline int64_t DeltaNetInputWidth(const DeltaNetConfig& delta) {
  return QkvWidth(delta) + ValueWidth(delta) + 2 * delta.value_heads;
}

struct LayerCounts {
  int64_t attention = 0;  // With a window or without.
  int64_t windowed = 0;
  int64_t delta_net = 0;
  int64_t mlp = 0;
  int64_t experts = 0;
};
LayerCounts CountLayers(const ModelConfig& config);

// The most that any layer needs for one row.
struct ActivationWidths {
  int64_t mixer_input = 0;
  int64_t mixer_output = 0;
  int64_t mlp = 0;
};
ActivationWidths WidestActivations(const ModelConfig& config);

// Whether sequences of this length pass the point at which longrope changes its factors.
inline bool PassesShortRope(const ModelConfig& config, int64_t tokens) {
  return config.rope && !config.short_rope_factors.empty() &&
         static_cast<double>(tokens) > config.rope->original_context;
}

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_SIZES_H_
