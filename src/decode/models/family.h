// A family is a set of config keys and tensor names for the one decoder.
#ifndef REPRISE_DECODE_MODELS_FAMILY_H_
#define REPRISE_DECODE_MODELS_FAMILY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "decode/models/config_reader.h"
#include "decode/models/tensor_names.h"
#include "reprise/decode/config.h"

namespace reprise::decode {

struct Family {
  const char* model_type;
  void (*read_config)(ConfigReader& reader, ModelConfig& config);
  TensorNames (*tensor_names)();
  std::vector<int32_t> default_end_tokens;
};

// kUnsupported, with the names that there are, if `model_type` is not one of them.
absl::StatusOr<const Family*> FindFamily(const std::string& model_type);

// The family that a config.json names, or else the one that its text_config names.
absl::StatusOr<const Family*> FamilyOf(const Json& config);

// The language model's settings: text_config if config.json has one, or else all of it.
const Json& TextConfigOf(const Json& config);

// What layer_types calls a mixer.
const char* LayerTypeName(Mixer mixer);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_FAMILY_H_
