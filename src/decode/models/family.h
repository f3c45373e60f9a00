// A family is a set of config keys and tensor names for the one decoder.
#ifndef REPRISE_DECODE_MODELS_FAMILY_H_
#define REPRISE_DECODE_MODELS_FAMILY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "decode/models/config_reader.h"
#include "reprise/decode/config.h"

namespace reprise::decode {

inline constexpr char kConfigFile[] = "config.json";

// Modules, to which ".weight" or ".bias" is added.
struct TensorNames {
  std::string prefix;  // Before every name but the head's. A checkpoint may leave it out.
  std::string embedding;
  std::string positions;
  std::string final_norm;
  std::string head = "lm_head";
  bool embedding_is_head = false;  // A tied pair is stored under the head's name alone.
  std::string layers;  // Followed by the layer's index, and then by one of the names below.

  std::string attention_norm;
  std::vector<std::string> qkv;  // Three modules, or one that is already fused.
  std::string query_norm;
  std::string key_norm;
  std::string attention_output;
  std::string mlp_norm;
  std::vector<std::string> mlp_input;  // With a gate: the gate, then the values.
  std::string mlp_output;
  bool layers_are_transposed = false;  // Their matrices are stored as [inputs, outputs].
};

struct Family {
  const char* model_type;
  void (*read_config)(ConfigReader& reader, ModelConfig& config);
  TensorNames (*tensor_names)();
  std::optional<int32_t> default_end_token;
};

// kUnsupported, with the names that there are, if `model_type` is not one of them.
absl::StatusOr<const Family*> FindFamily(const std::string& model_type);

// The family that a config.json names.
absl::StatusOr<const Family*> FamilyOf(const Json& config);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_FAMILY_H_
