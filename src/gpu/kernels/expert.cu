// The portable expert kernels, run strictly in order.
#include <algorithm>

#include "gpu/kernels/expert.h"
#include "gpu/kernels/product_tile.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

// A band is up to kTileSide rows of one expert. An expert's first band has this number, which
// leaves room for those before it without a sum over them. Some bands are therefore empty.
__device__ __forceinline__ int64_t FirstBand(const backend::GroupedMatmulParams& p,
                                             int64_t expert) {
  return backend::RowsOfExpert(p, expert).begin / kTileSide + expert;
}

REPRISE_HOST_DEVICE inline int64_t BandCount(const backend::GroupedMatmulParams& p) {
  return p.rows / kTileSide + p.experts;
}

template <class T>
__global__ __launch_bounds__(kTileThreads) void GroupedTiles(const backend::GroupedMatmulParams p) {
  __shared__ StagedTile x_tile;
  __shared__ StagedTile weight_tile;
  const int64_t width = p.gated ? p.outputs / 2 : p.outputs;
  const int64_t first_column = int64_t{blockIdx.x} * kTileSide;
  for (int64_t band = blockIdx.y; band < BandCount(p); band += gridDim.y) {
    int64_t expert = 0;
    for (int64_t end = p.experts; end - expert > 1;) {
      const int64_t middle = (expert + end) / 2;
      (FirstBand(p, middle) <= band ? expert : end) = middle;
    }
    const backend::RowRange range = backend::RowsOfExpert(p, expert);
    const int64_t first_row = range.begin + (band - FirstBand(p, expert)) * kTileSide;
    if (first_row < range.begin || first_row >= range.end) continue;

    // With a gate, its sums come first and then the values'.
    TileSums gates(first_row, first_column);
    TileSums values = gates;
    for (int64_t first_output = 0; first_output < p.outputs; first_output += width) {
      const T* const weight =
          static_cast<const T*>(p.weight) + (expert * p.outputs + first_output) * p.inputs;
      values = TileSums(first_row, first_column);
      values.Add<T>({static_cast<const T*>(p.x.data), range.end, p.inputs, p.x.stride, 1},
                    {weight, width, p.inputs, p.inputs, 1}, range.end, p.inputs, x_tile,
                    weight_tile);
      if (first_output == 0) gates = values;
    }
    const auto store = [&](int64_t row, int64_t column, float sum, float value) {
      static_cast<T*>(p.y.data)[row * p.y.stride + column] =
          FromFloat<T>(backend::Activate(p.activation, sum) * (p.gated ? value : 1));
    };
    gates.ForEach(range.end, width, store, values);
  }
}

backend::Result LaunchGroupedMatmul(const backend::GroupedMatmulParams& p,
                                    const backend::KernelContext& context) {
  if (AcceptsGroupedVector<InOrder>(p, *context.properties)) {
    return LaunchGroupedVector<InOrder>(p, context);
  }
  const dim3 blocks =
      GridOf(DivideUp<int64_t>(p.gated ? p.outputs / 2 : p.outputs, kTileSide), BandCount(p));
  const auto kernel =
      VisitFloatType(p.dtype, [](auto element) { return &GroupedTiles<decltype(element)>; });
  return Launch(kernel, blocks, kTileThreads, context.stream, p);
}

}  // namespace

void AddExpertKernels(backend::KernelTable& table) {
  AddRoutingKernels<InOrder>(table);
  table.grouped_matmul = {&LaunchGroupedMatmul};
}

}  // namespace reprise::gpu
