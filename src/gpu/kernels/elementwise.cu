// Kernels in which every output element stands alone.
#include <algorithm>
#include <cstdint>

#include "gpu/kernels/epilogue.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

constexpr int kElementThreads = 256;

template <class Operation>
__global__ __launch_bounds__(kElementThreads) void ForEachElement(const Operation operation,
                                                                  int64_t rows, int64_t columns) {
  const int64_t step = int64_t{gridDim.x} * kElementThreads;
  for (int64_t row = blockIdx.y; row < rows; row += gridDim.y) {
#ifdef __NVCC__  // clang cannot count these iterations, and warns.
#pragma unroll 4
#endif
    for (int64_t column = int64_t{blockIdx.x} * kElementThreads + threadIdx.x; column < columns;
         column += step) {
      operation(row, column);
    }
  }
}

template <class Operation>
backend::Result LaunchForEach(const Operation& operation, int64_t rows, int64_t columns,
                              const backend::KernelContext& context) {
  const dim3 blocks(
      static_cast<unsigned>(std::min(DivideUp<int64_t>(columns, kElementThreads), kMaxGridSide)),
      static_cast<unsigned>(std::min(rows, kMaxGridSide)));
  return Launch(&ForEachElement<Operation>, blocks, kElementThreads, context.stream, operation,
                rows, columns);
}

struct ConvertElement : backend::ConvertParams {
  __device__ void operator()(int64_t row, int64_t column) const {
    StoreAs(dst.dtype, dst.data, row * dst.row_stride + column * dst.column_stride,
            LoadAs(src.dtype, src.data, row * src.row_stride + column * src.column_stride));
  }
};

struct FillElement : backend::FillNormalParams {
  __device__ void operator()(int64_t /*row*/, int64_t index) const {
    StoreAs(dtype, data, index, mean + deviation * backend::StandardNormal(seed, index));
  }
};

template <class T>
struct FinishElement : backend::EpilogueParams {
  __device__ void operator()(int64_t row, int64_t column) const {
    Epilogue<T> terms;
    terms.LoadBias(epilogue, column, width);
    terms.LoadResidual(epilogue, row, column);
    const float* sum = sums + row * (epilogue.gated ? 2 * width : width) + column;
    terms.Store(epilogue, sum[0], epilogue.gated ? sum[width] : 0, y_dtype, y.data,
                row * y.stride + column);
  }
};

}  // namespace

backend::Result LaunchConvert(const backend::ConvertParams& params,
                              const backend::KernelContext& context) {
  return LaunchForEach(ConvertElement{params}, params.rows, params.columns, context);
}

void AddElementwise(backend::KernelTable& table) {
  using backend::KernelContext;
  table.convert = {&LaunchConvert};
  table.fill_normal = {[](const backend::FillNormalParams& params, const KernelContext& context) {
    return LaunchForEach(FillElement{params}, 1, params.count, context);
  }};
  table.epilogue = {[](const backend::EpilogueParams& params, const KernelContext& context) {
    return VisitFloatType(params.dtype, [&](auto element) {
      return LaunchForEach(FinishElement<decltype(element)>{params}, params.rows, params.width,
                           context);
    });
  }};
}

}  // namespace reprise::gpu
