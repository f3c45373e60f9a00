// Seeded random tensors. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_FILL_NORMAL_H_
#define REPRISE_OPS_FILL_NORMAL_H_

#include <cstdint>

#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// Fills a contiguous tensor with normal values. A seed gives the same values on every device, to
// rounding.
absl::Status FillNormal(StreamView stream, const TensorView& out, uint64_t seed, float mean,
                        float deviation, SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_FILL_NORMAL_H_
