// The kernels of a mixture of experts.
#ifndef REPRISE_BACKEND_KERNELS_EXPERT_H_
#define REPRISE_BACKEND_KERNELS_EXPERT_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"

namespace reprise::backend {

struct ExpertKernels {};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_EXPERT_H_
