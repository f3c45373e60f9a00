// Asks a driver plug-in for its devices, in a process whose libraries then do not matter.
//   reprise_count_devices PLUGIN
// Its last line is "present", "absent: <reason>" or "broken: <reason>".
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "reprise/backend/driver.h"

namespace {

void Report(const char* path) {
  void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    // The loader's message begins with the file that is at fault.
    const char* const reason = dlerror();
    const bool damaged = std::strncmp(reason, path, std::strlen(path)) == 0;
    std::printf("\n%s: its plug-in does not load (%s)", damaged ? "broken" : "absent", reason);
    return;
  }
  auto* const entry =
      reinterpret_cast<decltype(&RepriseGetDriver)>(dlsym(library, "RepriseGetDriver"));
  auto* const driver = entry == nullptr ? nullptr : entry(reprise::backend::kDriverVersion);
  if (driver == nullptr) {
    std::printf("\nbroken: %s is not a plug-in of this version of Reprise", path);
    return;
  }
  int count = 0;
  const reprise::backend::Result result = driver->CountDevices(&count);
  if (result.ok()) {
    std::printf("\n%s", count > 0 ? "present" : "absent: it has no devices");
  } else {
    std::printf("\n%s: %s failed: %s",
                result.code == reprise::Code::kNoDevice ? "absent" : "broken", result.call,
                result.detail);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: reprise_count_devices PLUGIN\n");
    return 2;
  }
  Report(argv[1]);
  // A vendor's library may print, or crash, as it unloads.
  std::fflush(stdout);
  std::_Exit(0);
}
