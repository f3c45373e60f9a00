// Walking a backend::Strided, and reading and writing runs of elements that have a stride.
#if defined(REPRISE_CPU_KERNELS_STRIDED_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_STRIDED_INL_H_
#undef REPRISE_CPU_KERNELS_STRIDED_INL_H_
#else
#define REPRISE_CPU_KERNELS_STRIDED_INL_H_
#endif

#include <array>
#include <cstring>

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// A strided run is copied into a buffer of this many elements, and then read in vectors.
constexpr int64_t kStridedRun = 256;

// Each operand's offset at `index`, which counts over the axes from `first` on.
template <int kOperands>
std::array<int64_t, kOperands> OffsetsAt(const backend::Strided<kOperands>& shape, int64_t index,
                                         int first = 0) {
  std::array<int64_t, kOperands> offsets = {};
  for (int axis = first; index != 0; ++axis) {
    const int64_t size = shape.axes[axis].size;
    const int64_t rest = index < size ? 0 : index / size;
    for (int i = 0; i < kOperands; ++i) {
      offsets[i] += (index - rest * size) * shape.axes[axis].strides[i];
    }
    index = rest;
  }
  return offsets;
}

// Calls body(offsets, count) for runs along the first axis that cover the shape. They are visited
// in tiles of at most `width` elements by `height` indices of the second axis.
template <int kOperands, class Body>
void ForEachRun(Team& team, const backend::Strided<kOperands>& shape, int64_t width, int64_t height,
                const Body& body) {
  const auto& columns = shape.axes[0];
  const auto& rows = shape.axes[1];
  const int64_t across = CeilDiv(columns.size, width);
  const int64_t down = CeilDiv(rows.size, height);
  const int64_t cost = std::min(width, columns.size) * std::min(height, rows.size);
  ForEach(team, across * down * shape.Count(2), cost, [&](int64_t task) HWY_ATTR {
    const int64_t left = task % across * width;
    const int64_t top = task / across % down * height;
    const auto corner = OffsetsAt(shape, task / across / down, 2);
    for (int64_t row = top; row < std::min(rows.size, top + height); ++row) {
      auto offsets = corner;
      for (int i = 0; i < kOperands; ++i) {
        offsets[i] += row * rows.strides[i] + left * columns.strides[i];
      }
      body(offsets, std::min(width, columns.size - left));
    }
  });
}

template <size_t kBytes>
void MoveElements(const char* src, int64_t src_stride, char* dst, int64_t dst_stride,
                  int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(dst + i * dst_stride * kBytes, src + i * src_stride * kBytes, kBytes);
  }
}

inline void MoveRun(DType dtype, const char* src, int64_t src_stride, char* dst, int64_t dst_stride,
                    int64_t count) {
  if (src_stride == 1 && dst_stride == 1) {
    std::memcpy(dst, src, count * SizeOf(dtype));
  } else if (SizeOf(dtype) == 2) {
    MoveElements<2>(src, src_stride, dst, dst_stride, count);
  } else {
    MoveElements<4>(src, src_stride, dst, dst_stride, count);
  }
}

// A run to read. Unless its stride is 0 or 1, it has at most kStridedRun elements.
class RunReader {
 public:
  RunReader(const backend::Elements& elements, int64_t offset, int64_t stride, int64_t count)
      : dtype_(elements.dtype), count_(count), repeated_(Splat(elements.number)) {
    if (elements.data == nullptr) return;
    data_ = ElementAt(dtype_, elements.data, offset);
    if (stride == 0) {
      repeated_ = Splat(hn::GetLane(LoadAt(Loaded(), data_, 0, 1)));
      data_ = nullptr;
    } else if (stride != 1) {
      MoveRun(dtype_, data_, stride, buffer_, 1, count);
      data_ = buffer_;
    }
  }
  RunReader(const RunReader&) = delete;
  RunReader& operator=(const RunReader&) = delete;

  // Lanes past the run's end hold anything. For i32, lanes hold the integers' bits.
  HWY_INLINE Floats At(int64_t index) const {
    return data_ == nullptr ? repeated_ : LoadAt(Loaded(), data_, index, count_);
  }

 private:
  DType Loaded() const { return dtype_ == DType::kI32 ? DType::kF32 : dtype_; }

  const DType dtype_;
  const int64_t count_;
  const char* data_ = nullptr;
  Floats repeated_;
  HWY_ALIGN char buffer_[kStridedRun * sizeof(float)];
};

// Writes value(index) to a run, a vector at a time. Lengths and i32 are as for RunReader.
template <class Value>
HWY_INLINE void WriteRun(const backend::Elements& elements, int64_t offset, int64_t stride,
                         int64_t count, const Value& value) {
  HWY_ALIGN char buffer[kStridedRun * sizeof(float)];
  const DType dtype = elements.dtype == DType::kI32 ? DType::kF32 : elements.dtype;
  char* const target = ElementAt(dtype, elements.data, offset);
  char* const run = stride == 1 ? target : buffer;
  for (int64_t i = 0; i < count; i += kLanes) StoreAt(value(i), dtype, run, i, count);
  if (stride != 1) MoveRun(dtype, buffer, 1, target, stride, count);
}

// The sum of term(index) over [0, count), in blocks, so that a long one stays accurate.
template <class Term>
HWY_INLINE float SumOverRun(int64_t count, const Term& term) {
  constexpr int64_t kBlock = 128 * kLanes;
  double total = 0;
  for (int64_t start = 0; start < count; start += kBlock) {
    Floats sum = Splat(0);
    for (int64_t i = start; i < std::min(count, start + kBlock); i += kLanes) {
      sum = sum + KeepFirst(term(i), count - i, 0);
    }
    total += SumOf(sum);
  }
  return static_cast<float>(total);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_STRIDED_INL_H_
