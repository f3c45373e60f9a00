#include "cpu/host_limits.h"

#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "support/test_support.h"

namespace reprise::cpu {
namespace {

// A machine of 8,192,000 bytes, described by files in a temporary folder.
class HostLimitsTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(root_.data()), nullptr);
    Write("proc/meminfo", "MemTotal:  8000 kB\nMemFree:  1000 kB\nMemAvailable:  6000 kB\n");
  }

  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = std::filesystem::path(root_) / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }

  void Expect(size_t total, size_t free, int threads) const {
    EXPECT_EQ(ReadMemoryLimits(root_).total, total);
    EXPECT_EQ(ReadMemoryLimits(root_).free, free);
    EXPECT_EQ(ReadCpuQuota(root_), threads);
  }

  std::string root_ = testing::TempDir() + "reprise_limits_XXXXXX";
};

TEST_F(HostLimitsTest, WithoutLimitsTheMachineCounts) {
  Expect(8192000, 6144000, INT_MAX);
  Write("proc/self/cgroup", "4:memory:/\n2:cpu:/\n0::/\n");
  Write("sys/fs/cgroup/memory.max", "max\n");
  Write("sys/fs/cgroup/cpu.max", "max 100000\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  Expect(8192000, 6144000, INT_MAX);
}

TEST_F(HostLimitsTest, TheTightestAncestorLimitsAndCacheIsFree) {
  Write("proc/self/cgroup", "0::/outer/inner\n");
  Write("sys/fs/cgroup/outer/memory.max", "5000\n");
  Write("sys/fs/cgroup/outer/memory.current", "4500\n");
  Write("sys/fs/cgroup/outer/memory.stat", "anon 1500\ninactive_file 2000\nactive_file 1000\n");
  Write("sys/fs/cgroup/outer/cpu.max", "800000 100000\n");
  Write("sys/fs/cgroup/outer/inner/memory.max", "9000\n");
  Write("sys/fs/cgroup/outer/inner/cpu.max", "250000 100000\n");
  Expect(5000, 3500, 2);
}

// A container sees its own group at the top, under the path that the host gives it.
TEST_F(HostLimitsTest, VersionOneInAContainer) {
  Write("proc/self/cgroup", "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n");
  Write("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
  Write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  Expect(4000, 1500, 1);
}

}  // namespace
}  // namespace reprise::cpu
