// The portable linear kernels, run strictly in order.
#include "gpu/kernels/embed.h"
#include "gpu/kernels/linear.h"
#include "gpu/kernels/separate_epilogue.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

template <bool kEncoded>
backend::Kernel<backend::LinearParams> MatrixVectorKernel() {
  return {[](const backend::LinearParams& params, const backend::KernelContext& context) {
            return LaunchMatrixVector<InOrder, kEncoded>(LinearOn<kEncoded>(params), context);
          },
          [](const backend::LinearParams& params, const DeviceProperties& device) {
            // Reading codes again for each of a few rows beats decoding them into scratch.
            const int64_t most_rows = kEncoded && params.matmul.weight == nullptr ? 8 : 2;
            return AcceptsMatrixVector<InOrder>(LinearOn<kEncoded>(params), device, most_rows);
          }};
}

}  // namespace

void AddLinearKernels(backend::KernelTable& table) {
  AddEmbedKernel<InOrder>(table);
  table.linear = MatrixVectorKernel<false>();
  table.encoded_linear = MatrixVectorKernel<true>();
  AddSeparateEpilogue<InOrder>(table);
  AddEncodingKernels(table);
}

}  // namespace reprise::gpu
