// How threads walk a backend::Strided. Every tensor kernel has a wide form, whose packs are up to
// 16 bytes, and a narrow one for any alignment and strides, whose packs are single elements.
#ifndef REPRISE_GPU_KERNELS_TENSOR_SWEEP_H_
#define REPRISE_GPU_KERNELS_TENSOR_SWEEP_H_

#include <cstdint>

#include "gpu/kernels/pack.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"

namespace reprise::gpu::tensor {

// About how many threads keep a device's memory busy.
inline int64_t ThreadsToFill(const DeviceProperties& device) {
  return int64_t{device.multiprocessors} * 1024;
}

// Divides by a multiplication, unless the dividend has more than 31 bits.
struct Divisor {
  static Divisor Of(int64_t value) {
    if (value > INT32_MAX) return {value, 0, 0};
    const int shift = 31 + BitsFor(value);
    if ((value & (value - 1)) == 0) return {value, 1U << 31, shift};
    return {value, static_cast<uint32_t>(DivideUp<int64_t>(int64_t{1} << shift, value)), shift};
  }

  // These leave the quotient in `index`, and return the remainder.
  __device__ __forceinline__ uint32_t Split(uint32_t& index) const {
    const uint32_t dividend = index;  // At most INT32_MAX.
    index = static_cast<uint32_t>(uint64_t{dividend} * multiplier >> shift);
    return dividend - index * static_cast<uint32_t>(value);
  }

  __device__ __forceinline__ int64_t Split(int64_t& index) const {
    const int64_t dividend = index;
    if (dividend > INT32_MAX) {
      index = dividend / value;
      return dividend - index * value;
    }
    auto quotient = static_cast<uint32_t>(dividend);
    const uint32_t remainder = Split(quotient);
    index = quotient;
    return remainder;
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

  // Also returns how far along the `marked` axis the index is.
  __device__ __forceinline__ int64_t Find(int64_t index, int64_t (&offsets)[kOperands],
                                          int marked = 0) const {
    return index > INT32_MAX ? Walk(index, offsets, marked)
                             : Walk(static_cast<uint32_t>(index), offsets, marked);
  }

 private:
  struct Axis {
    Divisor size;
    int64_t strides[kOperands];
  };

  template <class Index>
  __device__ __forceinline__ Index Walk(Index index, int64_t (&offsets)[kOperands],
                                        int marked) const {
    Index along_marked = 0;
#pragma unroll
    for (int64_t& offset : offsets) offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < inner_axes_; ++axis) {
      const Index along = inner_[axis].size.Split(index);
      if (axis == marked) along_marked = along;
#pragma unroll
      for (int i = 0; i < kOperands; ++i) offsets[i] += along * inner_[axis].strides[i];
    }
#pragma unroll
    for (int i = 0; i < kOperands; ++i) offsets[i] += index * outer_strides_[i];
    return marked == inner_axes_ ? index : along_marked;
  }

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
  for (int axis = first; axis < shape.rank; ++axis) {
    bits |= shape.axes[axis].strides[operand] * SizeOf(elements.dtype);
  }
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

// The packs of one task, which are evenly spaced.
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
// neighbouring packs. A task's own are spread along one axis, so it pays for its divisions once.
template <int kOperands>
class Sweep {
 public:
  Sweep() = default;

  Sweep(backend::Strided<kOperands> shape, int count, int loads) {
    auto& first = shape.axes[0];
    tail_ = static_cast<int>(first.size % count);
    tail_start_ = first.size - tail_;
    first.size /= count;
    for (int i = 0; i < kOperands; ++i) {
      strides_[i] = first.strides[i];
      first.strides[i] *= count;
    }
    // Spreading along a short first axis would break up the runs that neighbours read together.
    for (int axis = 1; axis < shape.rank && first.size < kGroupLanes * loads; ++axis) {
      if (shape.axes[axis].size >= std::min<int64_t>(4 * loads, shape.axes[spread_].size)) {
        spread_ = axis;
      }
    }
    auto& spread = shape.axes[spread_];
    const int64_t lanes = DivideUp<int64_t>(spread.size, loads);
    fewest_packs_ = static_cast<int>(spread.size / lanes);
    fuller_lanes_ = spread.size % lanes;
    for (int i = 0; i < kOperands; ++i) steps_[i] = spread.strides[i] * lanes;
    spread.size = lanes;
    tasks_ = shape.Count();
    locator_ = Locator<kOperands>(shape);
  }

  REPRISE_HOST_DEVICE int64_t tasks() const { return tasks_; }
  // How many elements follow the last whole pack. Only a shape of one axis may have any.
  __device__ int tail() const { return tail_; }
  __device__ int64_t stride(int operand) const { return strides_[operand]; }  // Within a pack.

  // A task past the last has no packs.
  __device__ __forceinline__ Cursor<kOperands> Task(int64_t task) const {
    Cursor<kOperands> cursor;
    const int64_t lane = locator_.Find(task, cursor.offsets, spread_);
#pragma unroll
    for (int i = 0; i < kOperands; ++i) cursor.steps[i] = steps_[i];
    cursor.packs = task < tasks_ ? fewest_packs_ + (lane < fuller_lanes_ ? 1 : 0) : 0;
    return cursor;
  }

  __device__ __forceinline__ Cursor<kOperands> TailElement(int64_t index) const {
    Cursor<kOperands> cursor = {{}, {}, 1};
#pragma unroll
    for (int i = 0; i < kOperands; ++i) cursor.offsets[i] = (tail_start_ + index) * strides_[i];
    return cursor;
  }

 private:
  int64_t tasks_ = 0;
  int64_t fuller_lanes_ = 0;  // The first of the spread axis have one pack more than the fewest.
  int64_t tail_start_ = 0;
  int spread_ = 0;
  int fewest_packs_ = 0;
  int tail_ = 0;
  int64_t strides_[kOperands] = {};
  int64_t steps_[kOperands] = {};
  Locator<kOperands> locator_;
};

// Starts all of a task's loads of one operand. Packs that do not exist are zero.
template <class Bits, int kCount, int kLoads, int kOperands>
__device__ __forceinline__ void LoadPacks(const void* data, const Cursor<kOperands>& cursor,
                                          int operand, Pack<Bits, kCount> (&packs)[kLoads]) {
  LoadSpaced(static_cast<const Bits*>(data) + cursor.offsets[operand], cursor.steps[operand],
             cursor.packs, packs);
}

template <class Bits, int kCount, int kLoads, int kOperands>
__device__ __forceinline__ void StorePacks(void* data, const Cursor<kOperands>& cursor, int operand,
                                           const Pack<Bits, kCount> (&packs)[kLoads]) {
  StoreSpaced(static_cast<Bits*>(data) + cursor.offsets[operand], cursor.steps[operand],
              cursor.packs, packs);
}

// A team is a run of threads that shares a row. Small ones are a power of two long, and share a
// block. A larger one is any number of warps, and is the block.
class Team {
 public:
  static constexpr int kLeastBlock = 128;  // A whole number of warps on every device.

  Team() = default;

  // Of at least `threads`, or else of the largest block.
  Team(int64_t threads, const DeviceProperties& device)
      : bits_(BitsFor(threads, kMaxBlockThreads)), size_(1 << bits_) {
    if (size_ > kLeastBlock && threads < size_) {
      size_ = WholeWarps(static_cast<int>(threads), device);
    }
    in_block_ = std::max(kLeastBlock >> bits_, 1);
  }

  LaunchShape ShapeFor(int64_t teams) const {
    return {static_cast<unsigned>(DivideUp<int64_t>(teams, in_block_)), size_ * in_block_};
  }

  REPRISE_HOST_DEVICE int size() const { return size_; }
  __device__ int lane() const { return static_cast<int>(threadIdx.x) & ((1 << bits_) - 1); }
  __device__ int64_t index() const {
    return int64_t{blockIdx.x} * in_block_ + (threadIdx.x >> bits_);
  }

  // Every thread of the block must take part, and gets its own team's result. Combining a value
  // with `nothing` leaves it as it is.
  template <class T, class Combine = Plus>
  __device__ __forceinline__ T Reduce(T value, T nothing = 0, Combine combine = {}) const {
    __shared__ T partial[kMaxBlockGroups];
    const auto among = [&](unsigned lanes) {
#pragma unroll
      for (unsigned mask = 1; mask < kGroupLanes; mask *= 2) {
        if (mask < lanes) value = combine(value, ShuffleXor(value, static_cast<int>(mask)));
      }
    };
    if (size_ < kGroupLanes) {
      among(size_);
      return value;
    }
    value = LaneReduce(value, combine);
    if (size_ == kGroupLanes) return value;
    const unsigned slots = (1U << bits_) / kGroupLanes;
    const unsigned group = threadIdx.x / kGroupLanes;
    const unsigned slot = threadIdx.x & (slots - 1);
    __syncthreads();  // The previous call may still be reading.
    if (threadIdx.x % kGroupLanes == 0) partial[group] = value;
    __syncthreads();
    value = static_cast<int>(slot) * kGroupLanes < size_ ? partial[(group & ~(slots - 1)) + slot]
                                                         : nothing;
    among(slots);
    return value;
  }

 private:
  int bits_ = 0;  // Of the size, rounded up to a power of two.
  int size_ = 1;
  int in_block_ = 1;
};

}  // namespace reprise::gpu::tensor

#endif  // REPRISE_GPU_KERNELS_TENSOR_SWEEP_H_
