// Where the shared GPU code needs Acme's own answer.
#ifndef REPRISE_EXAMPLES_OWN_VENDOR_GPU_QUIRKS_H_
#define REPRISE_EXAMPLES_OWN_VENDOR_GPU_QUIRKS_H_

#include "reprise/device_properties.h"

#define REPRISE_GPU_PROVEN 0

namespace reprise::gpu {

inline bool GotAnotherVendorsRuntime() { return false; }
inline bool HasGraphs(const DeviceProperties& /*properties*/) { return true; }
inline void AddVendorFeatures(DeviceProperties& /*properties*/) {}

}  // namespace reprise::gpu

#endif  // REPRISE_EXAMPLES_OWN_VENDOR_GPU_QUIRKS_H_
