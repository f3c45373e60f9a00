#include "runtime/plugin.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <set>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "reprise/find_kernel.h"

namespace reprise::internal {
namespace {

std::vector<std::string> PluginFolders() {
  if (const char* path = std::getenv("REPRISE_PLUGIN_PATH"); path != nullptr) {
    return absl::StrSplit(path, ':', absl::SkipEmpty());
  }
  return {OwnPluginFolder()};
}

// The folder of the program or library that holds `address`.
std::filesystem::path FolderOf(const void* address) {
  Dl_info unused = {};
  link_map* object = nullptr;
  dladdr1(address, &unused, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  if (object != nullptr && object->l_name[0] != '\0') {
    return std::filesystem::path(object->l_name).parent_path();
  }
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
}

bool FileExists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

absl::StatusOr<void*> LoadLibrary(const std::string& path, absl::string_view title) {
  if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  const std::string reason = dlerror();
  // The loader's message begins with the file that is at fault.
  const bool damaged = absl::StartsWith(reason, path);
  return Error(damaged ? Code::kBadFile : Code::kNoDevice, title, " does not load (", reason, "); ",
               damaged ? "rebuild it against the installed SDK"
                       : "put the SDK's libraries on LD_LIBRARY_PATH");
}

}  // namespace

std::string OwnPluginFolder() {
  return (FolderOf(reinterpret_cast<void*>(&FileExists)) / "reprise").string();
}

absl::StatusOr<std::string> FindPlugin(absl::string_view backend, absl::string_view part) {
  const std::vector<std::string> folders = PluginFolders();
  for (const std::string& folder : folders) {
    std::string path = absl::StrCat(folder, "/libreprise_", backend, "_", part, ".so");
    if (FileExists(path)) return path;
  }
  return Error(Code::kNoDevice, "there is no ", backend, " ", part, " plug-in in ",
               absl::StrJoin(folders, ":"));
}

absl::StatusOr<void*> LoadPluginEntry(absl::string_view backend, absl::string_view part,
                                      const char* entry_point) {
  REPRISE_ASSIGN_OR_RETURN(const std::string path, FindPlugin(backend, part));
  REPRISE_ASSIGN_OR_RETURN(void* library,
                           LoadLibrary(path, absl::StrCat("the ", backend, " ", part, " plug-in")));
  if (void* entry = dlsym(library, entry_point); entry != nullptr) return entry;
  return Error(Code::kBadFile, path, " is not a Reprise plug-in: it has no ", entry_point);
}

absl::StatusOr<void*> FindKernelAddress(Device device, const char* target, const char* name) {
  const std::string path =
      (FolderOf(target) / absl::StrCat(target, ".", device.backend(), ".so")).string();
  if (device.backend() == "cpu" || !FileExists(path)) {
    return Error(Code::kUnsupported, name, " was not built for ", device.name(), ": ",
                 device.backend() == "cpu"
                     ? "it is a GPU kernel; choose a GPU"
                     : absl::StrCat("there is no ", path, "; build where that SDK is found"));
  }
  REPRISE_ASSIGN_OR_RETURN(void* library, LoadLibrary(path, path));
  if (void* function = dlsym(library, name); function != nullptr) return function;
  return Error(Code::kNotFound, path, " has no ", name, "; define it with REPRISE_KERNEL_EXPORT");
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
