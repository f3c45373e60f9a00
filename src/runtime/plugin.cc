#include "runtime/plugin.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <set>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace reprise::internal {
namespace {

std::vector<std::string> PluginFolders() {
  if (const char* path = std::getenv("REPRISE_PLUGIN_PATH"); path != nullptr) {
    return absl::StrSplit(path, ':', absl::SkipEmpty());
  }
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(&PluginFolders), &self);
  return {(std::filesystem::path(self.dli_fname).parent_path() / "reprise").string()};
}

}  // namespace

absl::StatusOr<void*> LoadPluginEntry(absl::string_view backend, absl::string_view part,
                                      const char* entry_point) {
  const std::vector<std::string> folders = PluginFolders();
  for (const std::string& folder : folders) {
    const std::string path = absl::StrCat(folder, "/libreprise_", backend, "_", part, ".so");
    if (std::error_code ignored; !std::filesystem::exists(path, ignored)) continue;
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      const std::string reason = dlerror();
      // The loader's message begins with the file that is at fault.
      const bool damaged = absl::StartsWith(reason, path);
      return Error(damaged ? Code::kBadFile : Code::kNoDevice, "the ", backend, " ", part,
                   " plug-in does not load (", reason, "); ",
                   damaged ? "rebuild it against the installed SDK"
                           : "put the SDK's libraries on LD_LIBRARY_PATH");
    }
    if (void* entry = dlsym(library, entry_point); entry != nullptr) return entry;
    return Error(Code::kBadFile, path, " is not a Reprise plug-in: it has no ", entry_point);
  }
  return Error(Code::kNoDevice, "there is no ", backend, " ", part, " plug-in in ",
               absl::StrJoin(folders, ":"));
}

std::vector<std::string> ListPluginBackends() {
  std::set<std::string> backends;
  for (const std::string& folder : PluginFolders()) {
    std::error_code error;
    for (std::filesystem::directory_iterator file(folder, error), end; !error && file != end;
         file.increment(error)) {
      const std::string file_name = file->path().filename().string();
      absl::string_view name = file_name;
      if (absl::ConsumePrefix(&name, "libreprise_") && absl::ConsumeSuffix(&name, "_driver.so")) {
        backends.emplace(name);
      }
    }
  }
  return {backends.begin(), backends.end()};
}

}  // namespace reprise::internal
