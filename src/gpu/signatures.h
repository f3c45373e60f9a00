// Runtime calls whose form differs between SDKs. CMake compiles and links each numbered form in
// turn, and defines the macro as the first that works, or as 0.
#ifndef REPRISE_GPU_SIGNATURES_H_
#define REPRISE_GPU_SIGNATURES_H_

#include <memory>

#include "reprise/gpu_call.h"

namespace reprise::gpu {

using NativeGraph = REPRISE_GPU(Graph_t);
using NativeExecutable = REPRISE_GPU(GraphExec_t);
using NativeCaptureStatus = REPRISE_GPU(StreamCaptureStatus);
using NativeCaptureId = unsigned long long;  // NOLINT(google-runtime-int): the vendor's type.

inline backend::Result Absent(const char* call) {
  return {Code::kUnsupported, 0, call, "this SDK lacks it"};
}

// For calls that an SDK may declare and not implement, and whose outputs have a harmless default.
inline backend::Result Optional(const backend::Result& result) {
  return result.vendor_code == REPRISE_GPU(ErrorNotSupported) ? backend::Result{} : result;
}

inline backend::Result InstantiateGraph([[maybe_unused]] NativeExecutable* executable,
                                        [[maybe_unused]] NativeGraph graph) {
#if REPRISE_GPU_INSTANTIATE == 1
  return REPRISE_GPU_CALL(GraphInstantiate, executable, graph, 0);
#elif REPRISE_GPU_INSTANTIATE == 2
  REPRISE_GPU(GraphNode_t) culprit = nullptr;
  char log[256] = {};
  return REPRISE_GPU_CALL(GraphInstantiate, executable, graph, &culprit, log, sizeof(log));
#else
  return Absent(REPRISE_GPU_PREFIX "GraphInstantiate");
#endif
}

inline backend::Result UpdateExecutable([[maybe_unused]] NativeExecutable executable,
                                        [[maybe_unused]] NativeGraph graph) {
#if REPRISE_GPU_UPDATE == 1
  REPRISE_GPU(GraphExecUpdateResultInfo) report = {};
  return REPRISE_GPU_CALL(GraphExecUpdate, executable, graph, &report);
#elif REPRISE_GPU_UPDATE == 2
  REPRISE_GPU(GraphNode_t) culprit = nullptr;
  REPRISE_GPU(GraphExecUpdateResult) report = {};
  return REPRISE_GPU_CALL(GraphExecUpdate, executable, graph, &culprit, &report);
#else
  return Absent(REPRISE_GPU_PREFIX "GraphExecUpdate");
#endif
}

inline backend::Result GetCaptureInfo([[maybe_unused]] NativeStream stream,
                                      [[maybe_unused]] NativeCaptureStatus* status,
                                      [[maybe_unused]] NativeCaptureId* id) {
#if REPRISE_GPU_CAPTURE_INFO == 1
  return REPRISE_GPU_CALL(StreamGetCaptureInfo, stream, status, id);
#elif REPRISE_GPU_CAPTURE_INFO == 2
  return REPRISE_GPU_CALL(StreamGetCaptureInfo, stream, status, id, nullptr, nullptr, nullptr);
#elif REPRISE_GPU_CAPTURE_INFO == 3
  return REPRISE_GPU_CALL(StreamGetCaptureInfo_v2, stream, status, id, nullptr, nullptr, nullptr);
#else
  return Absent(REPRISE_GPU_PREFIX "StreamGetCaptureInfo");
#endif
}

// A device without graphs may refuse the question, and then the answer is no.
inline backend::Result IsCapturing(NativeStream stream, bool* capturing) {
  auto status = REPRISE_GPU(StreamCaptureStatusNone);
  const backend::Result result = REPRISE_GPU_CALL(StreamIsCapturing, stream, &status);
  *capturing = status != REPRISE_GPU(StreamCaptureStatusNone);
  return Optional(result);
}

inline backend::Result QueueHostFunction([[maybe_unused]] NativeStream stream,
                                         [[maybe_unused]] void (*function)(void*),
                                         [[maybe_unused]] void* data) {
#if REPRISE_GPU_HOST_FUNCTION == 1
  return REPRISE_GPU_CALL(LaunchHostFunc, stream, function, data);
#elif REPRISE_GPU_HOST_FUNCTION == 2
  // The older call, which a capture refuses.
  struct Call {
    void (*function)(void*);
    void* data;
  };
  const auto run = [](NativeStream, REPRISE_GPU(Error_t) status, void* queued) {
    const std::unique_ptr<Call> call(static_cast<Call*>(queued));
    if (status == REPRISE_GPU(Success)) call->function(call->data);
  };
  auto* const call = new Call{function, data};
  const backend::Result result = REPRISE_GPU_CALL(StreamAddCallback, stream, run, call, 0);
  if (!result.ok()) delete call;
  return result;
#else
  return Absent(REPRISE_GPU_PREFIX "LaunchHostFunc");
#endif
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_SIGNATURES_H_
