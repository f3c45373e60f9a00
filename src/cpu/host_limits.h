// The memory and processor time that the machine and the process's cgroups (v1 or v2) allow.
#ifndef REPRISE_CPU_HOST_LIMITS_H_
#define REPRISE_CPU_HOST_LIMITS_H_

#include <cstddef>
#include <string>

namespace reprise::cpu {

struct MemoryLimits {
  size_t total = 0;
  size_t free = 0;  // File cache counts as free.
};

// `root` is the folder that holds proc/ and sys/.
MemoryLimits ReadMemoryLimits(const std::string& root = "");

// How many threads the quota can keep running: at least 1, and INT_MAX without a quota.
int ReadCpuQuota(const std::string& root = "");

}  // namespace reprise::cpu

#endif  // REPRISE_CPU_HOST_LIMITS_H_
