#include "ops/strided.h"

namespace reprise::ops {
absl::StatusOr<int> ResolveAxis(const char* name, const TensorView& view, int axis) {
  if (axis >= -view.rank() && axis < view.rank()) return axis < 0 ? axis + view.rank() : axis;
  return Invalid(name, " is ", view.ToString(), ", which has no axis ", axis);
}

absl::Status CheckDType(const char* name, const TensorView& view, DType dtype) {
  if (view.present() && view.dtype() == dtype) return absl::OkStatus();
  return Invalid(name, " is ", view.ToString(), ", but must be ", DTypeName(dtype));
}

absl::Status RefuseI8(const char* name, const TensorView& view) {
  if (view.dtype() != DType::kI8) return absl::OkStatus();
  return Invalid(name, " is ", view.ToString(),
                 ", but must be f32, f16, bf16 or i32; Quantise makes i8, and Dequantise reads it");
}

absl::StatusOr<TensorView> BroadcastTo(const char* name, const TensorView& view,
                                       const char* target_name, const TensorView& target) {
  if (view.present() && view.shape() == target.shape()) return view;
  const TensorView repeated = view.Broadcast(target.shape());
  if (repeated.valid()) return repeated;
  return Invalid(name, " is ", view.ToString(), ", which does not broadcast to ", target_name, ", ",
                 target.ToString(), "; counting from the last, each axis must match or be 1");
}

}  // namespace reprise::ops
