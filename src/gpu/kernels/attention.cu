// The portable attention kernels, run strictly in order.
#include "gpu/kernels/attention.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddAttentionKernels(backend::KernelTable& table) {
  AddDecodeAttention<InOrder>(table);
  table.store_kv = {&LaunchAttention<InOrder, /*kStores=*/true, /*kAttends=*/false>};
  table.attend = {&LaunchAttention<InOrder, /*kStores=*/false, /*kAttends=*/true>};
}

}  // namespace reprise::gpu
