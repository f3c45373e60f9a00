// The kernels of a decode step, each overlapping its neighbours.
#include "cuda/kernels/overlapped.h"
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/attention.h"
#include "gpu/kernels/embed.h"
#include "gpu/kernels/linear.h"
#include "gpu/kernels/sample.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedKernels(backend::KernelTable& table) {
  AddEmbedKernel<Overlapped>(table);
  AddLinearKernels<Overlapped>(table);
  AddDecodeAttention<Overlapped>(table);
  AddSampleKernels<Overlapped>(table);
  AddFlashAttention(table);
}

}  // namespace reprise::gpu
