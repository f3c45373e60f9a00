// The kernels of a decode step, run strictly in order.
#include "gpu/kernels/attention.h"
#include "gpu/kernels/embed.h"
#include "gpu/kernels/linear.h"
#include "gpu/kernels/sample.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddDecodeStep(backend::KernelTable& table) {
  AddEmbedKernel<InOrder>(table);
  AddLinearKernels<InOrder>(table);
  AddDecodeAttention<InOrder>(table);
  AddSampleKernels<InOrder>(table);
  table.store_kv = {&LaunchAttention<InOrder, /*kStores=*/true, /*kAttends=*/false>};
  table.attend = {&LaunchAttention<InOrder, /*kStores=*/false, /*kAttends=*/true>};
}

}  // namespace reprise::gpu
