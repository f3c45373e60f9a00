#include "doctor/diagnosis.h"

#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "doctor/environment.h"

namespace reprise::tool::doctor {
namespace {

std::string FolderOf(const std::string& file) { return std::filesystem::path(file).parent_path(); }
std::string NameOf(const std::string& file) { return std::filesystem::path(file).filename(); }

Problem DiagnoseMissing(const std::string& name, const VendorFacts& vendor,
                        const std::vector<std::string>& folders) {
  const std::string unversioned = name.substr(0, name.find(".so")) + ".so";
  const std::vector<std::string> versions = FindLibrary(folders, unversioned);
  for (const std::string& file : versions) {
    if (NameOf(file) == name) {
      return {absl::StrCat(name, " is in ", FolderOf(file), ", which is not on the loader's path"),
              absl::StrCat("add ", FolderOf(file), " to LD_LIBRARY_PATH")};
    }
  }
  if (unversioned == vendor.driver) {
    return {absl::StrCat(name, " is missing; it comes with the driver, not the SDK"),
            vendor.driver_cure};
  }
  if (!versions.empty()) {
    return {
        absl::StrCat(name, " is missing, and the SDK has ", NameOf(versions.back()), " instead"),
        "rebuild against this SDK, or install the release that has " + name};
  }
  return {name + " is missing", "install it, and add its folder to LD_LIBRARY_PATH"};
}

// The first file on LD_LIBRARY_PATH that has the name of `own`, if it is another vendor's.
std::string RivalOf(const std::string& own, const std::string& backend) {
  for (const std::string& file : FindLibrary(FoldersIn("LD_LIBRARY_PATH"), NameOf(own))) {
    if (NameOf(file) != NameOf(own)) continue;
    const std::string owner = OwnerOfLibraryFolder(FolderOf(file));
    return owner.empty() || owner == backend ? "" : file;
  }
  return "";
}

}  // namespace

Problem DiagnoseLoadError(const std::string& error, const VendorFacts& vendor,
                          const std::vector<std::string>& folders) {
  // The loader's message begins with the file that is at fault.
  const std::string file = error.substr(0, error.find(": "));
  const auto says = [&](const char* text) { return absl::StrContains(error, text); };
  if (says("No such file or directory") || says("wrong ELF class")) {
    // The loader gives the first of these words for a file of another processor, too.
    if (NameOf(file) != file || says("wrong ELF class")) {
      return {absl::StrCat(file, " is not built for this processor"),
              "install the release for this machine"};
    }
    return DiagnoseMissing(file, vendor, folders);
  }
  if (says("Permission denied")) return {error, "let this user read the file and its folders"};
  if (says("version `GLIBC") || says("version `CXXABI")) {
    return {error, "it needs a newer C or C++ library; use the system or image it was built for"};
  }
  if (says("undefined symbol") || says("version `")) {
    return {error,
            "libraries of different releases or vendors are mixed; keep one SDK on "
            "LD_LIBRARY_PATH, and rebuild against it"};
  }
  return {error, absl::StrCat("reinstall ", file)};
}

std::vector<Problem> DiagnoseLoaderPath(const SdkLayout& layout,
                                        const std::vector<std::string>& folders) {
  std::vector<Problem> problems;
  std::set<std::string> runtimes;
  std::vector<std::string> holders;
  for (const std::string& folder : FoldersIn("LD_LIBRARY_PATH")) {
    const std::vector<std::string> files = FindLibrary({folder}, layout.runtime);
    const std::string owner = OwnerOfLibraryFolder(folder);
    // With no compiler beside it, a libcudart could be CoreX's or NVIDIA's, or a Python wheel's.
    const bool ours =
        owner == layout.backend || (owner.empty() && layout.runtime != "libcudart.so");
    if (ours && !files.empty() && runtimes.insert(RealPath(files[0])).second) {
      holders.push_back(folder);
    }
  }
  if (holders.size() > 1) {
    problems.push_back(
        {absl::StrCat("LD_LIBRARY_PATH has ", layout.runtime, " in ",
                      absl::StrJoin(holders, " and "),
                      layout.backend == "qy" ? ", which crashes QY's run-time compiler"
                                             : ", so two releases can get mixed"),
         "keep only one of those folders there"});
  }

  std::set<std::string> blamed;
  for (const std::string& name : {layout.runtime, layout.blas, FactsOf(layout.backend).driver}) {
    for (const std::string& own : FindLibrary(folders, name)) {
      const std::string folder = FolderOf(RivalOf(own, layout.backend));
      if (folder.empty() || !blamed.insert(folder).second) continue;
      problems.push_back(
          {absl::StrCat("the name ", NameOf(own), " clashes: LD_LIBRARY_PATH gives ",
                        OwnerOfLibraryFolder(folder), "'s, in ", folder),
           absl::StrCat("take ", folder, " off LD_LIBRARY_PATH to use ", layout.backend)});
    }
  }
  return problems;
}

std::vector<Problem> DiagnoseLoadedFiles(const std::string& backend,
                                         const std::vector<std::string>& files) {
  std::vector<Problem> problems;
  for (const std::string& file : files) {
    const std::string owner = OwnerOfLibraryFolder(FolderOf(file));
    // MUSA has names of its own, so it can share a process with any other.
    if (owner.empty() || owner == backend || owner == "musa" || backend == "musa") continue;
    problems.push_back(
        {absl::StrCat("library names clash: the plug-in got ", owner, "'s ", file),
         absl::StrCat("take it out of LD_PRELOAD and LD_LIBRARY_PATH to use ", backend)});
  }
  return problems;
}

}  // namespace reprise::tool::doctor
