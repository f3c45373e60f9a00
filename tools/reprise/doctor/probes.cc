#include "doctor/probes.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "doctor/child.h"
#include "doctor/sdk.h"
#include "reprise/device.h"
#include "reprise/ops/inventory.h"
#include "runtime/registry.h"

namespace reprise::tool::doctor {
namespace {

bool IsVendorLibrary(const std::filesystem::path& path) {
  for (const SdkLayout& layout : SdkLayouts()) {
    for (const std::string& name : {layout.runtime, layout.blas, FactsOf(layout.backend).driver}) {
      if (!name.empty() && absl::StartsWith(path.filename().string(), name)) return true;
    }
  }
  return false;
}

Json LoadedVendorFiles() {
  Json files = Json::array();
  const auto note = [](dl_phdr_info* object, size_t /*size*/, void* list) {
    if (IsVendorLibrary(object->dlpi_name)) static_cast<Json*>(list)->push_back(object->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &files);
  return files;
}

// Null if the library does not say.
Json AskVersion(void* library, const std::string& backend, const char* call) {
  const std::string prefix = FactsOf(backend).version_prefix;
  auto* const function = reinterpret_cast<int (*)(int*)>(dlsym(library, (prefix + call).c_str()));
  if (function == nullptr) return nullptr;
  BeginStep("calling " + prefix + call);
  int version = 0;
  if (function(&version) != 0 || version <= 0) return nullptr;
  // CUDA 10.2 is 10020, and MUSA 4.3 is 40300.
  return prefix == "musa" ? absl::StrCat(version / 10000, ".", version / 100 % 100)
                          : absl::StrCat(version / 1000, ".", version / 10 % 100);
}

Json FeaturesOf(Device device) {
  return {{"graphs", device.Supports(Feature::kGraphs)},
          {"graph_update", device.Supports(Feature::kGraphUpdate)},
          {"stream_priorities", device.Supports(Feature::kStreamPriorities)},
          {"bf16", device.Supports(Feature::kBf16)},
          {"host_addressable", device.Supports(Feature::kHostAddressable)},
          {"mapped_pinned_memory", device.Supports(Feature::kMappedPinnedMemory)},
          {"dependent_launch", device.Supports(Feature::kDependentLaunch)},
          {"unproven_capture", device.Supports(Feature::kUnprovenCapture)}};
}

Json PropertiesOf(Device device) {
  const DeviceProperties& properties = device.properties();
  return {{"name", device.name()},
          {"model", std::string(properties.name)},
          {"architecture", properties.architecture},
          {"pci_bus_id", std::string(properties.pci_bus_id)},
          {"total_memory", properties.total_memory},
          {"shared_memory_per_block", properties.shared_memory_per_block},
          {"last_level_cache", properties.last_level_cache},
          {"multiprocessors", properties.multiprocessors},
          {"lanes", properties.lanes},
          {"max_threads_per_block", properties.max_threads_per_block},
          {"features", FeaturesOf(device)}};
}

void ProbeDevice(Device device, const std::vector<Device>& siblings) {
  Json found = PropertiesOf(device);
  const auto ok = [&](const absl::Status& status) {
    if (!status.ok()) found["errors"].push_back(absl::StrCat(status.message()));
    return status.ok();
  };
  BeginStep("reading the memory and topology of " + device.name());
  if (const auto bytes = device.FreeMemory(); ok(bytes.status())) found["free_memory"] = *bytes;
  if (const auto affinity = device.GetAffinity(); ok(affinity.status())) {
    found["numa_nodes"] = affinity->numa_nodes;
    found["cpus"] = affinity->cpus;
  }
  found["peers"] = Json::array();
  for (const Device peer : siblings) {
    if (peer == device) continue;
    if (const auto can = device.CanAccessPeer(peer); ok(can.status()) && *can) {
      found["peers"].push_back(peer.name());
    }
  }
  SendResult(found);

  BeginStep("loading the kernels of " + device.name());
  if (const auto kernels = ops::ListOperatorKernels(device); ok(kernels.status())) {
    for (const auto& [name, kind] : *kernels) found["operators"][name] = ops::KernelKindName(kind);
  }
  SendResult(found);
}

}  // namespace

void ProbeLibrary(const std::string& backend, const std::string& path) {
  BeginStep("loading");
  // Plug-ins load as the runtime loads them. A vendor's library may leave symbols to its users.
  const bool is_plugin = absl::StrContains(path, "/libreprise_");
  void* const library = dlopen(path.c_str(), (is_plugin ? RTLD_NOW : RTLD_LAZY) | RTLD_LOCAL);
  if (library == nullptr) return SendResult({{"error", std::string(dlerror())}});
  SendResult({{"files", LoadedVendorFiles()}});
  SendResult({{"api_version", AskVersion(library, backend, "RuntimeGetVersion")}});
  SendResult({{"driver_api_version", AskVersion(library, backend, "DriverGetVersion")}});
  // A runtime may load its driver only now.
  SendResult({{"files", LoadedVendorFiles()}});
}

void ProbeBackend(const std::string& backend) {
  BeginStep("counting devices");
  // Device::Open would load every other vendor, to offer them in its error.
  const absl::StatusOr<internal::Backend> opened = internal::OpenBackend(backend);
  if (!opened.ok()) {
    return SendResult(
        {{"status", CodeOf(opened.status()) == Code::kNoDevice ? "no device" : "broken"},
         {"reason", absl::StrCat(opened.status().message())}});
  }
  std::vector<Device> devices;
  for (int index = 0; index < opened->device_count; ++index) {
    const std::string name = absl::StrCat(backend, ":", index);
    BeginStep("opening " + name);
    if (const auto state = internal::OpenDevice(backend, index); state.ok()) {
      devices.push_back((*state)->handle());
      SendResult(PropertiesOf(devices.back()));
    } else {
      SendResult({{"status", "broken"},
                  {"reason", absl::StrCat(name, " does not open: ", state.status().message())}});
    }
  }
  for (const Device device : devices) ProbeDevice(device, devices);
}

}  // namespace reprise::tool::doctor
