// The expert kernels that any schedule can run.
#ifndef REPRISE_GPU_KERNELS_EXPERT_H_
#define REPRISE_GPU_KERNELS_EXPERT_H_

#include "gpu/kernels/grouped_vector.h"
#include "gpu/kernels/mixture.h"
#include "gpu/kernels/routing.h"
#include "gpu/kernels/sorted_rows.h"
#include "gpu/kernels/token_index.h"

namespace reprise::gpu {

// With more rows, tensor cores are as quick, and do not slow down when one expert gets most.
inline bool IsSparse(const backend::GroupedMatmulParams& p) { return 2 * p.rows <= p.experts; }

template <class Schedule>
bool AcceptsEncodedGroupedVector(const backend::GroupedMatmulParams& p,
                                 const DeviceProperties& device) {
  return (p.weight == nullptr || IsSparse(p)) && AcceptsGroupedVector<Schedule, true>(p, device);
}

// All but the plain grouped product.
template <class Schedule>
void AddRoutingKernels(backend::KernelTable& table) {
  table.route = {&LaunchRoute<Schedule>, &RunsOn<Schedule>, &RouteScratch};
  table.index_tokens = {&LaunchIndexTokens<Schedule>, &RunsOn<Schedule>, &IndexScratch};
  table.expand_tokens = {&LaunchExpandTokens<Schedule>, &RunsOn<Schedule>};
  table.reduce_experts = {&LaunchReduceExperts<Schedule>, &RunsOn<Schedule>};
  table.mixture = {&LaunchMixture<Schedule, false>, &AcceptsMixture<Schedule, false>,
                   &MixtureScratch};
  table.encoded_mixture = {&LaunchMixture<Schedule, true>, &AcceptsMixture<Schedule, true>,
                           &MixtureScratch};
  table.encoded_grouped_matmul = {&LaunchGroupedVector<Schedule, true>,
                                  &AcceptsEncodedGroupedVector<Schedule>};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_EXPERT_H_
