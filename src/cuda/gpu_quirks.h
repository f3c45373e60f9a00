// Where the shared GPU driver needs NVIDIA's own answer.
#ifndef REPRISE_CUDA_GPU_QUIRKS_H_
#define REPRISE_CUDA_GPU_QUIRKS_H_

#include "reprise/device_properties.h"
#include "reprise/gpu_call.h"

namespace reprise::gpu {

inline void AddVendorFeatures(DeviceProperties& properties) {
  properties.Add(Feature::kGraphs);
  properties.Add(Feature::kGraphUpdate);
  if (properties.architecture >= 80) properties.Add(Feature::kBf16);
  if (properties.architecture >= 90) properties.Add(Feature::kDependentLaunch);
}

inline backend::Result InstantiateGraph(cudaGraphExec_t* executable, cudaGraph_t graph) {
  return REPRISE_GPU_CALL(GraphInstantiateWithFlags, executable, graph, 0);
}

// The signature changed in CUDA 12, so the function's own type picks the call.
template <class Report>
cudaError_t CallUpdate(cudaError_t (*update)(cudaGraphExec_t, cudaGraph_t, Report*),
                       cudaGraphExec_t executable, cudaGraph_t graph) {
  Report report = {};
  return update(executable, graph, &report);
}

template <class Node, class Report>
cudaError_t CallUpdate(cudaError_t (*update)(cudaGraphExec_t, cudaGraph_t, Node*, Report*),
                       cudaGraphExec_t executable, cudaGraph_t graph) {
  Node node = {};
  Report report = {};
  return update(executable, graph, &node, &report);
}

inline backend::Result UpdateExecutable(cudaGraphExec_t executable, cudaGraph_t graph) {
  return ToResult(CallUpdate(&cudaGraphExecUpdate, executable, graph), "cudaGraphExecUpdate");
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_GPU_QUIRKS_H_
