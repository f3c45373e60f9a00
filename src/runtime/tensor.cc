#include "reprise/tensor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"

namespace reprise {

absl::StatusOr<size_t> ByteSize(DType dtype, Dims shape) {
  auto bytes = static_cast<int64_t>(SizeOf(dtype));
  bool bad = shape.size() > TensorView::kMaxRank;
  for (const int64_t dim : shape) bad |= dim < 0 || __builtin_mul_overflow(bytes, dim, &bytes);
  if (!bad) return static_cast<size_t>(bytes);
  return Error(Code::kInvalidArgument, "[", absl::StrJoin(shape, ", "),
               "] is not a tensor's shape");
}

TensorView::TensorView(BufferView memory, DType dtype, Dims shape)
    : memory_(memory), dtype_(dtype), rank_(0) {
  if (shape.size() > kMaxRank) {
    *this = Invalid();
    return;
  }
  rank_ = static_cast<int>(shape.size());
  int64_t stride = 1;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    shape_[axis] = shape[axis];
    strides_[axis] = stride;
    // FitMemory rejects a negative stride.
    if (__builtin_mul_overflow(stride, std::max<int64_t>(shape[axis], 1), &stride)) stride = -1;
  }
  FitMemory();
}

TensorView::TensorView(BufferView memory, DType dtype, Dims shape, Dims strides)
    : memory_(memory), dtype_(dtype), rank_(0) {
  if (shape.size() > kMaxRank || strides.size() != shape.size()) {
    *this = Invalid();
    return;
  }
  rank_ = static_cast<int>(shape.size());
  std::copy(shape.begin(), shape.end(), shape_.begin());
  std::copy(strides.begin(), strides.end(), strides_.begin());
  FitMemory();
}

void TensorView::FitMemory() {
  const auto element = static_cast<int64_t>(SizeOf(dtype_));
  bool bad = reinterpret_cast<uintptr_t>(memory_.data()) % element != 0;
  int64_t count = 1;
  int64_t span = 1;
  for (int axis = 0; axis < rank_ && !bad; ++axis) {
    int64_t reach = 0;
    bad = shape_[axis] < 0 || strides_[axis] < 0 ||
          __builtin_mul_overflow(count, shape_[axis], &count) ||
          __builtin_mul_overflow(shape_[axis] - 1, strides_[axis], &reach) ||
          __builtin_add_overflow(span, reach, &span);
  }
  if (bad || __builtin_mul_overflow(span, element, &span)) {
    *this = Invalid();
  } else {
    memory_ = memory_.Slice(0, count == 0 ? 0 : static_cast<size_t>(span));
  }
}

TensorView TensorView::Invalid() const {
  TensorView invalid;
  invalid.memory_ = memory_.Slice(SIZE_MAX, SIZE_MAX);
  invalid.dtype_ = dtype_;
  invalid.rank_ = 0;
  return invalid;
}

int64_t TensorView::elements() const {
  int64_t count = present() && valid() ? 1 : 0;
  for (const int64_t dim : shape()) count *= dim;
  return count;
}

TensorView TensorView::Slice(int axis, int64_t start, int64_t count) const {
  if (!HasAxis(axis) || start < 0 || count < 0 || count > shape_[axis] - start) return Invalid();
  TensorView slice = *this;
  slice.shape_[axis] = count;
  if (slice.elements() != 0) {
    const size_t offset = static_cast<size_t>(start * strides_[axis]) * SizeOf(dtype_);
    slice.memory_ = memory_.Slice(offset, memory_.size() - offset);
  }
  slice.FitMemory();
  return slice;
}

TensorView TensorView::Select(int axis, int64_t index) const {
  TensorView selected = Slice(axis, index, 1);
  if (!selected.valid()) return selected;
  for (--selected.rank_; axis < selected.rank_; ++axis) {
    selected.shape_[axis] = shape_[axis + 1];
    selected.strides_[axis] = strides_[axis + 1];
  }
  return selected;
}

TensorView TensorView::Transpose(int axis_a, int axis_b) const {
  if (!HasAxis(axis_a) || !HasAxis(axis_b)) return Invalid();
  TensorView transposed = *this;
  std::swap(transposed.shape_[axis_a], transposed.shape_[axis_b]);
  std::swap(transposed.strides_[axis_a], transposed.strides_[axis_b]);
  return transposed;
}

TensorView TensorView::Permute(absl::Span<const int> order) const {
  if (!present() || order.size() != shape().size()) return Invalid();
  TensorView permuted = *this;
  std::array<bool, kMaxRank> taken = {};
  for (int axis = 0; axis < rank_; ++axis) {
    const int source = order[axis];
    if (!HasAxis(source) || std::exchange(taken[source], true)) return Invalid();
    permuted.shape_[axis] = shape_[source];
    permuted.strides_[axis] = strides_[source];
  }
  return permuted;
}

TensorView TensorView::InsertAxis(int axis) const {
  if (axis < 0 || axis > rank_ || rank_ == kMaxRank) return Invalid();
  TensorView deeper = *this;
  for (int moved = deeper.rank_++; moved > axis; --moved) {
    deeper.shape_[moved] = shape_[moved - 1];
    deeper.strides_[moved] = strides_[moved - 1];
  }
  deeper.shape_[axis] = 1;
  deeper.strides_[axis] = 1;
  return deeper;
}

TensorView TensorView::Broadcast(Dims shape) const {
  const int added = static_cast<int>(shape.size()) - rank_;
  if (!present() || added < 0 || shape.size() > kMaxRank) return Invalid();
  std::array<int64_t, kMaxRank> strides = {};
  for (int axis = 0; axis < rank_; ++axis) {
    if (shape_[axis] == shape[added + axis]) {
      strides[added + axis] = strides_[axis];
    } else if (shape_[axis] != 1) {
      return Invalid();
    }
  }
  return {memory_, dtype_, shape, {strides.data(), shape.size()}};
}

TensorView TensorView::Reshape(Dims shape) const {
  const TensorView reshaped(memory_, dtype_, shape);
  return contiguous() && reshaped.elements() == elements() ? reshaped : Invalid();
}

std::string TensorView::ToString() const {
  if (!present()) return "nothing";
  if (!valid()) return "a view that does not fit its memory";
  return absl::StrCat(
      DTypeName(dtype_), "[", absl::StrJoin(shape(), ", "), "]",
      contiguous() ? "" : absl::StrCat(" with strides ", absl::StrJoin(strides(), ", ")));
}

absl::StatusOr<Tensor> Tensor::Allocate(StreamView stream, DType dtype, Dims shape,
                                        SourceLocation where) {
  REPRISE_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(dtype, shape));
  REPRISE_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(stream, bytes, where));
  return Tensor(std::move(buffer), dtype, shape);
}

}  // namespace reprise
