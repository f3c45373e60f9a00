// The CPU back end is built into the libraries, behind the same interfaces as a plug-in.
#ifndef REPRISE_CPU_CPU_BACKEND_H_
#define REPRISE_CPU_CPU_BACKEND_H_

#include "reprise/backend/driver.h"
#include "reprise/backend/kernels.h"
#include "reprise/status.h"

namespace reprise::cpu {

backend::Driver* GetDriver();                          // In reprise::runtime.
absl::StatusOr<const backend::Kernels*> GetKernels();  // In reprise::ops.

}  // namespace reprise::cpu

#endif  // REPRISE_CPU_CPU_BACKEND_H_
