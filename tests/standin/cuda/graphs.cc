#include "cuda/face.h"

namespace standin = reprise::standin;

namespace {
using standin::CaptureMode;
using standin::Error;
using standin::Finish;
using standin::FinishCreating;
using standin::Handle;
using standin::ToHandle;
using Flags = unsigned long long;      // NOLINT(google-runtime-int)
using CaptureId = unsigned long long;  // NOLINT(google-runtime-int)

cudaError_t ReportCapture(cudaStream_t stream, cudaStreamCaptureStatus* status, CaptureId* id,
                          bool wants_more) {
  if (status == nullptr) return Finish(cudaErrorInvalidValue);
  if (wants_more) return Finish(cudaErrorNotSupported);
  standin::CaptureInfo info;
  const Error error = standin::GetCaptureInfo(ToHandle(stream), &info);
  *status = static_cast<cudaStreamCaptureStatus>(info.status);
  // CUDA promises an id only while the capture is active.
  if (id != nullptr && info.status == standin::CaptureStatus::kActive) *id = info.id;
  return Finish(error);
}

cudaError_t MakeExecutable(cudaGraphExec_t* executable, cudaGraph_t graph, Flags flags) {
  if (flags != 0) return Finish(cudaErrorNotSupported);
  return FinishCreating(executable,
                        [&](Handle* made) { return standin::Instantiate(ToHandle(graph), made); });
}

[[maybe_unused]] cudaError_t UpdateExecutable(cudaGraphExec_t executable, cudaGraph_t graph,
                                              cudaGraphExecUpdateResult* out) {
  auto result = standin::UpdateResult::kError;
  const Error error = standin::Update(ToHandle(executable), ToHandle(graph), &result);
  *out = static_cast<cudaGraphExecUpdateResult>(result);
  return Finish(error);
}

}  // namespace

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return Finish(standin::BeginCapture(ToHandle(stream), static_cast<CaptureMode>(mode)));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  return FinishCreating(pGraph,
                        [&](Handle* made) { return standin::EndCapture(ToHandle(stream), made); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* pCaptureStatus) {
  return ReportCapture(stream, pCaptureStatus, nullptr, false);
}

#if defined(STANDIN_CAPTURE_INFO_OF_3)
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* captureStatus_out,
                                     CaptureId* id_out) {
  return ReportCapture(stream, captureStatus_out, id_out, false);
}
#elif defined(STANDIN_CAPTURE_INFO_OF_6)
cudaError_t STANDIN_CAPTURE_INFO_OF_6(cudaStream_t stream,
                                      cudaStreamCaptureStatus* captureStatus_out, CaptureId* id_out,
                                      cudaGraph_t* graph_out,
                                      const cudaGraphNode_t** dependencies_out,
                                      size_t* numDependencies_out) {
  return ReportCapture(
      stream, captureStatus_out, id_out,
      graph_out != nullptr || dependencies_out != nullptr || numDependencies_out != nullptr);
}
#elif defined(STANDIN_CAPTURE_INFO_OF_7)
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* captureStatus_out, CaptureId* id_out,
                                     cudaGraph_t* graph_out,
                                     const cudaGraphNode_t** dependencies_out,
                                     const cudaGraphEdgeData** edgeData_out,
                                     size_t* numDependencies_out) {
  return ReportCapture(stream, captureStatus_out, id_out,
                       graph_out != nullptr || dependencies_out != nullptr ||
                           edgeData_out != nullptr || numDependencies_out != nullptr);
}
#endif

#ifdef STANDIN_EXCHANGE_MODE
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  if (mode == nullptr || *mode > cudaStreamCaptureModeRelaxed) return Finish(cudaErrorInvalidValue);
  *mode = static_cast<cudaStreamCaptureMode>(
      standin::ExchangeCaptureMode(static_cast<CaptureMode>(*mode)));
  return cudaSuccess;
}
#endif

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* numNodes) {
  if (nodes != nullptr) return Finish(cudaErrorNotSupported);
  return Finish(standin::CountNodes(ToHandle(graph), numNodes));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return Finish(standin::DestroyGraph(ToHandle(graph)));
}

#ifdef STANDIN_INSTANTIATE_WITH_LOG
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 cudaGraphNode_t* /*pErrorNode*/, char* /*pLogBuffer*/,
                                 size_t /*bufferSize*/) {
  return MakeExecutable(pGraphExec, graph, 0);
}
#else
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph, Flags flags) {
  return MakeExecutable(pGraphExec, graph, flags);
}
#endif

#ifdef STANDIN_INSTANTIATE_WITH_FLAGS
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          Flags flags) {
  return MakeExecutable(pGraphExec, graph, flags);
}
#endif

#if defined(STANDIN_UPDATE_WITH_INFO)
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t hGraphExec, cudaGraph_t hGraph,
                                cudaGraphExecUpdateResultInfo* resultInfo) {
  if (resultInfo == nullptr) return Finish(cudaErrorInvalidValue);
  *resultInfo = {};
  return UpdateExecutable(hGraphExec, hGraph, &resultInfo->result);
}
#elif defined(STANDIN_UPDATE_WITH_NODE)
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t hGraphExec, cudaGraph_t hGraph,
                                cudaGraphNode_t* hErrorNode_out,
                                cudaGraphExecUpdateResult* updateResult_out) {
  if (hErrorNode_out == nullptr || updateResult_out == nullptr) {
    return Finish(cudaErrorInvalidValue);
  }
  *hErrorNode_out = nullptr;
  return UpdateExecutable(hGraphExec, hGraph, updateResult_out);
}
#endif

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return Finish(standin::LaunchGraph(ToHandle(graphExec), ToHandle(stream)));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return Finish(standin::DestroyExecutable(ToHandle(graphExec)));
}
