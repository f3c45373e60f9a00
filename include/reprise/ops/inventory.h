// Which kind of kernel serves each operator on a device.
#ifndef REPRISE_OPS_INVENTORY_H_
#define REPRISE_OPS_INVENTORY_H_

#include <vector>

#include "reprise/device.h"
#include "reprise/status.h"

namespace reprise::ops {

enum class KernelKind { kAbsent, kPortable, kTuned };

// "absent", "portable" or "tuned".
const char* KernelKindName(KernelKind kind);

struct OperatorKernel {
  const char* name;  // "Embed", or "Linear (decode)" where the number of rows decides.
  KernelKind kind;
};

// The answer for a bf16 model of Llama 3 8B's sizes, decoding one row or prefilling 128. A tuned
// kernel may decline other shapes. An operator that is composed of several kernels has the kind of
// its main one. The call loads the device's kernels, obeys REPRISE_KERNELS and launches nothing.
// Threads: any.
absl::StatusOr<std::vector<OperatorKernel>> ListOperatorKernels(Device device);

}  // namespace reprise::ops

#endif  // REPRISE_OPS_INVENTORY_H_
