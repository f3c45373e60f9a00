// The CPU's selection kernels.
#include "cpu/kernels/groups.h"
#include "cpu/kernels/provide.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/selection.cc"
#include "hwy/foreach_target.h"
// These come after it, to be compiled once for each instruction set.
#include "cpu/kernels/penalties-inl.h"
#include "cpu/kernels/sample-inl.h"
#include "cpu/kernels/sort-inl.h"

namespace reprise::cpu::HWY_NAMESPACE {

template <bool kBf16Pairs>
void AddSelectionKernels(backend::Kernels& kernels) {
  Provide<RunSample>(kernels.portable.sample, SampleScratch);
  Provide<RunLogProbability>(kernels.portable.log_probability);
  Provide<RunPenalise>(kernels.portable.penalise);
  Provide<RunCountTokens>(kernels.portable.count_tokens);
  Provide<RunTopK>(kernels.portable.top_k, TopKScratch);
}

}  // namespace reprise::cpu::HWY_NAMESPACE

#if HWY_ONCE
REPRISE_CPU_KERNEL_GROUP(AddSelectionKernels)
#endif
