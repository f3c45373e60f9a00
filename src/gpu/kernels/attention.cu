// The portable attention kernels, run strictly in order.
#include "gpu/kernels/attention.h"
#include "gpu/kernels/cache.h"
#include "gpu/kernels/tiled_attention.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

// Tiles would be mostly empty, and too few to fill the device.
bool HasFewQueries(const backend::AttentionParams& params) {
  return params.rows.rows * (params.heads / params.kv_heads) / params.sequences < 16;
}

backend::Result LaunchAttend(const backend::AttentionParams& params,
                             const backend::KernelContext& context) {
  return HasFewQueries(params) ? LaunchSplitAttention<InOrder, /*kStores=*/false>(params, context)
                               : tiled_attention::Launch(params, context);
}

size_t AttendScratch(const backend::AttentionParams& params, const DeviceProperties& device) {
  return HasFewQueries(params) ? SplitAttentionScratch(params, device) : 0;
}

}  // namespace

void AddAttentionKernels(backend::KernelTable& table) {
  AddDecodeAttention<InOrder>(table);
  AddCacheKernels<InOrder>(table);
  table.store_kv = {&LaunchAttention<InOrder, /*kStores=*/true, /*kAttends=*/false>};
  table.attend = {&LaunchAttend, nullptr, &AttendScratch};
  table.flash_attention = {&tiled_attention::Launch<backend::FlashAttentionParams>};
}

}  // namespace reprise::gpu
