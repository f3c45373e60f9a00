// The stand-in's CUDA runtime types.
#ifndef REPRISE_TESTS_STANDIN_CUDA_INCLUDE_DRIVER_TYPES_H_
#define REPRISE_TESTS_STANDIN_CUDA_INCLUDE_DRIVER_TYPES_H_

#include <cstddef>

#include "standin_level.h"

#define STANDIN_CUDA_ERRORS(X)                                                      \
  X(cudaSuccess, 0, "no error")                                                     \
  X(cudaErrorInvalidValue, 1, "an argument is not valid")                           \
  X(cudaErrorMemoryAllocation, 2, "out of memory")                                  \
  X(cudaErrorInitializationError, 3, "the runtime could not start")                 \
  X(cudaErrorCudartUnloading, 4, "the runtime is shutting down")                    \
  X(cudaErrorInvalidConfiguration, 9, "the grid or block size is not valid")        \
  X(cudaErrorInvalidPitchValue, 12, "a pitch is not valid")                         \
  X(cudaErrorInvalidMemcpyDirection, 21, "the copy direction is not valid")         \
  X(cudaErrorStubLibrary, 34, "the driver is a stub")                               \
  X(cudaErrorInsufficientDriver, 35, "the driver is too old")                       \
  X(cudaErrorDevicesUnavailable, 46, "every device is busy")                        \
  X(cudaErrorInvalidDeviceFunction, 98, "not a kernel")                             \
  X(cudaErrorNoDevice, 100, "there is no device")                                   \
  X(cudaErrorInvalidDevice, 101, "no device has that number")                       \
  X(cudaErrorNoKernelImageForDevice, 209, "no kernel was built for this device")    \
  X(cudaErrorECCUncorrectable, 214, "an uncorrectable memory error")                \
  X(cudaErrorPeerAccessUnsupported, 217, "the devices cannot be peers")             \
  X(cudaErrorUnsupportedPtxVersion, 222, "the PTX is newer than the driver")        \
  X(cudaErrorContained, 226, "a contained device error")                            \
  X(cudaErrorInvalidResourceHandle, 400, "a handle is not valid here")              \
  X(cudaErrorIllegalState, 401, "the object is in the wrong state")                 \
  X(cudaErrorNotReady, 600, "the work has not finished")                            \
  X(cudaErrorIllegalAddress, 700, "the device used an illegal address")             \
  X(cudaErrorLaunchOutOfResources, 701, "the launch needs too many resources")      \
  X(cudaErrorLaunchTimeout, 702, "a kernel timed out")                              \
  X(cudaErrorPeerAccessAlreadyEnabled, 704, "peer access is already on")            \
  X(cudaErrorPeerAccessNotEnabled, 705, "peer access is off")                       \
  X(cudaErrorAssert, 710, "a kernel's assertion failed")                            \
  X(cudaErrorHardwareStackError, 714, "a kernel's stack is corrupt")                \
  X(cudaErrorIllegalInstruction, 715, "a kernel ran an illegal instruction")        \
  X(cudaErrorMisalignedAddress, 716, "a kernel used a misaligned address")          \
  X(cudaErrorInvalidAddressSpace, 717, "a kernel used the wrong address space")     \
  X(cudaErrorInvalidPc, 718, "a kernel jumped to a bad address")                    \
  X(cudaErrorLaunchFailure, 719, "a kernel failed")                                 \
  X(cudaErrorTensorMemoryLeak, 721, "a kernel leaked tensor memory")                \
  X(cudaErrorNotPermitted, 800, "the call is not permitted here")                   \
  X(cudaErrorNotSupported, 801, "the call is not supported")                        \
  X(cudaErrorSystemNotReady, 802, "the system is not ready")                        \
  X(cudaErrorSystemDriverMismatch, 803, "the driver's parts do not match")          \
  X(cudaErrorCompatNotSupportedOnDevice, 804, "no forward compatibility here")      \
  X(cudaErrorMpsClientTerminated, 810, "the MPS server ended this client")          \
  X(cudaErrorStreamCaptureUnsupported, 900, "not allowed during a capture")         \
  X(cudaErrorStreamCaptureInvalidated, 901, "an earlier error broke the capture")   \
  X(cudaErrorStreamCaptureMerge, 902, "this would merge two captures")              \
  X(cudaErrorStreamCaptureUnmatched, 903, "the capture began on another stream")    \
  X(cudaErrorStreamCaptureUnjoined, 904, "a forked stream was not joined")          \
  X(cudaErrorStreamCaptureIsolation, 905, "a capture cannot wait for outside work") \
  X(cudaErrorStreamCaptureImplicit, 906, "the legacy stream would join a capture")  \
  X(cudaErrorCapturedEvent, 907, "the event was recorded in a capture")             \
  X(cudaErrorStreamCaptureWrongThread, 908, "the capture began on another thread")  \
  X(cudaErrorTimeout, 909, "the wait timed out")                                    \
  X(cudaErrorGraphExecUpdateFailure, 910, "the graphs differ too much to update")   \
  X(cudaErrorExternalDevice, 911, "an external device failed")                      \
  X(cudaErrorUnknown, 999, "an unknown error")

#define STANDIN_ENUMERATOR(name, number, text) name = (number),
enum cudaError { STANDIN_CUDA_ERRORS(STANDIN_ENUMERATOR) };
#undef STANDIN_ENUMERATOR
using cudaError_t = cudaError;

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphNode_t = struct CUgraphNode_st*;
using cudaGraphExec_t = struct CUgraphExec_st*;
#ifdef STANDIN_CAPTURE_INFO_OF_7
using cudaGraphEdgeData = struct cudaGraphEdgeData_st;
#endif
using cudaStreamCallback_t = void (*)(cudaStream_t stream, cudaError_t status, void* userData);
using cudaHostFn_t = void (*)(void* userData);

#define cudaHostAllocDefault 0x00
#define cudaHostAllocPortable 0x01
#define cudaHostAllocMapped 0x02
#define cudaHostAllocWriteCombined 0x04
#define cudaStreamDefault 0x00
#define cudaStreamNonBlocking 0x01
#define cudaStreamLegacy (reinterpret_cast<cudaStream_t>(0x1))
#define cudaStreamPerThread (reinterpret_cast<cudaStream_t>(0x2))
#define cudaEventDefault 0x00
#define cudaEventBlockingSync 0x01
#define cudaEventDisableTiming 0x02
#define cudaEventWaitDefault 0x00

enum cudaMemcpyKind {
  cudaMemcpyHostToHost = 0,
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost = 2,
  cudaMemcpyDeviceToDevice = 3,
  cudaMemcpyDefault = 4,
};

enum cudaMemoryType {
  cudaMemoryTypeUnregistered = 0,
  cudaMemoryTypeHost = 1,
  cudaMemoryTypeDevice = 2,
  cudaMemoryTypeManaged = 3,
};

struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
  void* devicePointer;
  void* hostPointer;
};

enum cudaStreamCaptureMode {
  cudaStreamCaptureModeGlobal = 0,
  cudaStreamCaptureModeThreadLocal = 1,
  cudaStreamCaptureModeRelaxed = 2,
};

enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone = 0,
  cudaStreamCaptureStatusActive = 1,
  cudaStreamCaptureStatusInvalidated = 2,
};

enum cudaGraphExecUpdateResult {
  cudaGraphExecUpdateSuccess = 0,
  cudaGraphExecUpdateError = 1,
  cudaGraphExecUpdateErrorTopologyChanged = 2,
  cudaGraphExecUpdateErrorNodeTypeChanged = 3,
  cudaGraphExecUpdateErrorFunctionChanged = 4,
  cudaGraphExecUpdateErrorParametersChanged = 5,
  cudaGraphExecUpdateErrorNotSupported = 6,
  cudaGraphExecUpdateErrorUnsupportedFunctionChange = 7,
  cudaGraphExecUpdateErrorAttributesChanged = 8,
};

#ifdef STANDIN_UPDATE_WITH_INFO
struct cudaGraphExecUpdateResultInfo {
  cudaGraphExecUpdateResult result;
  cudaGraphNode_t errorNode;
  cudaGraphNode_t errorFromNode;
};
#endif

enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock = 1,
  cudaDevAttrMaxSharedMemoryPerBlock = 8,
  cudaDevAttrWarpSize = 10,
  cudaDevAttrMaxPitch = 11,
  cudaDevAttrMultiProcessorCount = 16,
  cudaDevAttrIntegrated = 18,
  cudaDevAttrCanMapHostMemory = 19,
  cudaDevAttrL2CacheSize = 38,
  cudaDevAttrMaxThreadsPerMultiProcessor = 39,
  cudaDevAttrUnifiedAddressing = 41,
  cudaDevAttrComputeCapabilityMajor = 75,
  cudaDevAttrComputeCapabilityMinor = 76,
  cudaDevAttrStreamPrioritiesSupported = 78,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor = 81,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 97,
};

struct cudaDeviceProp {
  char name[256];
  size_t totalGlobalMem;
  size_t sharedMemPerBlock;
  int warpSize;
  size_t memPitch;
  int maxThreadsPerBlock;
  int maxThreadsDim[3];
  int maxGridSize[3];
  int major;
  int minor;
  int multiProcessorCount;
  int integrated;
  int canMapHostMemory;
  int pciBusID;
  int pciDeviceID;
  int pciDomainID;
  int unifiedAddressing;
  int l2CacheSize;
  int maxThreadsPerMultiProcessor;
  int streamPrioritiesSupported;
  size_t sharedMemPerMultiprocessor;
  size_t sharedMemPerBlockOptin;
};

#endif  // REPRISE_TESTS_STANDIN_CUDA_INCLUDE_DRIVER_TYPES_H_
