// For vendors that use CUDA's names, whose calls the loader may bind to another vendor's runtime.
#ifndef REPRISE_GPU_BORROWED_NAMES_H_
#define REPRISE_GPU_BORROWED_NAMES_H_

#include <dlfcn.h>

#include <cstring>
#include <initializer_list>

#include "reprise/gpu_call.h"

namespace reprise::gpu {

// Whether the program brought a runtime that takes the calls meant for the one that this plug-in
// links. A profiler may take them too, but does not go by a runtime's file name.
inline bool AnotherRuntimeTakesCalls() {
  void* const bound = reinterpret_cast<void*>(&cudaGetDeviceCount);
  Dl_info plugin = {};
  Dl_info provider = {};
  dladdr(reinterpret_cast<void*>(&AnotherRuntimeTakesCalls), &plugin);
  dladdr(bound, &provider);
  void* const self = dlopen(plugin.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  const bool linked = dlsym(self, "cudaGetDeviceCount") == bound;
  dlclose(self);
  return !linked && (std::strstr(provider.dli_fname, "libcudart") != nullptr ||
                     std::strstr(provider.dli_fname, "libcurt") != nullptr);
}

// True where NVIDIA's library answered to the file name that the plug-in asked for.
inline bool FirstDeviceIsNvidias() {
  // Room for any runtime's idea of the structure, which always begins with the name.
  cudaDeviceProp properties[8] = {};
  if (!REPRISE_GPU_CALL(GetDeviceProperties, properties, 0).ok()) return false;
  for (const char* brand : {"NVIDIA", "GeForce", "Quadro", "Tesla"}) {
    if (std::strstr(properties[0].name, brand) != nullptr) return true;
  }
  return false;
}

inline bool GotAnotherVendorsRuntime() {
  return AnotherRuntimeTakesCalls() || FirstDeviceIsNvidias();
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_BORROWED_NAMES_H_
