// Two-dimensional convolution. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_CONV2D_H_
#define REPRISE_OPS_CONV2D_H_

#include <array>
#include <cstdint>

#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// Each pair is for the height, then the width.
struct Conv2dOptions {
  std::array<int64_t, 2> stride = {1, 1};
  std::array<int64_t, 2> padding = {0, 0};  // Zeros, on both sides.
  std::array<int64_t, 2> dilation = {1, 1};
  int64_t groups = 1;
  const Weight* bias = nullptr;  // [outputs]. It may be null or absent.
};

// PyTorch's conv2d, for x [images, channels, height, width] and weight [outputs, channels / groups,
// taps down, taps across]. y is [images, outputs, rows, columns], where
//   rows = (height + 2 * padding - dilation * (taps down - 1) - 1) / stride + 1
// and columns likewise. x may have any strides. y is laid out channels first or channels last, with
// no gap between the rows of an image.
absl::Status Conv2d(StreamView stream, const TensorView& y, const TensorView& x,
                    const Weight& weight, const Conv2dOptions& options = {},
                    SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_CONV2D_H_
