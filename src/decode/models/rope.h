// Rotary position embedding: reading its settings, and making a model's tables.
#ifndef REPRISE_DECODE_MODELS_ROPE_H_
#define REPRISE_DECODE_MODELS_ROPE_H_

#include <cstdint>
#include <optional>

#include "decode/models/config_reader.h"
#include "decode/models/weights.h"
#include "reprise/decode/config.h"

namespace reprise::decode {

struct RopeDefaults {
  double theta = 10000;
  // partial_rotary_factor. Absent in a family that always rotates whole heads.
  std::optional<double> rotated_share = std::nullopt;
};

// From rope_parameters, or from rope_theta and rope_scaling. `model` has its sizes already.
void ReadRope(ConfigReader& config, const RopeDefaults& defaults, ModelConfig& model);

// Fills weights.rope, and weights.long_prompt_rope if a prompt could need it.
absl::Status MakeRopeTables(StreamView stream, const ModelConfig& config, int64_t positions,
                            DecoderWeights& weights);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_ROPE_H_
