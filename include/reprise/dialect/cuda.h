// NVIDIA's names and status codes. Include reprise/gpu_call.h instead of this.
#ifndef REPRISE_DIALECT_CUDA_H_
#define REPRISE_DIALECT_CUDA_H_

#include <cuda_runtime.h>

#include "reprise/code.h"

// REPRISE_GPU(Malloc) is the vendor's cudaMalloc.
#define REPRISE_GPU(name) cuda##name
#define REPRISE_GPU_PREFIX "cuda"

namespace reprise::gpu {

inline Code CodeOfVendorStatus(cudaError_t status) {
  switch (status) {
    case cudaSuccess:
      return Code::kOk;
    case cudaErrorNotReady:
      return Code::kEventNotReady;
    case cudaErrorMemoryAllocation:
      return Code::kOutOfMemory;
    case cudaErrorInvalidValue:
    case cudaErrorInvalidConfiguration:
    case cudaErrorInvalidPitchValue:
    case cudaErrorInvalidResourceHandle:
    case cudaErrorLaunchOutOfResources:
      return Code::kInvalidArgument;
    // The runtime reports a machine with no driver at all as an insufficient one.
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorNoDevice:
    case cudaErrorInvalidDevice:
      return Code::kNoDevice;
    case cudaErrorNotSupported:
    case cudaErrorNotPermitted:
    case cudaErrorPeerAccessUnsupported:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return Code::kUnsupported;
    case cudaErrorStreamCaptureUnsupported:
    case cudaErrorStreamCaptureMerge:
    case cudaErrorStreamCaptureUnmatched:
    case cudaErrorStreamCaptureIsolation:
    case cudaErrorStreamCaptureImplicit:
    case cudaErrorStreamCaptureWrongThread:
    case cudaErrorCapturedEvent:
      return Code::kNotAllowedInCapture;
    case cudaErrorStreamCaptureInvalidated:
      return Code::kCaptureInvalidated;
    case cudaErrorStreamCaptureUnjoined:
      return Code::kCaptureUnjoined;
    case cudaErrorGraphExecUpdateFailure:
      return Code::kGraphUpdateFailed;
    case cudaErrorECCUncorrectable:
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorExternalDevice:
      return Code::kDeviceLost;
    default:
      break;
  }
  // Fatal faults that older headers have no name for: Contained, TensorMemoryLeak and
  // MpsClientTerminated.
  const int number = static_cast<int>(status);
  return number == 226 || number == 721 || number == 810 ? Code::kDeviceLost : Code::kInternal;
}

}  // namespace reprise::gpu

#endif  // REPRISE_DIALECT_CUDA_H_
