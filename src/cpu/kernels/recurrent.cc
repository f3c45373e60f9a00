// The CPU's recurrent kernels.
#include "cpu/kernels/groups.h"
#include "cpu/kernels/provide.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/recurrent.cc"
#include "hwy/foreach_target.h"
// These come after it, to be compiled once for each instruction set.
#include "cpu/kernels/causal_conv-inl.h"
#include "cpu/kernels/delta_rule-inl.h"

namespace reprise::cpu::HWY_NAMESPACE {

template <bool kBf16Pairs>
void AddRecurrentKernels(backend::Kernels& kernels) {
  Provide<RunCausalConv>(kernels.portable.causal_conv, CausalConvScratch);
  Provide<RunDeltaRule>(kernels.portable.delta_rule, DeltaRuleScratch);
}

}  // namespace reprise::cpu::HWY_NAMESPACE

#if HWY_ONCE
REPRISE_CPU_KERNEL_GROUP(AddRecurrentKernels)
#endif
