// How the process's cores are divided among the CPU devices.
#ifndef REPRISE_CPU_TOPOLOGY_H_
#define REPRISE_CPU_TOPOLOGY_H_

#include <functional>
#include <vector>

#include "reprise/backend/result.h"
#include "reprise/device_properties.h"

struct hwloc_bitmap_s;
struct hwloc_topology;

namespace reprise::cpu {

// One device's share of the machine. What it points to lives until the process ends.
struct Placement {
  // Starts a detached thread that may run on any of the device's processors. Threads are not tied
  // to single cores, where those of several processes would pile up.
  backend::Result StartThread(const char* name, std::function<void()> body) const;

  DeviceProperties properties;
  hwloc_topology* topology = nullptr;
  hwloc_bitmap_s* processors = nullptr;
};

// Divides the cores in the affinity mask as REPRISE_CPU_DEVICES and REPRISE_CPU_THREADS ask.
backend::Result PlaceDevices(std::vector<Placement>* placements);

}  // namespace reprise::cpu

#endif  // REPRISE_CPU_TOPOLOGY_H_
