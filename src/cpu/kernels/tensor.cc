// The CPU's tensor kernels.
#include "cpu/kernels/groups.h"
#include "cpu/kernels/provide.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/tensor.cc"
#include "hwy/foreach_target.h"
// These come after it, to be compiled once for each instruction set.
#include "cpu/kernels/map-inl.h"
#include "cpu/kernels/norm-inl.h"

namespace reprise::cpu::HWY_NAMESPACE {

template <bool kBf16Pairs>
void AddTensorKernels(backend::Kernels& kernels) {
  Provide<RunNorm>(kernels.portable.norm);
  Provide<RunConvert>(kernels.portable.convert);
}

}  // namespace reprise::cpu::HWY_NAMESPACE

#if HWY_ONCE
REPRISE_CPU_KERNEL_GROUP(AddTensorKernels)
#endif
