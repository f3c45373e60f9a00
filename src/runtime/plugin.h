// Finding and loading plug-ins.
#ifndef REPRISE_RUNTIME_PLUGIN_H_
#define REPRISE_RUNTIME_PLUGIN_H_

#include <string>
#include <vector>

#include "reprise/status.h"

namespace reprise::internal {

// reprise/ beside the runtime library.
std::string OwnPluginFolder();

// The path of libreprise_<backend>_<part>.so, or kNoDevice. Plug-ins are in the folders of
// REPRISE_PLUGIN_PATH if that is set, and otherwise in OwnPluginFolder.
absl::StatusOr<std::string> FindPlugin(absl::string_view backend, absl::string_view part);

// Loads that plug-in for the life of the process and returns its entry point. kNoDevice if the
// plug-in, or a library that it needs, is absent.
absl::StatusOr<void*> LoadPluginEntry(absl::string_view backend, absl::string_view part,
                                      const char* entry_point);

// The back ends that have a driver plug-in, in alphabetical order.
std::vector<std::string> ListPluginBackends();

// What a plug-in's entry point returns for `version`.
template <class Interface>
absl::StatusOr<Interface*> LoadPlugin(absl::string_view backend, absl::string_view part,
                                      const char* entry_point, int version) {
  REPRISE_ASSIGN_OR_RETURN(void* entry, LoadPluginEntry(backend, part, entry_point));
  Interface* loaded = reinterpret_cast<Interface* (*)(int)>(entry)(version);
  if (loaded != nullptr) return loaded;
  return Error(Code::kUnsupported, "the ", backend, " ", part,
               " plug-in was built for another version of Reprise; rebuild it");
}

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_PLUGIN_H_
