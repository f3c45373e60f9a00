// Checks that an operator's output shares no memory that it must not.
#ifndef REPRISE_OPS_OUTPUTS_H_
#define REPRISE_OPS_OUTPUTS_H_

#include <cstdint>
#include <initializer_list>

#include "reprise/tensor.h"

namespace reprise::ops {

using ViewList = std::initializer_list<const TensorView*>;

// Whether two views are the same memory, laid out alike.
inline bool SameElements(const TensorView& a, const TensorView& b) {
  bool same = a.data() == b.data() && a.dtype() == b.dtype() && a.shape() == b.shape();
  for (int axis = 0; same && axis < a.rank(); ++axis) {
    same = a.dim(axis) <= 1 || a.stride(axis) == b.stride(axis);
  }
  return same;
}

// CheckOutput, without its short cut.
absl::Status CheckStridedOutput(const char* name, const TensorView& output, ViewList inputs,
                                ViewList replaceable);

// That `output` can be written, and shares no memory with itself or the other views, though it may
// interleave with them on any axis. It may be the very elements of a view in `replaceable`.
inline absl::Status CheckOutput(const char* name, const TensorView& output, ViewList inputs,
                                ViewList replaceable = {}) {
  const auto begin = [](const TensorView& view) {
    return reinterpret_cast<uintptr_t>(view.data());
  };
  const auto apart = [&](const TensorView& view) {
    return begin(view) >= begin(output) + output.memory().size() ||
           begin(output) >= begin(view) + view.memory().size();
  };
  // Plain rows that lie apart from every input need no closer look.
  bool plain = !output.memory().read_only() && output.rank() == 2 && output.stride(1) == 1 &&
               output.stride(0) >= output.dim(1);
  for (const TensorView* input : inputs) plain &= apart(*input);
  for (const TensorView* input : replaceable) {
    plain &= apart(*input) || SameElements(output, *input);
  }
  return plain ? absl::OkStatus() : CheckStridedOutput(name, output, inputs, replaceable);
}

}  // namespace reprise::ops

#endif  // REPRISE_OPS_OUTPUTS_H_
