// The status table of every CUDA-style runtime. It goes by name, because the numbers may differ,
// and passes over names that an SDK lacks. Include reprise/gpu_call.h instead of this.
#ifndef REPRISE_DIALECT_STATUS_TABLE_H_
#define REPRISE_DIALECT_STATUS_TABLE_H_

#include <type_traits>

#include "reprise/code.h"

// Whether `value` is the enumerator `name`. False, and not an error, if its type has no such name.
#define REPRISE_IS_ENUMERATOR(value, name) \
  ::reprise::gpu::IsEnumerator(            \
      value, [](auto any) -> decltype(decltype(any)::name) { return decltype(any)::name; })

namespace reprise::gpu {

template <class Enum, class LookUp>
bool IsEnumerator([[maybe_unused]] Enum value, [[maybe_unused]] LookUp look_up) {
  bool same = false;
  if constexpr (std::is_invocable_v<LookUp, Enum>) same = value == look_up(value);
  return same;
}

inline Code CodeOfVendorStatus(REPRISE_GPU(Error_t) status) {
  if (status == REPRISE_GPU(Success)) return Code::kOk;
  if (status == REPRISE_GPU(ErrorNotReady)) return Code::kEventNotReady;
#define REPRISE_GPU_ROW(name, code) \
  if (REPRISE_IS_ENUMERATOR(status, REPRISE_GPU(Error##name))) return Code::code
  REPRISE_GPU_ROW(MemoryAllocation, kOutOfMemory);
  REPRISE_GPU_ROW(InvalidValue, kInvalidArgument);
  REPRISE_GPU_ROW(InvalidConfiguration, kInvalidArgument);
  REPRISE_GPU_ROW(InvalidPitchValue, kInvalidArgument);
  REPRISE_GPU_ROW(InvalidResourceHandle, kInvalidArgument);
  REPRISE_GPU_ROW(LaunchOutOfResources, kInvalidArgument);
  // A machine with no driver at all is reported as having an insufficient one.
  REPRISE_GPU_ROW(InsufficientDriver, kNoDevice);
  REPRISE_GPU_ROW(StubLibrary, kNoDevice);
  REPRISE_GPU_ROW(NoDevice, kNoDevice);
  REPRISE_GPU_ROW(InvalidDevice, kNoDevice);
  REPRISE_GPU_ROW(NotSupported, kUnsupported);
  REPRISE_GPU_ROW(NotPermitted, kUnsupported);
  REPRISE_GPU_ROW(PeerAccessUnsupported, kUnsupported);
  REPRISE_GPU_ROW(InvalidDeviceFunction, kUnsupported);
  REPRISE_GPU_ROW(NoKernelImageForDevice, kUnsupported);
  REPRISE_GPU_ROW(UnsupportedPtxVersion, kUnsupported);
  REPRISE_GPU_ROW(StreamCaptureUnsupported, kNotAllowedInCapture);
  REPRISE_GPU_ROW(StreamCaptureMerge, kNotAllowedInCapture);
  REPRISE_GPU_ROW(StreamCaptureUnmatched, kNotAllowedInCapture);
  REPRISE_GPU_ROW(StreamCaptureIsolation, kNotAllowedInCapture);
  REPRISE_GPU_ROW(StreamCaptureImplicit, kNotAllowedInCapture);
  REPRISE_GPU_ROW(StreamCaptureWrongThread, kNotAllowedInCapture);
  REPRISE_GPU_ROW(CapturedEvent, kNotAllowedInCapture);
  REPRISE_GPU_ROW(StreamCaptureInvalidated, kCaptureInvalidated);
  REPRISE_GPU_ROW(StreamCaptureUnjoined, kCaptureUnjoined);
  REPRISE_GPU_ROW(GraphExecUpdateFailure, kGraphUpdateFailed);
  REPRISE_GPU_ROW(ECCUncorrectable, kDeviceLost);
  REPRISE_GPU_ROW(IllegalAddress, kDeviceLost);
  REPRISE_GPU_ROW(LaunchTimeout, kDeviceLost);
  REPRISE_GPU_ROW(Assert, kDeviceLost);
  REPRISE_GPU_ROW(HardwareStackError, kDeviceLost);
  REPRISE_GPU_ROW(IllegalInstruction, kDeviceLost);
  REPRISE_GPU_ROW(MisalignedAddress, kDeviceLost);
  REPRISE_GPU_ROW(InvalidAddressSpace, kDeviceLost);
  REPRISE_GPU_ROW(InvalidPc, kDeviceLost);
  REPRISE_GPU_ROW(LaunchFailure, kDeviceLost);
  REPRISE_GPU_ROW(ExternalDevice, kDeviceLost);
  REPRISE_GPU_ROW(Contained, kDeviceLost);
  REPRISE_GPU_ROW(TensorMemoryLeak, kDeviceLost);
  REPRISE_GPU_ROW(MpsClientTerminated, kDeviceLost);
#undef REPRISE_GPU_ROW
  return Code::kInternal;
}

}  // namespace reprise::gpu

#endif  // REPRISE_DIALECT_STATUS_TABLE_H_
