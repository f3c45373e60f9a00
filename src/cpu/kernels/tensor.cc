// The CPU's tensor kernels.
#include "cpu/kernels/groups.h"
#include "cpu/kernels/provide.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/tensor.cc"
#include "hwy/foreach_target.h"
// These come after it, to be compiled once for each instruction set.
#include "cpu/kernels/gather-inl.h"
#include "cpu/kernels/map-inl.h"
#include "cpu/kernels/norm-inl.h"
#include "cpu/kernels/reduction-inl.h"
#include "cpu/kernels/softmax-inl.h"

namespace reprise::cpu::HWY_NAMESPACE {

inline backend::Result LaunchConcat(const backend::ConcatParams& params,
                                    const backend::KernelContext& context) {
  backend::Result result;
  for (int i = 0; i < params.count && result.ok(); ++i) {
    result = Launch<backend::MapParams, RunMap>(params.parts[i], context);
  }
  return result;
}

template <bool kBf16Pairs>
void AddTensorKernels(backend::Kernels& kernels) {
  Provide<RunNorm>(kernels.portable.norm);
  Provide<RunGroupNorm>(kernels.portable.group_norm);
  Provide<RunSoftmax>(kernels.portable.softmax);
  Provide<RunMap>(kernels.portable.map);
  Provide<RunGather>(kernels.portable.gather);
  Provide<RunReduce>(kernels.portable.reduce, ReduceScratch);
  kernels.portable.concat = {LaunchConcat};
}

}  // namespace reprise::cpu::HWY_NAMESPACE

#if HWY_ONCE
REPRISE_CPU_KERNEL_GROUP(AddTensorKernels)
#endif
