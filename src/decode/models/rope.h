// Rotary position embedding: its settings, and the table that PagedAttention takes.
#ifndef REPRISE_DECODE_MODELS_ROPE_H_
#define REPRISE_DECODE_MODELS_ROPE_H_

#include <cstdint>
#include <vector>

#include "decode/models/config_reader.h"
#include "reprise/decode/config.h"

namespace reprise::decode {

// From rope_parameters, or from rope_theta and rope_scaling. `context` is max_position_embeddings.
RopeConfig ReadRopeConfig(ConfigReader& config, int64_t context);

// [positions, head_size]: for each position, head_size / 2 cosines and then as many sines.
std::vector<float> MakeRopeTable(const RopeConfig& rope, int64_t head_size, int64_t positions);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_ROPE_H_
