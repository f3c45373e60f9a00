// Element-wise arithmetic. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_ARITHMETIC_H_
#define REPRISE_OPS_ARITHMETIC_H_

#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// A tensor, or a number that stands for every element. A number is not rounded to the dtype, and a
// graph keeps the one it was captured with: use a tensor of rank 0 for one that changes.
class TensorOrNumber {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  TensorOrNumber(const TensorView& view) : view_(view) {}
  TensorOrNumber(const Tensor& tensor) : view_(tensor.view()) {}
  TensorOrNumber(float number) : number_(number), is_number_(true) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_number() const { return is_number_; }
  float number() const { return number_; }
  const TensorView& view() const { return view_; }  // Absent for a number.

 private:
  TensorView view_;
  float number_ = 0;
  bool is_number_ = false;
};

// y = a + b and so on, computed in f32 and rounded once. Tensors have any rank and strides, and are
// broadcast to y's shape as by TensorView::Broadcast. y may be a or b itself.
absl::Status Add(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                 const TensorOrNumber& b, SourceLocation where = SourceLocation::Current());
absl::Status Subtract(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                      const TensorOrNumber& b, SourceLocation where = SourceLocation::Current());
absl::Status Multiply(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                      const TensorOrNumber& b, SourceLocation where = SourceLocation::Current());
absl::Status Divide(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                    const TensorOrNumber& b, SourceLocation where = SourceLocation::Current());
// These two give NaN where either operand is NaN.
absl::Status Minimum(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                     const TensorOrNumber& b, SourceLocation where = SourceLocation::Current());
absl::Status Maximum(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                     const TensorOrNumber& b, SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_ARITHMETIC_H_
