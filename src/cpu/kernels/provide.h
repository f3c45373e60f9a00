// From a function that computes on a team to an entry of the kernel table.
#ifndef REPRISE_CPU_KERNELS_PROVIDE_H_
#define REPRISE_CPU_KERNELS_PROVIDE_H_

#include "cpu/stream.h"
#include "reprise/backend/kernels.h"

namespace reprise::cpu {

template <class Params, void (*kRun)(const Params&, void*, Team&)>
backend::Result Launch(const Params& params, const backend::KernelContext& context) {
  return Submit(context.stream,
                [params, scratch = context.scratch](Team& team) { kRun(params, scratch, team); });
}

template <auto kRun, class Params>
void Provide(backend::Kernel<Params>& kernel,
             decltype(backend::Kernel<Params>::scratch_bytes) scratch_bytes = nullptr) {
  kernel = {Launch<Params, kRun>, nullptr, scratch_bytes};
}

}  // namespace reprise::cpu

#endif  // REPRISE_CPU_KERNELS_PROVIDE_H_
