// Where the shared GPU code needs NVIDIA's own answer.
#ifndef REPRISE_CUDA_GPU_QUIRKS_H_
#define REPRISE_CUDA_GPU_QUIRKS_H_

#include "reprise/device_properties.h"
#include "reprise/gpu_call.h"

// 1 for an SDK that is known to replay correctly, and whose BLAS takes a workspace and may be set
// up during a capture. With 0, graphs are tried first and get BLAS handles of their own.
#ifdef REPRISE_CUDA_AT_10_2
#define REPRISE_GPU_PROVEN 0
#else
#define REPRISE_GPU_PROVEN 1
#endif

namespace reprise::gpu {

// CoreX and QY report CUDA 10.2 and 11.7, and this plug-in is never built against less than 11.8.
inline bool GotAnotherVendorsRuntime() {
  int version = 0;
  return REPRISE_GPU_CALL(RuntimeGetVersion, &version).ok() && version < 11080;
}

inline bool HasGraphs(const DeviceProperties& /*properties*/) { return true; }

inline void AddVendorFeatures(DeviceProperties& properties) {
  if (REPRISE_GPU_PROVEN == 0) return;
  if (properties.architecture >= 80) properties.Add(Feature::kBf16);
  if (properties.architecture >= 90) properties.Add(Feature::kDependentLaunch);
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_GPU_QUIRKS_H_
