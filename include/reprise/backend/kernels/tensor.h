// Kernels that normalise, combine, copy or reduce tensors.
#ifndef REPRISE_BACKEND_KERNELS_TENSOR_H_
#define REPRISE_BACKEND_KERNELS_TENSOR_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"
#include "reprise/backend/kernels/strided.h"

namespace reprise::backend {

struct NormParams {
  DType dtype;
  int64_t rows, width;
  Rows x, y;  // May be the same rows.
  NormSpec norm;
  Rows residual = {};  // May be null. It is added to x first.
  Rows sum = {};       // May be null. Like y, it may be the same rows as x or residual.
};

struct GroupNormParams {
  DType dtype;
  int64_t batch, groups;
  int64_t group_channels, channel_size;
  Rows x, y;  // A row is a sample. May be the same rows.
  NormSpec norm;
};

// The first element of an operand of a Strided.
struct Elements {
  void* data = nullptr;
  DType dtype = DType::kF32;
  float number = 0;  // In a map, what every element is if `data` is null.
};

struct SoftmaxParams {
  enum Operand : uint8_t { kY, kX, kMask, kQuery };
  Strided<4> rows;
  int64_t width;
  Elements y, x, mask;  // The mask may be null.
  int64_t mask_stride;  // Along a row.
  float scale;
  // A row sees its first `seen + query` elements, which may be none. Unless the softmax is causal,
  // this is the width and every query is 0.
  int64_t seen;
};

// What a map makes of a and b. kConvert has no b, and is the only one whose dtypes may differ.
enum class MapKind : uint8_t { kConvert, kAdd, kSubtract, kMultiply, kDivide, kMinimum, kMaximum };

// y = kind(activation(a), b)
struct MapParams {
  enum Operand : uint8_t { kY, kA, kB };
  Strided<3> shape;
  Elements y, a, b;
  MapKind kind = MapKind::kConvert;
  ops::Activation activation = ops::Activation::kNone;
};

// Copies that are independent of each other, and all of one dtype.
struct ConcatParams {
  static constexpr int kMaxParts = 10;  // What fits the 4 KiB of a GPU kernel's arguments.
  const MapParams* parts;               // Host memory, which lasts only for the launch.
  int count;
};

// y = x[index * index_stride], from where the shape's strides lead in x.
struct GatherParams {
  enum Operand : uint8_t { kY, kX, kIndices };
  Strided<3> shape;
  Elements y, x;
  const int32_t* indices;
  int64_t index_stride, index_count;
};

enum class ReduceKind : uint8_t { kSum, kMean, kMax, kArgMax };

struct ReduceParams {
  enum Operand : uint8_t { kX, kY, kPosition = kY };

  // Whether neighbouring outputs lie closer together in x than the terms of one.
  bool AcrossColumns() const {
    return kept.Count() > 1 && reduced.rank == 1 &&
           (reduced.axes[0].size == 1 || kept.axes[0].strides[kX] < reduced.axes[0].strides[kX]);
  }

  Strided<2> kept;     // x and y.
  Strided<2> reduced;  // x, and the position that kArgMax reports.
  Elements y, x;
  ReduceKind kind;
};

struct TensorKernels {
  Kernel<NormParams> norm;
  Kernel<GroupNormParams> group_norm;
  Kernel<SoftmaxParams> softmax;
  Kernel<MapParams> map;
  Kernel<ConcatParams> concat;
  Kernel<GatherParams> gather;
  Kernel<ReduceParams> reduce;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_TENSOR_H_
