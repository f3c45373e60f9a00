// The CPU's expert kernels.
#include "cpu/kernels/groups.h"
#include "cpu/kernels/provide.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/expert.cc"
#include "hwy/foreach_target.h"
// These come after it, to be compiled once for each instruction set.
#include "cpu/kernels/vector-inl.h"

namespace reprise::cpu::HWY_NAMESPACE {

template <bool kBf16Pairs>
void AddExpertKernels(backend::Kernels& /*kernels*/) {}

}  // namespace reprise::cpu::HWY_NAMESPACE

#if HWY_ONCE
REPRISE_CPU_KERNEL_GROUP(AddExpertKernels)
#endif
