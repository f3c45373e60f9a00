#include "doctor/sdk.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <system_error>

#include "absl/strings/match.h"
#include "doctor/child.h"
#include "doctor/environment.h"

namespace reprise::tool::doctor {
namespace {

namespace fs = std::filesystem;

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string TextOf(const fs::path& path) {
  std::string text(1 << 16, '\0');
  text.resize(IsFile(path) ? std::ifstream(path).read(text.data(), text.size()).gcount() : 0);
  return text;
}

// "4.4.0" from "Iluvatar CoreX SDK 4.4.0".
std::string VersionIn(const std::string& text) {
  const size_t start = text.find_first_of("0123456789");
  if (start == std::string::npos) return "";
  return text.substr(start, text.find_first_not_of("0123456789.", start) - start);
}

std::string ReadSdkVersion(const fs::path& root) {
  Json parts = Json::parse(TextOf(root / "version.json"), nullptr, /*allow_exceptions=*/false);
  for (const char* toolkit : {"cuda", "musa_toolkits"}) {
    if (parts.is_object() && parts[toolkit].is_object() && parts[toolkit]["version"].is_string()) {
      return parts[toolkit]["version"];
    }
  }
  for (const char* file : {"release-corex.txt", "version.txt"}) {
    if (std::string version = VersionIn(TextOf(root / file)); !version.empty()) return version;
  }
  const std::string folder = fs::path(RealPath(root)).filename();
  const std::string version = VersionIn(folder);
  return absl::StrContains(version, '.') && absl::EndsWith(folder, "-" + version) ? version : "";
}

// The system's own clang++ lives in /usr/bin, so a compiler alone does not mark an SDK.
std::string OwnerOfRoot(const fs::path& root) {
  const auto has = [&](const std::string& file) { return IsFile(root / file); };
  std::string owner;
  for (const SdkLayout& layout : SdkLayouts()) {
    if (std::any_of(layout.foreign_files.begin(), layout.foreign_files.end(), has)) continue;
    if (has("bin/" + layout.compiler) && has("include/" + layout.header) &&
        (owner.empty() || !absl::StartsWith(layout.compiler, "clang"))) {
      owner = layout.backend;
    }
  }
  return owner;
}

SdkFolder Examine(const SdkLayout& layout, const std::string& root, const std::string& found_by) {
  const std::string owner = OwnerOfRoot(root);
  SdkFolder folder = {root, found_by, owner, "", {}, ""};
  const std::vector<std::string> runtimes = FindLibrary(LibraryFolders(root), layout.runtime);
  if (std::error_code ignored; !fs::is_directory(root, ignored)) {
    folder.rejection = "no such folder";
  } else if (owner.empty() && runtimes.empty()) {
    folder.rejection = "no " + layout.runtime + " in lib64 or lib";
  } else if (!owner.empty() && owner != layout.backend) {
    folder.rejection = "it holds the " + owner + " SDK";
  }
  if (!folder.rejection.empty()) return folder;

  for (const std::string& part : {"bin/" + layout.compiler, "include/" + layout.header}) {
    if (!IsFile(fs::path(root) / part)) folder.lacks.push_back(part);
  }
  if (runtimes.empty() || !absl::EndsWith(runtimes[0], ".so")) {
    folder.lacks.push_back(layout.runtime);
  }
  folder.version = ReadSdkVersion(root);
  return folder;
}

// The highest version first; the pattern itself if nothing matches.
std::vector<std::string> Glob(const std::string& pattern) {
  glob_t matches = {};
  glob(pattern.c_str(), GLOB_NOCHECK, nullptr, &matches);
  std::vector<std::string> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  std::reverse(paths.begin(), paths.end());
  return paths;
}

std::string RootAbove(const std::string& file) {
  return fs::path(RealPath(file)).parent_path().parent_path();
}

}  // namespace

const std::vector<SdkLayout>& SdkLayouts() {
  static const std::vector<SdkLayout> layouts = {
#include "sdk_layouts.inc"
  };
  return layouts;
}

VendorFacts FactsOf(const std::string& backend) {
  if (backend == "cuda") {
    return {"NVIDIA CUDA",
            "libcuda.so",
            "libnccl.so",
            "cuda",
            "install NVIDIA's driver, or start the container with --gpus",
            "check the card with nvidia-smi, and CUDA_VISIBLE_DEVICES"};
  }
  if (backend == "musa") {
    return {"Moore Threads MUSA",
            "libmusa.so",
            "libmccl.so",
            "musa",
            "install the package libmthreads-compute, or start the container through Moore "
            "Threads' container toolkit",
            "check the card with mthreads-gmi, MUSA_VISIBLE_DEVICES, and a container's "
            "MTHREADS_VISIBLE_DEVICES"};
  }
  if (backend == "corex") {
    return {"Iluvatar CoreX",
            "libcuda.so",
            "libnccl.so",
            "cuda",
            "install the CoreX driver, or start the container with --runtime iluvatar",
            "check the card with ixsmi, CUDA_VISIBLE_DEVICES, and a container's "
            "IX_VISIBLE_DEVICES"};
  }
  if (backend == "qy") {
    return {"Denglin QY",
            "",
            "libnccl.so",
            "cuda",
            "",
            "check the card's driver, CUDA_VISIBLE_DEVICES, and a container's --runtime dlrt and "
            "DENGLIN_DEVICES"};
  }
  return {backend == "cpu" ? "CPU" : "plug-in", "", "", "", "", "check the device and its driver"};
}

std::vector<SdkFolder> SearchForSdk(const SdkLayout& layout, const std::string& loaded_runtime) {
  std::vector<SdkFolder> folders;
  std::set<std::string> seen;
  const auto consider = [&](const std::string& folder, const std::string& found_by) {
    if (folder.empty()) return;
    // Some variables name the SDK's parent.
    const fs::path inner = fs::path(folder) / layout.subdirectory;
    std::error_code ignored;
    const bool nested = !layout.subdirectory.empty() && fs::is_directory(inner, ignored);
    const std::string root = nested ? inner.string() : folder;
    if (seen.insert(RealPath(root)).second) folders.push_back(Examine(layout, root, found_by));
  };
  for (const std::string& variable : layout.variables) consider(GetVariable(variable), variable);
  for (const std::string& bin : FoldersIn("PATH")) {
    const fs::path compiler = fs::path(bin) / layout.compiler;
    if (IsFile(compiler) && !absl::StartsWith(layout.compiler, "clang")) {
      consider(RootAbove(compiler), layout.compiler + " on the PATH");
    }
  }
  for (const std::string& pattern : layout.paths) {
    for (const std::string& path : Glob(pattern)) consider(path, "its usual path");
  }
  if (!loaded_runtime.empty()) consider(RootAbove(loaded_runtime), "the plug-in");
  return folders;
}

std::string OwnerOfLibraryFolder(const std::string& folder) {
  return OwnerOfRoot(fs::path(RealPath(folder)).parent_path());
}

std::vector<std::string> LibraryFolders(const std::string& root) {
  const fs::path path = root;
  return {path / "lib64", path / "lib", path / "lib" / REPRISE_LIBRARY_ARCHITECTURE};
}

std::vector<std::string> FindLibrary(const std::vector<std::string>& folders,
                                     const std::string& name) {
  std::vector<std::string> found;
  for (const std::string& folder : folders) {
    std::set<std::string> sorted;
    std::error_code error;
    for (fs::directory_iterator file(folder, error), end; !error && file != end;
         file.increment(error)) {
      if (absl::StartsWith(file->path().filename().string() + ".", name + ".") && IsFile(*file)) {
        sorted.insert(file->path());
      }
    }
    found.insert(found.end(), sorted.begin(), sorted.end());
  }
  return found;
}

std::string RealPath(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(path, error);
  return error ? path : real.string();
}

}  // namespace reprise::tool::doctor
