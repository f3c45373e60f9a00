// Kernels that carry a state from one token to the next.
#ifndef REPRISE_BACKEND_KERNELS_RECURRENT_H_
#define REPRISE_BACKEND_KERNELS_RECURRENT_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"

namespace reprise::backend {

struct RecurrentKernels {};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_RECURRENT_H_
