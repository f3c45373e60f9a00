#include "doctor/environment.h"

#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/str_split.h"
#include "doctor/sdk.h"

namespace reprise::tool::doctor {

std::string GetVariable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

std::vector<std::string> FoldersIn(const std::string& name) {
  return absl::StrSplit(GetVariable(name), ':', absl::SkipEmpty());
}

std::map<std::string, std::string> ShownEnvironment() {
  std::vector<std::string> names = {"CUDA_VISIBLE_DEVICES", "DENGLIN_DEVICES",
                                    "IX_VISIBLE_DEVICES",   "LD_LIBRARY_PATH",
                                    "LD_PRELOAD",           "MTHREADS_VISIBLE_DEVICES",
                                    "MUSA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES",
                                    "REPRISE_CHECK_GRAPHS", "REPRISE_CPU_DEVICES",
                                    "REPRISE_CPU_ISA",      "REPRISE_CPU_THREADS",
                                    "REPRISE_GRAPH_TRIAL",  "REPRISE_KERNELS",
                                    "REPRISE_LOG",          "REPRISE_PLUGIN_PATH",
                                    "REPRISE_TRACE"};
  for (const SdkLayout& layout : SdkLayouts()) {
    names.insert(names.end(), layout.variables.begin(), layout.variables.end());
  }
  std::map<std::string, std::string> shown;
  for (const std::string& name : names) {
    if (const char* value = std::getenv(name.c_str())) shown[name] = value;
  }
  return shown;
}

std::string MaskEnvironment(const std::string& text) {
  const std::map<std::string, std::string> shown = ShownEnvironment();
  std::string masked = text;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    const auto& [name, value] = variable;
    // Paths explain faults, and one that exists is no token.
    const bool is_path = value[0] == '/' && access(value.c_str(), F_OK) == 0;
    if (value.empty() || is_path || shown.count(name) != 0) continue;
    // A short value, such as 1, turns up everywhere, so it is masked only after its name.
    constexpr size_t kDistinctive = 6;
    const std::string sought = value.size() < kDistinctive ? *entry : value;
    for (size_t at = 0; (at = text.find(sought, at)) != std::string::npos; ++at) {
      masked.replace(at + sought.size() - value.size(), value.size(), value.size(), '*');
    }
  }
  return masked;
}

}  // namespace reprise::tool::doctor
