// Where the shared GPU code needs Denglin QY's own answer.
#ifndef REPRISE_QY_GPU_QUIRKS_H_
#define REPRISE_QY_GPU_QUIRKS_H_

#include "gpu/borrowed_names.h"
#include "reprise/device_properties.h"

#define REPRISE_GPU_PROVEN 0

namespace reprise::gpu {

inline bool HasGraphs(const DeviceProperties& /*properties*/) { return true; }

// The capability that a card reports is a CUDA number, so the SDK decides.
inline void AddVendorFeatures(DeviceProperties& properties) {
  if (REPRISE_GPU_BLAS_BF16 != 0) properties.Add(Feature::kBf16);
}

}  // namespace reprise::gpu

#endif  // REPRISE_QY_GPU_QUIRKS_H_
