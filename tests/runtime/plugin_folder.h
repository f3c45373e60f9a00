// A scratch folder of plug-ins, which REPRISE_PLUGIN_PATH names.
#ifndef REPRISE_TESTS_RUNTIME_PLUGIN_FOLDER_H_
#define REPRISE_TESTS_RUNTIME_PLUGIN_FOLDER_H_

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "conformance/fixture.h"
#include "runtime/fault_plan.h"
#include "support/test_support.h"

namespace reprise::test {

class PluginFolder {
 public:
  struct Backend {
    std::string name;
    FaultPlan& plan;
  };

  PluginFolder() {
    if (mkdtemp(path_.data()) == nullptr) CheckOk(Error(Code::kUnavailable, "no folder ", path_));
    setenv("REPRISE_PLUGIN_PATH", path_.c_str(), /*overwrite=*/1);
  }
  PluginFolder(const PluginFolder&) = delete;
  PluginFolder& operator=(const PluginFolder&) = delete;
  ~PluginFolder() {
    unsetenv("REPRISE_PLUGIN_PATH");
    std::filesystem::remove_all(path_);
  }

  std::string PathOf(const std::string& backend) const {
    return absl::StrCat(path_, "/libreprise_", backend, "_driver.so");
  }

  // A copy of the faulty driver under a new name: a back end whose devices nothing has opened.
  Backend AddFaultyBackend() const {
    static int copies = 0;
    const std::string name = absl::StrCat("faulty", ++copies);
    std::filesystem::copy_file(REPRISE_FAULTY_DRIVER, PathOf(name));
    std::filesystem::create_symlink(PathOf(name),
                                    absl::StrCat(path_, "/libreprise_", name, "_kernels.so"));
    void* const library = dlopen(PathOf(name).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) CheckOk(Error(Code::kBadFile, dlerror()));
    return {name, *reinterpret_cast<FaultPlan* (*)()>(dlsym(library, "RepriseGetFaultPlan"))()};
  }

 private:
  std::string path_ = testing::TempDir() + "reprise-plugins-XXXXXX";
};

inline void ExpectNoLeak(Device device, const FaultPlan& plan) {
  ExpectNoMemoryHeld(device);
  EXPECT_EQ(plan.bytes, 0);
  EXPECT_EQ(plan.streams, 0);
  EXPECT_EQ(plan.graphs, 0);
  EXPECT_EQ(plan.executables, 0);
  EXPECT_EQ(plan.open_captures, 0);
  EXPECT_LE(plan.events, 32);  // The runtime caches those of its own.
}

}  // namespace reprise::test

#endif  // REPRISE_TESTS_RUNTIME_PLUGIN_FOLDER_H_
