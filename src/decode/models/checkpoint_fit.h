// Whether, and under which names, a checkpoint holds the tensors that its configuration calls for.
#ifndef REPRISE_DECODE_MODELS_CHECKPOINT_FIT_H_
#define REPRISE_DECODE_MODELS_CHECKPOINT_FIT_H_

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

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_CHECKPOINT_FIT_H_
