// The process's back ends and their devices, opened on first use.
#ifndef REPRISE_RUNTIME_REGISTRY_H_
#define REPRISE_RUNTIME_REGISTRY_H_

#include <string>

#include "reprise/backend/driver.h"
#include "reprise/status.h"
#include "runtime/device_state.h"

namespace reprise::internal {

struct Backend {
  backend::Driver* driver;
  int device_count;  // At least one.
};

absl::StatusOr<Backend> OpenBackend(const std::string& name);
absl::StatusOr<DeviceState*> OpenDevice(const std::string& backend, int index);

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_REGISTRY_H_
