// Where the shared GPU code needs Moore Threads' own answer.
#ifndef REPRISE_MUSA_GPU_QUIRKS_H_
#define REPRISE_MUSA_GPU_QUIRKS_H_

#include "reprise/device_properties.h"

#define REPRISE_GPU_PROVEN 0

namespace reprise::gpu {

// mp_22, the S4000. The S80 and S3000 before it have neither graphs nor bf16.
inline constexpr int kSecondGeneration = 22;

// No other runtime has MUSA's names.
inline bool GotAnotherVendorsRuntime() { return false; }

inline bool HasGraphs(const DeviceProperties& properties) {
  return properties.architecture >= kSecondGeneration;
}

inline void AddVendorFeatures(DeviceProperties& properties) {
  if (REPRISE_GPU_BLAS_BF16 != 0 && properties.architecture >= kSecondGeneration) {
    properties.Add(Feature::kBf16);
  }
}

}  // namespace reprise::gpu

#endif  // REPRISE_MUSA_GPU_QUIRKS_H_
