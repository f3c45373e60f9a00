// The CPU's product kernels.
#include "cpu/kernels/groups.h"
#include "cpu/kernels/provide.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/product.cc"
#include "hwy/foreach_target.h"
// These come after it, to be compiled once for each instruction set.
#include "cpu/kernels/gemm-inl.h"
#include "cpu/kernels/unfold-inl.h"

namespace reprise::cpu::HWY_NAMESPACE {

template <bool kBf16Pairs>
void AddProductKernels(backend::Kernels& kernels) {
  Provide<RunGemm<kBf16Pairs>>(kernels.portable.gemm);
  Provide<RunUnfold>(kernels.portable.unfold);
}

}  // namespace reprise::cpu::HWY_NAMESPACE

#if HWY_ONCE
REPRISE_CPU_KERNEL_GROUP(AddProductKernels)
#endif
