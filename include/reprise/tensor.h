// Typed, shaped views of memory, and a buffer that comes with one.
#ifndef REPRISE_TENSOR_H_
#define REPRISE_TENSOR_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "reprise/buffer.h"
#include "reprise/dtype.h"
#include "reprise/status.h"

namespace reprise {

using Dims = absl::Span<const int64_t>;

// A copyable view that never uses the heap. Strides count elements and are not negative. Its
// lifetime is that of its BufferView. Threads: any. Capture: making views queues no work.
//
// Making a view never fails. One that does not fit its memory, is misaligned or has more than
// kMaxRank dimensions is not valid(), and every operator refuses it. A default view is absent,
// which is how optional arguments are left out.
class TensorView {
 public:
  static constexpr int kMaxRank = 6;

  TensorView() = default;
  TensorView(BufferView memory, DType dtype, Dims shape);  // Contiguous, row-major.
  TensorView(BufferView memory, DType dtype, Dims shape, Dims strides);

  bool present() const { return rank_ >= 0; }
  bool valid() const { return memory_.valid(); }
  // From the first element to the last, gaps included.
  const BufferView& memory() const { return memory_; }
  void* data() const { return memory_.data(); }
  DType dtype() const { return dtype_; }
  int rank() const { return present() ? rank_ : 0; }
  Dims shape() const { return {shape_.data(), static_cast<size_t>(rank())}; }
  Dims strides() const { return {strides_.data(), static_cast<size_t>(rank())}; }
  // 0 for an axis that the view does not have.
  int64_t dim(int axis) const { return HasAxis(axis) ? shape_[axis] : 0; }
  int64_t stride(int axis) const { return HasAxis(axis) ? strides_[axis] : 0; }
  int64_t elements() const;
  bool empty() const { return memory_.size() == 0; }
  bool contiguous() const {
    if (empty()) return true;
    int64_t expected = 1;
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      if (shape_[axis] != 1 && strides_[axis] != expected) return false;
      expected *= shape_[axis];
    }
    return true;
  }

  // `count` indices of `axis`, from `start`.
  TensorView Slice(int axis, int64_t start, int64_t count) const;
  // One index of `axis`, which is dropped.
  TensorView Select(int axis, int64_t index) const;
  TensorView Transpose(int axis_a, int axis_b) const;
  // Axis i of the result is axis order[i] of this view. `order` names each axis once.
  TensorView Permute(absl::Span<const int> order) const;
  // With a new axis of size 1 before `axis`, which may be rank().
  TensorView InsertAxis(int axis) const;
  // Repeated to fill `shape` by NumPy's rule: the last axes are matched, and an axis that is
  // missing or of size 1 gets stride 0. No operator writes to a view that repeats elements.
  TensorView Broadcast(Dims shape) const;
  // The same elements of a contiguous view, in another shape.
  TensorView Reshape(Dims shape) const;

  std::string ToString() const;  // "bf16[4, 576]"

 private:
  bool HasAxis(int axis) const { return axis >= 0 && axis < rank_; }
  void FitMemory();
  TensorView Invalid() const;

  BufferView memory_;
  DType dtype_ = DType::kF32;
  int rank_ = -1;
  std::array<int64_t, kMaxRank> shape_ = {};
  std::array<int64_t, kMaxRank> strides_ = {};
};

// The bytes of a contiguous tensor, or an error if `shape` is negative, too deep or overflows.
absl::StatusOr<size_t> ByteSize(DType dtype, Dims shape);

// A Buffer and a view of it. Lifetime, threads and capture are as for Buffer.
class Tensor {
 public:
  // Contiguous.
  static absl::StatusOr<Tensor> Allocate(StreamView stream, DType dtype, Dims shape,
                                         SourceLocation where = SourceLocation::Current());

  Tensor() = default;
  Tensor(Buffer buffer, DType dtype, Dims shape)
      : buffer_(std::move(buffer)), view_(buffer_, dtype, shape) {}
  Tensor(Buffer buffer, DType dtype, Dims shape, Dims strides)
      : buffer_(std::move(buffer)), view_(buffer_, dtype, shape, strides) {}

  const TensorView& view() const { return view_; }
  operator const TensorView&() const { return view_; }  // NOLINT(google-explicit-constructor)
  const BufferView& memory() const { return view_.memory(); }

 private:
  Buffer buffer_;
  TensorView view_;
};

}  // namespace reprise

#endif  // REPRISE_TENSOR_H_
