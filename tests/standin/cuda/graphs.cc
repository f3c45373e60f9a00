#include "cuda/face.h"

namespace standin = reprise::standin;

namespace {
using standin::CaptureMode;
using standin::Error;
using standin::Finish;
using standin::FinishCreating;
using standin::Handle;
using standin::ToHandle;
}  // namespace

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return Finish(standin::BeginCapture(ToHandle(stream), static_cast<CaptureMode>(mode)));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  return FinishCreating(pGraph,
                        [&](Handle* made) { return standin::EndCapture(ToHandle(stream), made); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* pCaptureStatus) {
  return cudaStreamGetCaptureInfo(stream, pCaptureStatus);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* captureStatus_out,
                                     unsigned long long* id_out,  // NOLINT(google-runtime-int)
                                     cudaGraph_t* graph_out,
                                     const cudaGraphNode_t** dependencies_out,
                                     const cudaGraphEdgeData** edgeData_out,
                                     size_t* numDependencies_out) {
  if (captureStatus_out == nullptr) return Finish(cudaErrorInvalidValue);
  if (graph_out != nullptr || dependencies_out != nullptr || edgeData_out != nullptr ||
      numDependencies_out != nullptr) {
    return Finish(cudaErrorNotSupported);
  }
  standin::CaptureInfo info;
  const Error error = standin::GetCaptureInfo(ToHandle(stream), &info);
  *captureStatus_out = static_cast<cudaStreamCaptureStatus>(info.status);
  // CUDA promises an id only while the capture is active.
  if (id_out != nullptr && info.status == standin::CaptureStatus::kActive) *id_out = info.id;
  return Finish(error);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  if (mode == nullptr || *mode > cudaStreamCaptureModeRelaxed) return Finish(cudaErrorInvalidValue);
  *mode = static_cast<cudaStreamCaptureMode>(
      standin::ExchangeCaptureMode(static_cast<CaptureMode>(*mode)));
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* numNodes) {
  if (nodes != nullptr) return Finish(cudaErrorNotSupported);
  return Finish(standin::CountNodes(ToHandle(graph), numNodes));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return Finish(standin::DestroyGraph(ToHandle(graph)));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {  // NOLINT(google-runtime-int)
  if (flags != 0) return Finish(cudaErrorNotSupported);
  return FinishCreating(pGraphExec,
                        [&](Handle* made) { return standin::Instantiate(ToHandle(graph), made); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {  // NOLINT(google-runtime-int)
  return cudaGraphInstantiate(pGraphExec, graph, flags);
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t hGraphExec, cudaGraph_t hGraph,
                                cudaGraphExecUpdateResultInfo* resultInfo) {
  if (resultInfo == nullptr) return Finish(cudaErrorInvalidValue);
  auto result = standin::UpdateResult::kError;
  const Error error = standin::Update(ToHandle(hGraphExec), ToHandle(hGraph), &result);
  *resultInfo = {static_cast<cudaGraphExecUpdateResult>(result), nullptr, nullptr};
  return Finish(error);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return Finish(standin::LaunchGraph(ToHandle(graphExec), ToHandle(stream)));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return Finish(standin::DestroyExecutable(ToHandle(graphExec)));
}
