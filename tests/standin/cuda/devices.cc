#include <cstdio>
#include <optional>

#include "core/profile.h"
#include "cuda/face.h"

namespace standin = reprise::standin;

standin::Profile standin::VendorProfile() {
  Profile profile = {"Reprise stand-in for " STANDIN_TITLE, STANDIN_BACKEND, STANDIN_ARCHITECTURE,
                     STANDIN_LANES};
  profile.shared_bytes = STANDIN_SHARED_KIB << 10;
  profile.widest_replay = STANDIN_WIDEST_REPLAY;
  return profile;
}

const int warpSize = standin::GetProfile().lanes;

namespace {

using standin::Error;
using standin::Finish;

// A domain that no real machine uses, so that a look-up in its topology finds nothing.
constexpr int kPciDomain = 0xfff0;

// Answers a question about `device`.
template <class T>
cudaError_t Answer(int device, T* out, const T& value) {
  if (out == nullptr) return Finish(cudaErrorInvalidValue);
  const Error error = standin::CheckDevice(device);
  if (error == Error::kNone) *out = value;
  return Finish(error);
}

void StoreIndex(standin::Index3 index, int* out) {
  out[0] = static_cast<int>(index.x);
  out[1] = static_cast<int>(index.y);
  out[2] = static_cast<int>(index.z);
}

cudaDeviceProp PropertiesOf(int device) {
  const standin::Profile& profile = standin::GetProfile();
  cudaDeviceProp prop = {};
  std::snprintf(prop.name, sizeof(prop.name), "%s", profile.name);
  prop.totalGlobalMem = profile.memory_bytes;
  prop.sharedMemPerBlock = prop.sharedMemPerBlockOptin = prop.sharedMemPerMultiprocessor =
      profile.shared_bytes;
  prop.warpSize = profile.lanes;
  prop.memPitch = profile.max_pitch;
  prop.maxThreadsPerBlock = profile.max_threads;
  prop.maxThreadsPerMultiProcessor = 2 * profile.max_threads;
  StoreIndex(profile.max_block, prop.maxThreadsDim);
  StoreIndex(profile.max_grid, prop.maxGridSize);
  prop.major = profile.architecture / 10;
  prop.minor = profile.architecture % 10;
  prop.multiProcessorCount = profile.multiprocessors;
  prop.canMapHostMemory = profile.maps_host_memory ? 1 : 0;
  prop.unifiedAddressing = prop.streamPrioritiesSupported = 1;
  prop.pciDomainID = kPciDomain;
  prop.pciBusID = device;
  prop.l2CacheSize = profile.l2_bytes;
  return prop;
}

std::optional<size_t> AttributeOf(const cudaDeviceProp& prop, cudaDeviceAttr attr) {
  switch (attr) {
    case cudaDevAttrMaxThreadsPerBlock:
      return prop.maxThreadsPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return prop.sharedMemPerBlock;
    case cudaDevAttrWarpSize:
      return prop.warpSize;
    case cudaDevAttrMaxPitch:
      return prop.memPitch;
    case cudaDevAttrMultiProcessorCount:
      return prop.multiProcessorCount;
    case cudaDevAttrIntegrated:
      return prop.integrated;
    case cudaDevAttrCanMapHostMemory:
      return prop.canMapHostMemory;
    case cudaDevAttrL2CacheSize:
      return prop.l2CacheSize;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return prop.maxThreadsPerMultiProcessor;
    case cudaDevAttrUnifiedAddressing:
      return prop.unifiedAddressing;
    case cudaDevAttrComputeCapabilityMajor:
      return prop.major;
    case cudaDevAttrComputeCapabilityMinor:
      return prop.minor;
    case cudaDevAttrStreamPrioritiesSupported:
      return prop.streamPrioritiesSupported;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return prop.sharedMemPerMultiprocessor;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return prop.sharedMemPerBlockOptin;
  }
  return std::nullopt;
}

}  // namespace

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  return cudaRuntimeGetVersion(driverVersion);
}

cudaError_t cudaRuntimeGetVersion(int* runtimeVersion) {
  if (runtimeVersion == nullptr) return Finish(cudaErrorInvalidValue);
  *runtimeVersion = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return Answer(0, count, standin::GetProfile().devices);
}
cudaError_t cudaGetDevice(int* device) { return Finish(standin::GetDevice(device)); }
cudaError_t cudaSetDevice(int device) { return Finish(standin::SetDevice(device)); }
cudaError_t cudaDeviceSynchronize() { return Finish(standin::SynchronizeDevice()); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  return Answer(device, prop, PropertiesOf(device));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  const std::optional<size_t> found = AttributeOf(PropertiesOf(device), attr);
  return found ? Answer(device, value, static_cast<int>(*found)) : Finish(cudaErrorInvalidValue);
}

cudaError_t cudaDeviceGetPCIBusId(char* pciBusId, int len, int device) {
  if (const Error error = standin::CheckDevice(device); error != Error::kNone) return Finish(error);
  if (pciBusId == nullptr || len <= 0) return Finish(cudaErrorInvalidValue);
  const int length = std::snprintf(pciBusId, len, "%04X:%02X:00.0", kPciDomain, device);
  return Finish(length < len ? cudaSuccess : cudaErrorInvalidValue);
}

cudaError_t cudaDeviceCanAccessPeer(int* canAccessPeer, int device, int peerDevice) {
  if (const Error error = standin::CheckDevice(device); error != Error::kNone) return Finish(error);
  return Answer(peerDevice, canAccessPeer, device != peerDevice ? 1 : 0);
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags) {
  return Finish(flags != 0 ? Error::kInvalidValue : standin::EnablePeerAccess(peerDevice));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  if (leastPriority != nullptr) *leastPriority = 0;
  if (greatestPriority != nullptr) *greatestPriority = -5;
  return Finish(standin::CheckDevice(0));
}
