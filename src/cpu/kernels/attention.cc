// The CPU's attention kernels.
#include "cpu/kernels/groups.h"
#include "cpu/kernels/provide.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/attention.cc"
#include "hwy/foreach_target.h"
// These come after it, to be compiled once for each instruction set.
#include "cpu/kernels/attention-inl.h"

namespace reprise::cpu::HWY_NAMESPACE {

template <bool kBf16Pairs>
void AddAttentionKernels(backend::Kernels& kernels) {
  Provide<RunStoreKv>(kernels.portable.store_kv);
  using Paged = backend::AttentionParams;
  using Plain = backend::FlashAttentionParams;
  Provide<RunAttend<kBf16Pairs, Paged>>(kernels.portable.attend, AttendScratch<Paged>);
  Provide<RunAttend<kBf16Pairs, Plain>>(kernels.portable.flash_attention, AttendScratch<Plain>);
  Provide<RunRope>(kernels.portable.rope);
  Provide<RunWriteCache>(kernels.portable.write_cache);
  Provide<RunCopyPages>(kernels.portable.copy_pages);
}

}  // namespace reprise::cpu::HWY_NAMESPACE

#if HWY_ONCE
REPRISE_CPU_KERNEL_GROUP(AddAttentionKernels)
#endif
