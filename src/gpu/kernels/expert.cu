// The portable expert kernels, run strictly in order.
#include "gpu/kernels/expert.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

backend::Result LaunchGroupedMatmul(const backend::GroupedMatmulParams& params,
                                    const backend::KernelContext& context) {
  return AcceptsGroupedVector<InOrder>(params, *context.properties)
             ? LaunchGroupedVector<InOrder>(params, context)
             : LaunchGroupedTiles(params, context);
}

}  // namespace

void AddExpertKernels(backend::KernelTable& table) {
  AddRoutingKernels<InOrder>(table);
  table.grouped_matmul = {&LaunchGroupedMatmul};
}

}  // namespace reprise::gpu
