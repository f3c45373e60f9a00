// The expert kernels that any schedule can run.
#ifndef REPRISE_GPU_KERNELS_EXPERT_H_
#define REPRISE_GPU_KERNELS_EXPERT_H_

#include "gpu/kernels/grouped_vector.h"
#include "gpu/kernels/mixture.h"
#include "gpu/kernels/routing.h"
#include "gpu/kernels/sorted_rows.h"
#include "gpu/kernels/token_index.h"

namespace reprise::gpu {

// All but the grouped product.
template <class Schedule>
void AddRoutingKernels(backend::KernelTable& table) {
  const auto runs = [](const auto& /*params*/, const DeviceProperties& device) {
    return Schedule::RunsOn(device);
  };
  table.route = {&LaunchRoute<Schedule>, runs, &RouteScratch};
  table.index_tokens = {&LaunchIndexTokens<Schedule>, runs, &IndexScratch};
  table.expand_tokens = {&LaunchExpandTokens<Schedule>, runs};
  table.reduce_experts = {&LaunchReduceExperts<Schedule>, runs};
  table.mixture = {&LaunchMixture<Schedule>, &AcceptsMixture<Schedule>, &MixtureScratch};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_EXPERT_H_
