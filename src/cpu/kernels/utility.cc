// The CPU's utility kernels.
#include "cpu/kernels/groups.h"
#include "cpu/kernels/provide.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/utility.cc"
#include "hwy/foreach_target.h"
// These come after it, to be compiled once for each instruction set.
#include "cpu/kernels/elementwise-inl.h"

namespace reprise::cpu::HWY_NAMESPACE {

template <bool kBf16Pairs>
void AddUtilityKernels(backend::Kernels& kernels) {
  Provide<RunEmbed>(kernels.portable.embed);
  Provide<RunFillNormal>(kernels.portable.fill_normal);
  Provide<RunChecksum>(kernels.portable.checksum);
}

}  // namespace reprise::cpu::HWY_NAMESPACE

#if HWY_ONCE
REPRISE_CPU_KERNEL_GROUP(AddUtilityKernels)
#endif
