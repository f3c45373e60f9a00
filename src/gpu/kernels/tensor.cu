// The portable tensor kernels, run strictly in order.
#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

constexpr int kConvertThreads = 256;

__global__ __launch_bounds__(kConvertThreads) void ConvertMatrix(const backend::ConvertParams p) {
  for (int64_t i = int64_t{blockIdx.x} * kConvertThreads + threadIdx.x; i < p.rows * p.columns;
       i += int64_t{gridDim.x} * kConvertThreads) {
    const int64_t row = i / p.columns;
    const int64_t column = i % p.columns;
    StoreAs(p.dst.dtype, p.dst.data, row * p.dst.row_stride + column * p.dst.column_stride,
            LoadAs(p.src.dtype, p.src.data, row * p.src.row_stride + column * p.src.column_stride));
  }
}

}  // namespace

backend::Result LaunchConvert(const backend::ConvertParams& params,
                              const backend::KernelContext& context) {
  return Launch(&ConvertMatrix,
                GridFor(DivideUp<int64_t>(params.rows * params.columns, kConvertThreads)),
                kConvertThreads, context.stream, params);
}

void AddTensorKernels(backend::KernelTable& table) {
  table.norm = {&LaunchNorm};
  table.convert = {&LaunchConvert};
}

}  // namespace reprise::gpu
