// The tensor kernels of one schedule.
#ifndef REPRISE_GPU_KERNELS_TENSOR_TABLE_H_
#define REPRISE_GPU_KERNELS_TENSOR_TABLE_H_

#include "gpu/kernels/tensor/norm.h"
#include "gpu/kernels/tensor/reduction.h"
#include "gpu/kernels/tensor/softmax.h"
#include "gpu/kernels/tensor/transpose.h"

namespace reprise::gpu::tensor {

template <class Schedule>
void AddKernels(backend::KernelTable& table) {
  const auto row_scratch = [](const auto& params, const DeviceProperties& device) {
    return CutOf(params, device).ScratchBytes();
  };
  table.norm = {
      &LaunchNorm<Schedule>, &RunsOn<Schedule>,
      [](const backend::NormParams& params, const DeviceProperties& device) {
        return params.width <= RowCut::kAlwaysWhole ? 0 : CutOf(params, device).ScratchBytes();
      }};
  table.group_norm = {&LaunchGroupNorm<Schedule>, &RunsOn<Schedule>, row_scratch};
  table.softmax = {&LaunchSoftmax<Schedule>, &RunsOn<Schedule>, row_scratch};
  table.map = {&LaunchMap<Schedule>, &RunsOn<Schedule>};
  table.concat = {&LaunchConcat<Schedule>, &RunsOn<Schedule>};
  table.gather = {&LaunchGather<Schedule>, &RunsOn<Schedule>};
  table.reduce = {&LaunchReduce<Schedule>, &RunsOn<Schedule>, &ReduceScratch};
}

}  // namespace reprise::gpu::tensor

#endif  // REPRISE_GPU_KERNELS_TENSOR_TABLE_H_
