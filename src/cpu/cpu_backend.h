// The CPU back end is built into the libraries, behind the same interfaces as a plug-in.
#ifndef REPRISE_CPU_CPU_BACKEND_H_
#define REPRISE_CPU_CPU_BACKEND_H_

#include "reprise/backend/driver.h"
#include "reprise/backend/kernels.h"
#include "reprise/status.h"

namespace reprise::cpu {

// In reprise::runtime.
backend::Driver* GetDriver();
// In reprise::ops, where the rest of the kernels' names are hidden.
[[gnu::visibility("default")]] absl::StatusOr<const backend::Kernels*> GetKernels();

}  // namespace reprise::cpu

#endif  // REPRISE_CPU_CPU_BACKEND_H_
