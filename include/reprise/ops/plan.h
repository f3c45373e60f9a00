// How a device would run a product, for sizing memory before any weight exists.
#ifndef REPRISE_OPS_PLAN_H_
#define REPRISE_OPS_PLAN_H_

#include <cstddef>
#include <cstdint>

#include "reprise/device.h"
#include "reprise/ops/weight.h"

namespace reprise::ops {

// A Linear on aligned, contiguous tensors, or a matrix of a MixtureOfExperts.
struct ProductShape {
  DType dtype = DType::kBf16;
  int64_t inputs = 0;
  int64_t outputs = 0;  // Rows of the matrix, as many as both halves of a gated one.
  bool gated = false;   // Among experts: the matrix is gate_up, and not down.
  bool has_bias = false;
  int64_t experts = 0;  // 0 for a Linear.
  int64_t experts_per_token = 0;
  WeightEncoding encoding = {};
  bool has_plain_copy = false;  // Beside an encoded one.
};

struct ProductPlan {
  bool reads_codes = false;   // And not a plain copy.
  size_t decoding_bytes = 0;  // Scratch for decoded weights, if no kernel takes them encoded.
  size_t scratch_bytes = 0;   // A Linear's other scratch, apart from a norm's: sums and workspace.
};

// Launches nothing. Threads: any. Capture: allowed.
absl::StatusOr<ProductPlan> PlanProduct(Device device, const ProductShape& shape, int64_t rows);

}  // namespace reprise::ops

#endif  // REPRISE_OPS_PLAN_H_
