// How fast a device can read its own memory, which bounds a decode step.
#ifndef REPRISE_TOOLS_REPRISE_READ_LIMIT_H_
#define REPRISE_TOOLS_REPRISE_READ_LIMIT_H_

#include "reprise/device.h"

namespace reprise::tool {

// Bytes a second, in the fastest of several passes over a buffer far larger than the cache. The
// buffer is back with the driver on return.
absl::StatusOr<double> MeasureReadLimit(Device device);

}  // namespace reprise::tool

#endif  // REPRISE_TOOLS_REPRISE_READ_LIMIT_H_
