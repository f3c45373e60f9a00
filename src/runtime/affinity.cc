// Which of the host's cores and memory are nearest to a device.
#include <hwloc.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <vector>

#include "reprise/device.h"

namespace reprise {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap MakeBitmap() { return {hwloc_bitmap_alloc(), &hwloc_bitmap_free}; }

// With PCI devices. Null if it cannot be read.
hwloc_topology_t HostTopology() {
  static hwloc_topology* const topology = []() -> hwloc_topology_t {
    hwloc_topology_t loaded = nullptr;
    if (hwloc_topology_init(&loaded) != 0) return nullptr;
    hwloc_topology_set_type_filter(loaded, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_load(loaded) == 0) return loaded;
    hwloc_topology_destroy(loaded);
    return nullptr;
  }();
  return topology;
}

// The device's CPUs among those that the process may use; all of those if there are none.
absl::StatusOr<Bitmap> NearbyCpus(const DeviceProperties& properties) {
  hwloc_topology_t topology = HostTopology();
  if (topology == nullptr) {
    return Error(Code::kUnavailable, "hwloc cannot read the host's topology");
  }
  Bitmap nearby = MakeBitmap();
  if (properties.cpu_list[0] != '\0') {
    hwloc_bitmap_list_sscanf(nearby.get(), properties.cpu_list);
    return nearby;
  }
  if (hwloc_obj_t card = hwloc_get_pcidev_by_busidstring(topology, properties.pci_bus_id)) {
    hwloc_bitmap_copy(nearby.get(), hwloc_get_non_io_ancestor_obj(topology, card)->cpuset);
  }
  Bitmap allowed = MakeBitmap();
  hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_PROCESS);
  hwloc_bitmap_and(nearby.get(), nearby.get(), allowed.get());
  return hwloc_bitmap_iszero(nearby.get()) != 0 ? std::move(allowed) : std::move(nearby);
}

std::vector<int> Indices(const Bitmap& bitmap) {
  std::vector<int> indices;
  for (int i = hwloc_bitmap_first(bitmap.get()); i >= 0; i = hwloc_bitmap_next(bitmap.get(), i)) {
    indices.push_back(i);
  }
  return indices;
}

}  // namespace

absl::StatusOr<Affinity> Device::GetAffinity() const {
  REPRISE_ASSIGN_OR_RETURN(const Bitmap cpus, NearbyCpus(properties()));
  const Bitmap nodes = MakeBitmap();
  hwloc_cpuset_to_nodeset(HostTopology(), cpus.get(), nodes.get());
  return Affinity{Indices(nodes), Indices(cpus)};
}

absl::Status Device::PinCurrentThread() const {
  REPRISE_ASSIGN_OR_RETURN(const Bitmap cpus, NearbyCpus(properties()));
  if (hwloc_set_cpubind(HostTopology(), cpus.get(), HWLOC_CPUBIND_THREAD) == 0) {
    return absl::OkStatus();
  }
  return Error(Code::kUnavailable, "cannot pin the thread near ", name(), ": ",
               std::strerror(errno));
}

}  // namespace reprise
