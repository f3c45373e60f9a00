// What a device is and what it can do. Plain data, because plug-ins fill it in.
#ifndef REPRISE_DEVICE_PROPERTIES_H_
#define REPRISE_DEVICE_PROPERTIES_H_

#include <cstddef>
#include <cstdint>

namespace reprise {

enum class Feature : uint32_t {
  kGraphs = 1U << 0,
  kGraphUpdate = 1U << 1,       // An executable can take new arguments in place.
  kStreamPriorities = 1U << 2,  // Elsewhere a priority is accepted and has no effect.
  kBf16 = 1U << 3,
  kHostAddressable = 1U << 4,     // The host may dereference device memory.
  kMappedPinnedMemory = 1U << 5,  // Kernels may dereference pinned host memory.
  kDependentLaunch = 1U << 6,     // A kernel may start before the one ahead of it ends.
  kUnprovenCapture = 1U << 7,     // Operators try replay against eager before the first capture.
};

struct DeviceProperties {
  bool Supports(Feature feature) const { return (features & static_cast<uint32_t>(feature)) != 0; }
  void Add(Feature feature) { features |= static_cast<uint32_t>(feature); }

  char name[256] = {};
  char pci_bus_id[32] = {};  // "0000:3b:00.0"; empty for a CPU.
  char cpu_list[256] = {};   // A CPU device's own processors, as "0-3,8"; empty for a GPU.
  size_t total_memory = 0;
  size_t shared_memory_per_block = 0;
  size_t last_level_cache = 0;
  int multiprocessors = 0;  // On a CPU, the threads that run a kernel.
  int lanes = 1;            // Threads in a warp.
  int max_threads_per_block = 1;
  int architecture = 0;  // The vendor's own numbering: 90 for compute capability 9.0.
  uint32_t features = 0;
};

}  // namespace reprise

#endif  // REPRISE_DEVICE_PROPERTIES_H_
