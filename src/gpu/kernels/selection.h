// All the kernels that rank, penalise and sample.
#ifndef REPRISE_GPU_KERNELS_SELECTION_H_
#define REPRISE_GPU_KERNELS_SELECTION_H_

#include "gpu/kernels/log_probability.h"
#include "gpu/kernels/penalties.h"
#include "gpu/kernels/sample.h"
#include "gpu/kernels/sort.h"

namespace reprise::gpu {

template <class Schedule>
void AddSelection(backend::KernelTable& table) {
  AddSampleKernel<Schedule>(table);
  AddLogProbabilityKernel<Schedule>(table);
  AddPenaltyKernels<Schedule>(table);
  AddTopKKernel<Schedule>(table);
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SELECTION_H_
