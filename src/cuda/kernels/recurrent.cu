// The recurrent kernels that overlap their neighbours.
#include "cuda/kernels/exp2.h"
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/causal_conv.h"
#include "gpu/kernels/delta_step.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

// FastSilu spends three instructions on subnormal powers, which adding 1 then loses.
struct FlushingSilu {
  __device__ static float Of(float x) { return __fdividef(x, 1.0F + Exp2(x * -kLog2E)); }
};

}  // namespace

void AddTunedRecurrentKernels(backend::KernelTable& table) {
  AddCausalConv<Overlapped, FlushingSilu>(table);
  AddDeltaStep<Overlapped>(table);
  AddDeltaOnTensorCores(table);
}

}  // namespace reprise::gpu
