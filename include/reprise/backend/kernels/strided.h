// One description of how several tensors are walked together, whatever their ranks and strides.
#ifndef REPRISE_BACKEND_KERNELS_STRIDED_H_
#define REPRISE_BACKEND_KERNELS_STRIDED_H_

#include <cstdint>
#include <utility>

namespace reprise::backend {

inline constexpr int kMaxAxes = 6;

// An index space, and the step that each operand takes along each axis. An operand need not be
// memory: one with the right strides counts positions.
template <int kOperands>
struct Strided {
  struct Axis {
    int64_t size = 1;
    int64_t strides[kOperands] = {};
  };

  // Adds an axis and keeps them ordered by the first operand's stride. Simplify must follow.
  void Add(const Axis& axis) {
    if (axis.size == 1) return;
    int at = rank++;
    for (; at > 0 && axes[at - 1].strides[0] > axis.strides[0]; --at) axes[at] = axes[at - 1];
    axes[at] = axis;
  }

  // Merges neighbours that every operand walks as one axis, and leaves at least one.
  void Simplify() {
    int last = 0;
    for (int next = 1; next < rank; ++next) {
      const Axis axis = std::exchange(axes[next], Axis{});
      bool continues = true;
      for (int i = 0; i < kOperands; ++i) {
        continues &= axis.strides[i] == axes[last].strides[i] * axes[last].size;
      }
      if (continues) {
        axes[last].size *= axis.size;
      } else {
        axes[++last] = axis;
      }
    }
    rank = last + 1;
  }

  // Makes the second axis the one that `operand` walks fastest, if that is not the first. Returns
  // whether it did, in which case tiles of the two axes suit both it and the first operand.
  bool PairWithFastestAxisOf(int operand) {
    int fastest = 0;
    for (int axis = 1; axis < rank; ++axis) {
      const int64_t stride = axes[axis].strides[operand];
      if (stride != 0 && stride < axes[fastest].strides[operand]) fastest = axis;
    }
    if (fastest != 0) std::swap(axes[1], axes[fastest]);
    return fastest != 0;
  }

  // The number of indices of the axes from `first` on.
  int64_t Count(int first = 0) const {
    int64_t count = 1;
    for (int axis = first; axis < rank; ++axis) count *= axes[axis].size;
    return count;
  }

  int rank = 0;
  Axis axes[kMaxAxes];  // The fastest first. Those from `rank` on have size 1.
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_STRIDED_H_
