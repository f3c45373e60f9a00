// Sealed parameters, which kernels may read before the work ahead of them has finished.
#ifndef REPRISE_OPS_WEIGHT_H_
#define REPRISE_OPS_WEIGHT_H_

#include <utility>

#include "absl/functional/function_ref.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// Owns a contiguous tensor that is complete before its factory returns and never changes. Any
// stream of its device may use it at once. Freeing it follows Buffer's rules. A default Weight is
// absent.
class Weight {
 public:
  // Calls `fill`, which queues work on `stream` that writes the whole tensor, then blocks until
  // that work has finished. The view that `fill` is given must not be kept. Capture: refused.
  static absl::StatusOr<Weight> Create(StreamView stream, DType dtype, Dims shape,
                                       absl::FunctionRef<absl::Status(const TensorView&)> fill,
                                       SourceLocation where = SourceLocation::Current());

  // Create, from host elements that are already of `dtype`.
  static absl::StatusOr<Weight> FromHost(StreamView stream, DType dtype, Dims shape,
                                         const void* elements,
                                         SourceLocation where = SourceLocation::Current());

  Weight() = default;

  bool present() const { return view_.present(); }
  const TensorView& view() const { return view_; }  // Read-only.

 private:
  Weight(Buffer buffer, const TensorView& view) : buffer_(std::move(buffer)), view_(view) {}

  Buffer buffer_;
  TensorView view_;
};

}  // namespace reprise::ops

#endif  // REPRISE_OPS_WEIGHT_H_
