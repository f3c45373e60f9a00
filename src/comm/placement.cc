// Each rank's device and cores.
#include "comm/placement.h"

#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "comm/group_state.h"

namespace reprise::comm {
namespace {

using CoreSet = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

// Open MPI binds each of up to two ranks to a single core unless told otherwise, which suits
// programs without threads. A binding that the user asked for is kept.
bool BoundByDefault() {
  const auto set = [](const char* name) { return std::getenv(name) != nullptr; };
  return set("OMPI_MCA_orte_bound_at_launch") && !set("OMPI_MCA_hwloc_base_binding_policy") &&
         !set("OMPI_MCA_rmaps_base_mapping_policy") && !set("OMPI_MCA_hwloc_base_cpu_set") &&
         !set("OMPI_MCA_hwloc_base_cpu_list") && !set("OMPI_MCA_orte_rankfile");
}

absl::Status BindProcess(hwloc_topology_t topology, hwloc_const_cpuset_t cores) {
  if (hwloc_set_cpubind(topology, cores, HWLOC_CPUBIND_PROCESS) == 0) return absl::OkStatus();
  return Error(Code::kUnavailable, "cannot bind the rank to its cores: ", std::strerror(errno));
}

// The `place`th device that `names` stands for.
absl::StatusOr<Device> OpenNamedDevice(absl::string_view names, int place) {
  const std::vector<absl::string_view> list = absl::StrSplit(names, ',');
  const absl::string_view name = absl::StripAsciiWhitespace(list[place % list.size()]);
  REPRISE_ASSIGN_OR_RETURN(const Device first, Device::Open(name));
  if (list.size() > 1 || absl::StrContains(name, ":")) return first;
  std::vector<Device> devices = {first};
  while (static_cast<int>(devices.size()) <= place) {
    const auto next = Device::Open(absl::StrCat(first.backend(), ":", devices.size()));
    if (CodeOf(next.status()) == Code::kNoDevice) break;
    REPRISE_RETURN_IF_ERROR(next.status());
    devices.push_back(*next);
  }
  return devices[place % devices.size()];
}

absl::StatusOr<Device> OpenForThread(absl::string_view names, int place) {
  REPRISE_ASSIGN_OR_RETURN(const Device device, OpenNamedDevice(names, place));
  REPRISE_RETURN_IF_ERROR(device.PinCurrentThread());
  return device;
}

absl::StatusOr<Device> OpenForProcess(const Group& group, absl::string_view names, int place) {
  hwloc_topology_t topology = nullptr;
  const bool made = hwloc_topology_init(&topology) == 0;
  const absl::Cleanup destroy = [&] {
    if (made) hwloc_topology_destroy(topology);
  };
  const CoreSet cores(hwloc_bitmap_alloc(), &hwloc_bitmap_free);
  bool known = made && hwloc_topology_load(topology) == 0;
  if (known && BoundByDefault()) {
    hwloc_bitmap_copy(cores.get(), hwloc_topology_get_allowed_cpuset(topology));
  } else if (known) {
    known = hwloc_get_cpubind(topology, cores.get(), HWLOC_CPUBIND_PROCESS) == 0;
  }
  char list[1024] = {};
  hwloc_bitmap_list_snprintf(list, sizeof(list), cores.get());
  REPRISE_ASSIGN_OR_RETURN(const Neighbours rivals, FindNeighbours(group, list));
  if (!known || hwloc_topology_restrict(topology, cores.get(), 0) != 0) {
    return Error(Code::kUnavailable, "hwloc cannot read the host's topology");
  }

  // The CPU device takes the cores that the process has when it first opens, as "auto" may do.
  hwloc_obj_t root = hwloc_get_root_obj(topology);
  std::vector<hwloc_cpuset_t> shares(rivals.count);
  hwloc_distrib(topology, &root, 1, shares.data(), rivals.count,
                hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE), 0);
  const absl::Status bound = BindProcess(topology, shares[rivals.index]);
  std::for_each(shares.begin(), shares.end(), hwloc_bitmap_free);
  REPRISE_RETURN_IF_ERROR(bound);
  REPRISE_ASSIGN_OR_RETURN(const Device device, OpenNamedDevice(names, place));
  if (device.Supports(Feature::kHostAddressable)) return device;
  REPRISE_RETURN_IF_ERROR(BindProcess(topology, cores.get()));
  REPRISE_RETURN_IF_ERROR(device.PinCurrentThread());
  return device;
}

}  // namespace

absl::StatusOr<Neighbours> FindNeighbours(const Group& group, absl::string_view resource) {
  char host[256] = {};
  gethostname(host, sizeof(host) - 1);
  const std::string own = absl::StrCat(host, " ", resource);
  REPRISE_ASSIGN_OR_RETURN(const std::vector<std::string> all, group.Exchange(own));
  return Neighbours{static_cast<int>(std::count(all.begin(), all.begin() + group.rank(), own)),
                    static_cast<int>(std::count(all.begin(), all.end(), own)),
                    std::set(all.begin(), all.end()).size() < all.size()};
}

absl::StatusOr<Device> Group::OpenDevice(absl::string_view names) const {
  REPRISE_ASSIGN_OR_RETURN(const Neighbours on_host, FindNeighbours(*this, ""));
  absl::StatusOr<Device> device = state_->of_processes()
                                      ? OpenForProcess(*this, names, on_host.index)
                                      : OpenForThread(names, on_host.index);
  REPRISE_RETURN_IF_ERROR(Agree(device.status()));
  return device;
}

}  // namespace reprise::comm
