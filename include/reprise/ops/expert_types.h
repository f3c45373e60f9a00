// Plain types that the expert operators share with their kernels.
#ifndef REPRISE_OPS_EXPERT_TYPES_H_
#define REPRISE_OPS_EXPERT_TYPES_H_

#include <cstdint>

namespace reprise::ops {

// How a router's logits become scores.
enum class RouterScore : uint8_t { kSoftmax, kSigmoid };

}  // namespace reprise::ops

#endif  // REPRISE_OPS_EXPERT_TYPES_H_
