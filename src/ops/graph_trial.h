// The trial that a device's graphs must pass, once in a process, before they are trusted.
#ifndef REPRISE_OPS_GRAPH_TRIAL_H_
#define REPRISE_OPS_GRAPH_TRIAL_H_

#include <cstdint>

#include "reprise/device.h"
#include "reprise/status.h"
#include "reprise/stream.h"

namespace reprise::ops {

// Some BLAS libraries replay a wider product wrongly, and chunks of this many outputs cure that.
inline constexpr int64_t kMatmulChunk = 32768;

// kUnsupported, with the reason, if replays on `device` differ from eager runs. The trial runs on a
// stream of its own, on devices with Feature::kUnprovenCapture or as REPRISE_GRAPH_TRIAL says.
absl::Status CheckGraphsAreTrusted(Device device);

// Whether products wider than kMatmulChunk go in chunks. Eager work asks too, and so may start the
// trial, since it must sum as a later replay does.
bool MustChunkWideProducts(StreamView stream);

}  // namespace reprise::ops

#endif  // REPRISE_OPS_GRAPH_TRIAL_H_
