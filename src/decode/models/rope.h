// Reading the settings of rotary position embedding.
#ifndef REPRISE_DECODE_MODELS_ROPE_H_
#define REPRISE_DECODE_MODELS_ROPE_H_

#include <cstdint>

#include "decode/models/config_reader.h"
#include "reprise/decode/config.h"

namespace reprise::decode {

// From rope_parameters, or from rope_theta and rope_scaling. `context` is max_position_embeddings.
RopeConfig ReadRopeConfig(ConfigReader& config, int64_t context);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_ROPE_H_
