// The matrix products behind Linear.
#ifndef REPRISE_OPS_MATMUL_H_
#define REPRISE_OPS_MATMUL_H_

#include "ops/launcher.h"

namespace reprise::ops {

// One launch, or one for each chunk of outputs on a device whose trial of graphs asked for that.
absl::Status LaunchMatmul(const Launcher& launcher, const backend::MatmulParams& params);

// All of Linear, for an operator that contains one: the fused kernel, or else its parts.
absl::Status LaunchLinear(const Launcher& launcher, const backend::LinearParams& params);

}  // namespace reprise::ops

#endif  // REPRISE_OPS_MATMUL_H_
