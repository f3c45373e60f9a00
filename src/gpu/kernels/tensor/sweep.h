// How threads walk a backend::Strided. Every tensor kernel has a wide form, whose packs are up to
// 16 bytes, and a narrow one for any alignment and strides, whose packs are single elements.
#ifndef REPRISE_GPU_KERNELS_TENSOR_SWEEP_H_
#define REPRISE_GPU_KERNELS_TENSOR_SWEEP_H_

#include <cstdint>

#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "gpu/kernels/tensor/pack.h"

namespace reprise::gpu::tensor {

// The least power of two that is `value` or more, but at most `limit`, as its exponent.
inline int BitsFor(int64_t value, int64_t limit) {
  int bits = 0;
  while ((int64_t{1} << bits) < std::min(value, limit)) ++bits;
  return bits;
}

// About how many threads keep a device's memory busy.
inline int64_t ThreadsToFill(const DeviceProperties& device) {
  return int64_t{device.multiprocessors} * 1024;
}

// Divides by a multiplication, unless the dividend has more than 31 bits.
struct Divisor {
  static Divisor Of(int64_t value) {
    if (value > INT32_MAX) return {value, 0, 0};
    const int shift = 31 + BitsFor(value, value);
    return {value, static_cast<uint32_t>(DivideUp<int64_t>(int64_t{1} << shift, value)), shift};
  }

  // Leaves the quotient in `index`, and returns the remainder.
  __device__ __forceinline__ int64_t Split(int64_t& index) const {
    const int64_t dividend = index;
    index =
        dividend > INT32_MAX
            ? dividend / value
            : static_cast<int64_t>(uint64_t{static_cast<uint32_t>(dividend)} * multiplier >> shift);
    return dividend - index * value;
  }

  int64_t value;
  uint32_t multiplier;
  int shift;
};

// From an index over some axes to each operand's offset.
template <int kOperands>
class Locator {
 public:
  Locator() = default;

  // Over the axes from `first` on.
  explicit Locator(const backend::Strided<kOperands>& shape, int first = 0)
      : inner_axes_(std::max(shape.rank - first - 1, 0)) {
    for (int axis = 0; axis <= inner_axes_; ++axis) {
      const auto& source = shape.axes[first + axis];
      if (axis < inner_axes_) inner_[axis].size = Divisor::Of(source.size);
      std::copy_n(source.strides, kOperands,
                  axis < inner_axes_ ? inner_[axis].strides : outer_strides_);
    }
  }

  __device__ __forceinline__ void Find(int64_t index, int64_t (&offsets)[kOperands]) const {
#pragma unroll
    for (int64_t& offset : offsets) offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < inner_axes_; ++axis) {
      const int64_t along = inner_[axis].size.Split(index);
#pragma unroll
      for (int i = 0; i < kOperands; ++i) offsets[i] += along * inner_[axis].strides[i];
    }
#pragma unroll
    for (int i = 0; i < kOperands; ++i) offsets[i] += index * outer_strides_[i];
  }

 private:
  struct Axis {
    Divisor size;
    int64_t strides[kOperands];
  };

  int inner_axes_ = 0;
  int64_t outer_strides_[kOperands] = {};
  Axis inner_[backend::kMaxAxes - 1] = {};
};

// Whether every index of the axes from `first` on leads `operand` to the start of a pack.
template <int kOperands>
bool StartsPacks(const backend::Strided<kOperands>& shape, int first, int operand,
                 const backend::Elements& elements, int count) {
  const size_t bytes = std::min(count * SizeOf(elements.dtype), sizeof(uint4));
  auto bits = reinterpret_cast<uintptr_t>(elements.data);
  for (int axis = first; axis < shape.rank; ++axis)
    bits |= shape.axes[axis].strides[operand] * SizeOf(elements.dtype);
  return bits % bytes == 0;
}

// Whether `operand` can be moved in packs along the first axis.
template <int kOperands>
bool LiesInPacks(const backend::Strided<kOperands>& shape, int operand,
                 const backend::Elements& elements, int count) {
  return shape.axes[0].strides[operand] == 1 && StartsPacks(shape, 1, operand, elements, count);
}

// Whether a Sweep can cut the first axis into packs.
template <int kOperands>
bool CutsIntoPacks(const backend::Strided<kOperands>& shape, int count) {
  return shape.axes[0].size % count == 0 || (shape.rank == 1 && shape.axes[0].size > count);
}

// The packs of one task, all on one line of the first axis.
template <int kOperands>
struct Cursor {
  __device__ __forceinline__ int64_t At(int operand, int pack) const {
    return offsets[operand] + pack * steps[operand];
  }

  int64_t offsets[kOperands];
  int64_t steps[kOperands];
  int packs;  // How many exist.
};

// Cuts a shape into tasks of up to `loads` packs of `count` elements. Neighbouring tasks have
// neighbouring packs, and a task pays for its divisions once.
template <int kOperands>
class Sweep {
 public:
  Sweep() = default;

  Sweep(const backend::Strided<kOperands>& shape, int count, int loads) : lines_(shape, 1) {
    const int64_t packs = shape.axes[0].size / count;
    const int64_t lanes = DivideUp<int64_t>(packs, loads);
    lanes_ = Divisor::Of(lanes);
    tasks_ = lanes * shape.Count(1);
    fewest_packs_ = static_cast<int>(packs / lanes);
    fuller_lanes_ = packs % lanes;
    tail_start_ = packs * count;
    tail_ = static_cast<int>(shape.axes[0].size % count);
    for (int i = 0; i < kOperands; ++i) {
      strides_[i] = shape.axes[0].strides[i];
      steps_[i] = strides_[i] * count * lanes;
    }
  }

  REPRISE_HOST_DEVICE int64_t tasks() const { return tasks_; }
  // How many elements follow the last whole pack. Only a shape of one axis may have any.
  __device__ int tail() const { return tail_; }
  __device__ int64_t stride(int operand) const { return strides_[operand]; }

  // A task past the last has no packs.
  template <int kCount>
  __device__ __forceinline__ Cursor<kOperands> Task(int64_t task) const {
    Cursor<kOperands> cursor;
    const bool exists = task < tasks_;
    const int64_t lane = lanes_.Split(task);
    lines_.Find(task, cursor.offsets);
#pragma unroll
    for (int i = 0; i < kOperands; ++i) {
      cursor.offsets[i] += lane * kCount * strides_[i];
      cursor.steps[i] = steps_[i];
    }
    cursor.packs = exists ? fewest_packs_ + (lane < fuller_lanes_ ? 1 : 0) : 0;
    return cursor;
  }

  __device__ __forceinline__ Cursor<kOperands> TailElement(int64_t index) const {
    Cursor<kOperands> cursor = {{}, {}, 1};
#pragma unroll
    for (int i = 0; i < kOperands; ++i) {
      cursor.offsets[i] = (tail_start_ + index) * strides_[i];
      cursor.steps[i] = strides_[i];
    }
    return cursor;
  }

 private:
  Divisor lanes_ = {};  // The tasks on one line.
  int64_t tasks_ = 0;
  int64_t fuller_lanes_ = 0;  // The first ones have one pack more than the fewest.
  int64_t tail_start_ = 0;
  int fewest_packs_ = 0;
  int tail_ = 0;
  int64_t strides_[kOperands] = {};
  int64_t steps_[kOperands] = {};
  Locator<kOperands> lines_;
};

// Starts all of a task's loads of one operand. Packs that do not exist are zero.
template <class Bits, int kCount, int kLoads, int kOperands>
__device__ __forceinline__ void LoadPacks(const void* data, const Cursor<kOperands>& cursor,
                                          int operand, Pack<Bits, kCount> (&packs)[kLoads]) {
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    packs[i] = {};
    if (i < cursor.packs) packs[i] = Pack<Bits, kCount>::Load(data, cursor.At(operand, i));
  }
}

// A team is an aligned run of threads, a power of two long, that shares a row.
struct Team {
  static constexpr int kLeastBlock = 128;  // A whole number of warps on every device.

  int BlockThreads() const { return std::max(size(), kLeastBlock); }
  unsigned BlocksFor(int64_t teams) const {
    return static_cast<unsigned>(DivideUp<int64_t>(teams << bits, BlockThreads()));
  }

  REPRISE_HOST_DEVICE int size() const { return 1 << bits; }
  __device__ int lane() const { return static_cast<int>(threadIdx.x) & (size() - 1); }
  __device__ int64_t index() const {
    return (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> bits;
  }

  // Every thread of the block must take part, and gets its own team's result.
  template <class T, class Combine = Plus>
  __device__ __forceinline__ T Reduce(T value, Combine combine = {}) const {
    __shared__ T partial[kMaxBlockGroups];
    const auto among = [&](int lanes) {
#pragma unroll
      for (int mask = 1; mask < kGroupLanes; mask *= 2) {
        if (mask < lanes) value = combine(value, ShuffleXor(value, mask));
      }
    };
    among(size());
    const unsigned groups = size() / kGroupLanes;
    if (groups <= 1) return value;
    const unsigned group = threadIdx.x / kGroupLanes;
    __syncthreads();  // The previous call may still be reading.
    if (threadIdx.x % kGroupLanes == 0) partial[group] = value;
    __syncthreads();
    value = partial[(group & ~(groups - 1)) + (threadIdx.x & (groups - 1))];
    among(static_cast<int>(groups));
    return value;
  }

  int bits;
};

}  // namespace reprise::gpu::tensor

#endif  // REPRISE_GPU_KERNELS_TENSOR_SWEEP_H_
