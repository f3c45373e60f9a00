// Checks and conversions that operators share.
#ifndef REPRISE_OPS_ARGUMENTS_H_
#define REPRISE_OPS_ARGUMENTS_H_

#include <cstdint>
#include <initializer_list>

#include "reprise/backend/kernels.h"
#include "reprise/ops/norm.h"
#include "reprise/ops/weight.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// In an expected shape, a dimension of any size.
inline constexpr int64_t kAny = -1;

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return Error(Code::kInvalidArgument, parts...);
}

absl::Status CheckFloat(const char* name, const TensorView& view);
// That `view` has this dtype and shape, and that its last axis is contiguous.
absl::Status CheckTensor(const char* name, const TensorView& view, DType dtype, Dims shape);
// That `output` can be written, and shares no memory with itself or `inputs`.
absl::Status CheckOutput(const char* name, const TensorView& output,
                         std::initializer_list<const TensorView*> inputs);
bool SameElements(const TensorView& a, const TensorView& b);

// An absent view for a weight that is null.
const TensorView& ViewOf(const Weight* weight);
// CheckTensor, for a weight that may be absent.
absl::Status CheckOptional(const char* name, const Weight* weight, DType dtype, Dims shape);

absl::StatusOr<backend::NormSpec> CheckNorm(const NormArgs& norm, const TensorView& x);

inline backend::Rows RowsOf(const TensorView& view) { return {view.data(), view.stride(0)}; }

template <class T>
T* DataOf(const TensorView& view) {
  return static_cast<T*>(view.data());
}

}  // namespace reprise::ops

#endif  // REPRISE_OPS_ARGUMENTS_H_
