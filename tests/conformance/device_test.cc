// Opening devices, and what they report.
#include <sched.h>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

using Devices = DeviceTest;

TEST_F(Devices, EveryNameOfADeviceOpensIt) {
  EXPECT_EQ(device_.name(), absl::StrCat(device_.backend(), ":", device_.index()));
  EXPECT_TRUE(ValueOf(Device::Open(device_.name())) == device_);
  EXPECT_EQ(ValueOf(Device::Open(device_.backend())).index(), 0);
}

TEST_F(Devices, ListHasGpusFirstAndAutoTakesTheFirst) {
  const std::vector<Device> devices = Device::List();
  ASSERT_EQ(std::count(devices.begin(), devices.end(), device_), 1);
  EXPECT_EQ(devices.back().backend(), "cpu");
  EXPECT_TRUE(std::is_partitioned(devices.begin(), devices.end(),
                                  [](Device device) { return device.backend() != "cpu"; }));
  EXPECT_TRUE(ValueOf(Device::Open("auto")) == devices.front());
}

TEST_F(Devices, AnAbsentDeviceNamesThoseThatArePresent) {
  EXPECT_ERROR(Device::Open(device_.backend() + ":99"), Code::kNoDevice, device_.name());
  EXPECT_ERROR(Device::Open("acme"), Code::kNoDevice, device_.name());
}

TEST_F(Devices, MalformedNamesAreRefused) {
  for (const char* name :
       {"", ":0", "cpu:", "cpu:-1", "cpu:x", "cpu:0:0", "../cpu", "cpu\n", "cpu:99999999999"}) {
    EXPECT_ERROR(Device::Open(name), Code::kInvalidArgument, "is not a device name") << name;
  }
}

TEST_F(Devices, PropertiesAreFilledIn) {
  const DeviceProperties& properties = device_.properties();
  EXPECT_STRNE(properties.name, "");
  EXPECT_GT(properties.total_memory, 64 * kMiB);
  EXPECT_GE(properties.multiprocessors, 1);
  EXPECT_GE(properties.lanes, 1);
  EXPECT_GE(properties.max_threads_per_block, properties.lanes);
  // A CPU has processors of its own, and a GPU has a place on the bus.
  EXPECT_NE(properties.cpu_list[0] == '\0', properties.pci_bus_id[0] == '\0');
}

TEST_F(Devices, FreeMemoryIsPartOfTheTotal) {
  const size_t free = ValueOf(device_.FreeMemory());
  EXPECT_GT(free, 0U);
  EXPECT_LE(free, device_.properties().total_memory);
}

TEST_F(Devices, PinningKeepsAThreadOnTheNearbyCpus) {
  const Affinity affinity = ValueOf(device_.GetAffinity());
  EXPECT_FALSE(affinity.numa_nodes.empty());
  std::vector<int> allowed;
  std::thread([&] {
    ASSERT_OK(device_.PinCurrentThread());
    cpu_set_t set;
    ASSERT_EQ(sched_getaffinity(0, sizeof(set), &set), 0);
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &set)) allowed.push_back(cpu);
    }
  }).join();
  EXPECT_EQ(allowed, affinity.cpus);
}

TEST_F(Devices, ADeviceIsItsOwnPeer) {
  EXPECT_TRUE(ValueOf(device_.CanAccessPeer(device_)));
  EXPECT_OK(device_.EnablePeerAccess(device_));
}

TEST_F(Devices, AGuardMakesTheDeviceCurrent) {
  const DeviceGuard guard(device_);
  EXPECT_OK(guard.status());
  EXPECT_TRUE(ValueOf(CurrentDevice(device_.backend())) == device_);
}

TEST_F(Devices, SynchronizeCoversEveryStreamEvenDestroyedOnes) {
  const RunCounter counter;
  const Buffer big = Allocate(32 * kMiB);
  {
    const Stream doomed = NewStream();
    ASSERT_OK(Fill(doomed, big, 1));
    ASSERT_OK(counter.Count(doomed));
  }
  ASSERT_OK(counter.Count(stream_));
  ASSERT_OK(counter.Count(other_));
  ASSERT_OK(device_.Synchronize());
  EXPECT_EQ(counter.runs(), 3);
}

TEST_F(Devices, AVendorResultBecomesAStatusThatNamesTheCall) {
  EXPECT_OK(ToStatus(device_, {}));
  const absl::Status status = ToStatus(device_, {Code::kOutOfMemory, 2, "acmeMalloc", "no room"});
  EXPECT_ERROR(status, Code::kOutOfMemory, device_.name() + ": acmeMalloc failed: no room (2)");
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_TRUE(Holds(Holding(Pattern(1)), Pattern(1)));
}

}  // namespace
}  // namespace reprise::test
