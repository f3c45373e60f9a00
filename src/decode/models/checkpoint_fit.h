// Whether, and under which names, a checkpoint holds the tensors that its configuration calls for.
#ifndef REPRISE_DECODE_MODELS_CHECKPOINT_FIT_H_
#define REPRISE_DECODE_MODELS_CHECKPOINT_FIT_H_

#include <string>
#include <vector>

#include "decode/checkpoint/safetensors.h"
#include "decode/models/weights.h"

namespace reprise::decode {

// Fits `names` and `config` to what the checkpoint holds, as transformers does. The prefix may
// vary, experts may be fused or apart, a tied pair may be stored under either name, and a pair that
// differs, or whose head is quantised, is not tied.
absl::Status AdaptToCheckpoint(const Checkpoint& checkpoint, TensorNames& names,
                               ModelConfig& config);

// An error that names the first tensor that is missing, misshapen or not floating-point.
absl::Status CheckTensors(const Checkpoint& checkpoint, const std::vector<WeightSpec>& specs);

// Lowering num_hidden_layers is a way to cut a model short, but may also be a stray config.json.
void WarnOfUnusedLayers(const Checkpoint& checkpoint, const TensorNames& names, int64_t layers);

// Of config.json and the starts of a few tensors, which tells a model from a fine-tune of it.
absl::StatusOr<size_t> Fingerprint(const std::string& folder, const Checkpoint& checkpoint);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_CHECKPOINT_FIT_H_
