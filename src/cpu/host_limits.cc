#include "cpu/host_limits.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <limits>
#include <optional>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace reprise::cpu {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

// The `index`th number in a file. "max" and -1, which both mean no limit, give nothing.
std::optional<int64_t> ReadNumber(const std::string& path, int index = 0) {
  std::ifstream file(path);
  int64_t value = -1;
  for (int i = 0; i <= index; ++i) file >> value;
  if (!file || value < 0) return std::nullopt;
  return value;
}

// The number on the line that starts with `key`.
std::optional<int64_t> ReadField(const std::string& path, const std::string& key) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (int64_t value = 0; word == key && file >> value) return value;
  }
  return std::nullopt;
}

// The folders of the process's cgroup and its ancestors, any of which may set a limit.
// `controller` names a v1 hierarchy, and is empty for v2.
std::vector<std::string> CgroupFolders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!absl::c_linear_search(controllers, controller)) continue;
    folders.push_back(absl::StrCat(root, "/sys/fs/cgroup/", controller, "/"));
    for (const auto& name : absl::StrSplit(fields[2], '/', absl::SkipEmpty())) {
      folders.push_back(absl::StrCat(folders.back(), name, "/"));
    }
  }
  return folders;
}

struct MemoryFiles {
  const char* controller;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

constexpr MemoryFiles kMemoryFiles[] = {
    {"", "memory.max", "memory.current", "active_file", "inactive_file"},
    {"memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file",
     "total_inactive_file"},
};

}  // namespace

MemoryLimits ReadMemoryLimits(const std::string& root) {
  const auto machine = [&](const char* key) {
    const std::optional<int64_t> kibibytes = ReadField(root + "/proc/meminfo", key);
    return kibibytes ? *kibibytes * 1024 : kNoLimit;
  };
  int64_t total = machine("MemTotal:");
  int64_t free = machine("MemAvailable:");
  for (const MemoryFiles& files : kMemoryFiles) {
    for (const std::string& folder : CgroupFolders(root, files.controller)) {
      const std::optional<int64_t> limit = ReadNumber(folder + files.limit);
      if (!limit) continue;
      const int64_t used = ReadNumber(folder + files.usage).value_or(0) -
                           ReadField(folder + "memory.stat", files.active_cache).value_or(0) -
                           ReadField(folder + "memory.stat", files.inactive_cache).value_or(0);
      total = std::min(total, *limit);
      free = std::min(free, *limit - std::clamp<int64_t>(used, 0, *limit));
    }
  }
  return {static_cast<size_t>(total), static_cast<size_t>(free)};
}

int ReadCpuQuota(const std::string& root) {
  int64_t threads = INT_MAX;
  const auto limit = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    // Rounded down: a throttled thread would hold up the whole team.
    if (quota && period && *period > 0) threads = std::min(threads, *quota / *period);
  };
  for (const std::string& folder : CgroupFolders(root, "")) {
    limit(ReadNumber(folder + "cpu.max"), ReadNumber(folder + "cpu.max", 1));
  }
  for (const std::string& folder : CgroupFolders(root, "cpu")) {
    limit(ReadNumber(folder + "cpu.cfs_quota_us"), ReadNumber(folder + "cpu.cfs_period_us"));
  }
  return static_cast<int>(std::max<int64_t>(threads, 1));
}

}  // namespace reprise::cpu
