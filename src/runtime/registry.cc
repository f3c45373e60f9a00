#include "runtime/registry.h"

#include <pthread.h>

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "cpu/cpu_backend.h"
#include "runtime/log.h"
#include "runtime/plugin.h"
#include "runtime/rival_backends.h"

namespace reprise::internal {
namespace {

struct Registry {
  std::mutex mutex;
  bool forked = false;
  RivalBackends rivals;
  std::map<std::string, Backend> backends;
  std::map<std::pair<std::string, int>, std::unique_ptr<DeviceState>> devices;
};

// Never destroyed, so that users' static objects can outlive anything.
Registry& TheRegistry() {
  static Registry* const registry = [] {
    pthread_atfork([] { TheRegistry().mutex.lock(); }, [] { TheRegistry().mutex.unlock(); },
                   [] {
                     Registry& child = TheRegistry();
                     child.forked = !child.backends.empty();
                     for (auto& [name, device] : child.devices) device->MarkForked();
                     child.mutex.unlock();
                   });
    return new Registry;
  }();
  return *registry;
}

absl::StatusOr<Backend> LoadBackend(const std::string& name) {
  Backend loaded = {};
  if (name == "cpu") {
    loaded.driver = cpu::GetDriver();
  } else {
    REPRISE_ASSIGN_OR_RETURN(
        loaded.driver,
        LoadPlugin<backend::Driver>(name, "driver", "RepriseGetDriver", backend::kDriverVersion));
  }
  if (const backend::Result result = loaded.driver->CountDevices(&loaded.device_count);
      !result.ok()) {
    return ResultToStatus(name, result);
  }
  if (loaded.device_count == 0) return Error(Code::kNoDevice, name, " has no devices");
  return loaded;
}

}  // namespace

absl::StatusOr<Backend> OpenBackend(const std::string& name) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  if (registry.forked) return ForkedError();
  if (const auto found = registry.backends.find(name); found != registry.backends.end()) {
    return found->second;
  }
  REPRISE_RETURN_IF_ERROR(registry.rivals.Admit(name));
  REPRISE_ASSIGN_OR_RETURN(const Backend loaded, LoadBackend(name));
  return registry.backends[name] = loaded;
}

absl::StatusOr<DeviceState*> OpenDevice(const std::string& backend, int index) {
  REPRISE_ASSIGN_OR_RETURN(const Backend opened, OpenBackend(backend));
  if (index >= opened.device_count) {
    return Error(Code::kNoDevice, "the last ", backend, " device is ", backend, ":",
                 opened.device_count - 1);
  }
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  if (const auto found = registry.devices.find({backend, index}); found != registry.devices.end()) {
    return found->second.get();
  }
  DeviceProperties properties;
  if (const backend::Result result = opened.driver->GetProperties(index, &properties);
      !result.ok()) {
    return ResultToStatus(backend, result);
  }
  auto& device = registry.devices[{backend, index}];
  device = std::make_unique<DeviceState>(*opened.driver, backend, index, opened.device_count,
                                         properties);
  Log(LogLevel::kInfo, "opened ", device->name(), ": ", properties.name);
  return device.get();
}

}  // namespace reprise::internal
