#include "doctor/survey.h"

#include <gnu/libc-version.h>
#include <sys/utsname.h>

#include <algorithm>
#include <future>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "doctor/diagnosis.h"
#include "doctor/environment.h"
#include "doctor/sdk.h"
#include "runtime/plugin.h"

namespace reprise::tool::doctor {
namespace {

// Gathers all that is known of one back end.
class BackendSurvey {
 public:
  BackendSurvey(const std::string& backend, std::chrono::seconds limit)
      : backend_(backend), facts_(FactsOf(backend)), limit_(limit) {
    for (const SdkLayout& layout : SdkLayouts()) {
      if (layout.backend == backend) layout_ = &layout;
    }
    entry_ = {{"name", backend},
              {"title", facts_.title},
              {"status", "ready"},
              {"reason", ""},
              {"output", ""},
              {"api_version", nullptr},
              {"driver_api_version", nullptr}};
    for (const char* list : {"sdks", "tried", "libraries", "devices", "problems"}) {
      entry_[list] = Json::array();
    }
  }

  Json Run() && {
    std::vector<Library> plugins;
    for (const std::string part : {"driver", "kernels"}) {
      if (const auto path = internal::FindPlugin(backend_, part); path.ok()) {
        plugins.push_back({part + " plug-in", *path, {}});
      }
    }
    Load(plugins);
    if (layout_ != nullptr) FindSdks();
    for (const Library& plugin : plugins) Record(plugin);
    OpenDevices(plugins);
    if (layout_ != nullptr) {
      std::vector<Library> libraries = SdkLibraries(/*have_plugins=*/!plugins.empty());
      Load(libraries);
      for (const Library& library : libraries) Record(library);
      for (const Problem& problem : DiagnoseLoaderPath(*layout_, folders_)) Add(problem);
      for (const Problem& problem : DiagnoseLoadedFiles(backend_, plugin_files_)) Add(problem);
    }
    if (entry_["status"] == "no device" && entry_["problems"].empty()) {
      Add({entry_["reason"], facts_.device_cure});
    }
    return std::move(entry_);
  }

 private:
  struct Library {
    std::string role;
    std::string path;
    ChildOutcome outcome;

    Json Findings() const {
      Json findings = Json::object();
      for (const Json& result : outcome.results) findings.update(result);
      return findings;
    }
  };

  void Add(const Problem& problem) {
    if (causes_.insert(problem.cause).second) {
      entry_["problems"].push_back({{"cause", problem.cause}, {"cure", problem.cure}});
    }
  }

  static std::string CureOfFailure(const ChildOutcome& outcome) {
    return absl::StrCat("check that the driver works and matches the SDK",
                        outcome.hung ? "; if it is only slow, raise --timeout" : "");
  }

  // All at once, so that libraries which hang cost one time limit between them.
  void Load(std::vector<Library>& libraries) {
    std::vector<std::future<ChildOutcome>> children;
    children.reserve(libraries.size());
    for (const Library& library : libraries) {
      const std::vector<std::string> probe = {"library", backend_, library.path};
      children.push_back(std::async(std::launch::async, RunChild, probe, limit_));
    }
    for (size_t i = 0; i < libraries.size(); ++i) {
      libraries[i].outcome = children[i].get();
      if (!absl::EndsWith(libraries[i].role, "plug-in")) continue;
      const Json files = libraries[i].Findings().value("files", Json::array());
      plugin_files_.insert(plugin_files_.end(), files.begin(), files.end());
    }
  }

  void Record(const Library& library) {
    const Json findings = library.Findings();
    const ChildOutcome& outcome = library.outcome;
    const std::string error = findings.value("error", outcome.failure);
    entry_["libraries"].push_back({{"role", library.role},
                                   {"path", library.path},
                                   {"loads", error.empty()},
                                   {"error", error},
                                   {"files", findings.value("files", Json::array())},
                                   {"output", outcome.output}});
    for (const char* key : {"api_version", "driver_api_version"}) {
      if (entry_[key].is_null()) entry_[key] = findings.value(key, Json());
    }
    if (findings.contains("error")) {
      Add(DiagnoseLoadError(error, facts_, folders_));
    } else if (!error.empty()) {
      Add({library.path + " " + error, CureOfFailure(outcome)});
    }
  }

  void FindSdks() {
    const auto runtime = std::find_if(plugin_files_.begin(), plugin_files_.end(), [&](auto& file) {
      return absl::StrContains(file, "/" + layout_->runtime);
    });
    for (const SdkFolder& folder :
         SearchForSdk(*layout_, runtime == plugin_files_.end() ? "" : *runtime)) {
      Json described = {{"root", folder.root}, {"found_by", folder.found_by}};
      if (folder.rejection.empty()) {
        described.update({{"version", folder.version}, {"lacks", folder.lacks}});
        entry_["sdks"].push_back(described);
        for (const std::string& lib : LibraryFolders(folder.root)) folders_.push_back(lib);
        continue;
      }
      described["reason"] = folder.rejection;
      entry_["tried"].push_back(described);
      // SDK_DIR may belong to anything, so only a variable with the vendor's name is at fault.
      // CUDA's variables are often pointed at an SDK that borrows its names, on purpose.
      const bool borrowed = backend_ == "cuda" && !folder.owner.empty();
      if (absl::StartsWith(folder.found_by, absl::AsciiStrToUpper(backend_)) && !borrowed) {
        Add({absl::StrCat(folder.found_by, " names ", folder.root, ": ", folder.rejection),
             absl::StrCat("set ", folder.found_by, " to the SDK's folder, or unset it")});
      }
    }
  }

  // Those of the first SDK.
  std::vector<Library> SdkLibraries(bool have_plugins) {
    std::vector<std::string> folders;
    if (!entry_["sdks"].empty()) folders = LibraryFolders(entry_["sdks"][0]["root"]);
    std::vector<Library> libraries;
    const std::pair<const char*, std::string> roles[] = {{"runtime", layout_->runtime},
                                                         {"BLAS", layout_->blas},
                                                         {"collectives", facts_.collectives},
                                                         {"driver", facts_.driver}};
    for (const auto& [role, name] : roles) {
      if (name.empty()) continue;
      if (const auto files = FindLibrary(folders, name); !files.empty()) {
        libraries.push_back({role, RealPath(files[0]), {}});
      } else if (name == facts_.driver && entry_["devices"].empty() &&
                 (have_plugins || !folders_.empty())) {
        // It is usually outside the SDK, and a runtime that lacks it only finds no devices.
        libraries.push_back({role, name + ".1", {}});
      }
    }
    return libraries;
  }

  void SetStatus(const char* status, const std::string& reason) {
    entry_.update({{"status", status}, {"reason", reason}});
  }

  void OpenDevices(const std::vector<Library>& plugins) {
    if (backend_ != "cpu") {
      const absl::Status plugin = internal::FindPlugin(backend_, "driver").status();
      if (!plugin.ok()) {
        SetStatus(folders_.empty() ? "absent" : "not built", absl::StrCat(plugin.message()));
        if (folders_.empty()) return;
        return Add(
            {"this build has no " + backend_ + " plug-in",
             absl::StrCat(entry_["sdks"][0]["lacks"].empty() ? "" : "install the whole SDK, then ",
                          "build Reprise with -DREPRISE_WITH_", absl::AsciiStrToUpper(backend_),
                          "=ON")});
      }
      if (const ChildOutcome& driver = plugins[0].outcome; driver.hung) {
        return SetStatus("broken", "the driver plug-in " + driver.failure);
      }
    }
    const ChildOutcome outcome = RunChild({"backend", backend_}, limit_);
    entry_["output"] = outcome.output;
    Json& devices = entry_["devices"];
    for (const Json& result : outcome.results) {
      if (result.contains("status")) {
        entry_.update(result);
        continue;
      }
      const auto known = std::find_if(devices.begin(), devices.end(), [&](const Json& device) {
        return device["name"] == result["name"];
      });
      (known == devices.end() ? devices.emplace_back() : *known) = result;
    }
    if (!outcome.failure.empty()) SetStatus("broken", "it " + outcome.failure);
    // A plug-in that does not load has been explained better already.
    const bool explained = !plugins.empty() && !entry_["libraries"][0]["loads"].get<bool>();
    if (entry_["status"] == "broken" && !explained) {
      Add({entry_["reason"],
           outcome.failure.empty() ? facts_.device_cure : CureOfFailure(outcome)});
    }
    for (const Json& device : devices) {
      for (const Json& error : device.value("errors", Json::array())) Add({error, ""});
    }
  }

  const std::string backend_;
  const VendorFacts facts_;
  const std::chrono::seconds limit_;
  const SdkLayout* layout_ = nullptr;      // Null for the CPU, and for a vendor from another tree.
  std::vector<std::string> folders_;       // The library folders of all its SDKs.
  std::vector<std::string> plugin_files_;  // The vendors' libraries that its plug-ins got.
  std::set<std::string> causes_;
  Json entry_;
};

}  // namespace

Json Survey(std::chrono::seconds limit) {
  const std::vector<std::string> plugins = internal::ListPluginBackends();
  std::set<std::string> gpus(plugins.begin(), plugins.end());
  for (const SdkLayout& layout : SdkLayouts()) gpus.insert(layout.backend);
  gpus.erase("cpu");
  Json backends = Json::array();
  for (const std::string& backend : gpus) backends.push_back(BackendSurvey(backend, limit).Run());
  backends.push_back(BackendSurvey("cpu", limit).Run());

  utsname system = {};
  uname(&system);
  return {{"version", REPRISE_VERSION},
          {"system", absl::StrCat(system.sysname, " ", system.release, " ", system.machine,
                                  ", glibc ", gnu_get_libc_version())},
          {"compiler", __VERSION__},
          {"environment", ShownEnvironment()},
          {"backends", backends}};
}

}  // namespace reprise::tool::doctor
