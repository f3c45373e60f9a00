#include <functional>
#include <memory>
#include <utility>

#include "cuda/face.h"

namespace standin = reprise::standin;

namespace {
using standin::Finish;
using standin::FinishCreating;
using standin::Handle;
using standin::Patience;
using standin::ToHandle;
}  // namespace

cudaError_t cudaStreamCreate(cudaStream_t* pStream) {
  return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  if (flags > cudaStreamNonBlocking) return Finish(cudaErrorInvalidValue);
  return FinishCreating(pStream, [&](Handle* made) {
    return standin::CreateStream(flags == cudaStreamDefault, made);
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Finish(standin::DestroyStream(ToHandle(stream)));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return Finish(standin::AwaitStream(ToHandle(stream), Patience::kPoll));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Finish(standin::AwaitStream(ToHandle(stream), Patience::kBlock));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  if (flags != cudaEventWaitDefault) return Finish(cudaErrorInvalidValue);
  return Finish(standin::WaitEvent(ToHandle(stream), ToHandle(event)));
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback,
                                  void* userData, unsigned flags) {
  if (callback == nullptr || flags != 0) return Finish(cudaErrorInvalidValue);
  if (standin::IsCapturing(ToHandle(stream))) return Finish(cudaErrorStreamCaptureUnsupported);
  using Call = std::function<void()>;
  auto* const call = new Call([=] { callback(stream, cudaSuccess, userData); });
  const auto run = [](void* queued) { (*std::unique_ptr<Call>(static_cast<Call*>(queued)))(); };
  const cudaError_t error = Finish(standin::LaunchHostFunction(ToHandle(stream), run, call));
  if (error != cudaSuccess) delete call;
  return error;
}

#ifdef STANDIN_HOST_FUNC
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void* userData) {
  return Finish(standin::LaunchHostFunction(ToHandle(stream), fn, userData));
}
#endif

cudaError_t standin::LaunchCudaKernel(Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes,
                                      cudaStream_t stream) {
  return Finish(LaunchKernel(ToHandle(stream), std::move(kernel), {grid.x, grid.y, grid.z},
                             {block.x, block.y, block.z}, shared_bytes));
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  if (flags > (cudaEventBlockingSync | cudaEventDisableTiming)) {
    return Finish(cudaErrorInvalidValue);
  }
  const bool timing = (flags & cudaEventDisableTiming) == 0;
  return FinishCreating(event, [&](Handle* made) { return standin::CreateEvent(timing, made); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return Finish(standin::DestroyEvent(ToHandle(event)));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Finish(standin::RecordEvent(ToHandle(event), ToHandle(stream)));
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return Finish(standin::AwaitEvent(ToHandle(event), Patience::kPoll));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Finish(standin::AwaitEvent(ToHandle(event), Patience::kBlock));
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return Finish(standin::GetElapsedTime(ToHandle(start), ToHandle(end), ms));
}
