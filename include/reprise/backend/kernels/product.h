// The kernels behind Matmul and Conv2d.
#ifndef REPRISE_BACKEND_KERNELS_PRODUCT_H_
#define REPRISE_BACKEND_KERNELS_PRODUCT_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"

namespace reprise::backend {

struct ProductKernels {};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_PRODUCT_H_
