// Finding plug-ins, and telling an absent back end from a broken one.
#include <filesystem>
#include <fstream>
#include <string>

#include "conformance/fixture.h"
#include "runtime/plugin_folder.h"

namespace reprise::test {
namespace {

class Plugins : public testing::Test {
 protected:
  const PluginFolder folder_;
};

TEST_F(Plugins, AbsentHardwareIsNoDevice) {
  const auto [name, plan] = folder_.AddFaultyBackend();
  plan.Fail("CountDevices", Code::kNoDevice);
  EXPECT_ERROR(Device::Open(name), Code::kNoDevice, "CountDevices failed");
}

TEST_F(Plugins, AutoTakesTheCpuWhenHardwareIsAbsentAndTheGpuWhenItIsThere) {
  const auto [name, plan] = folder_.AddFaultyBackend();
  plan.Fail("CountDevices", Code::kNoDevice);
  EXPECT_EQ(ValueOf(Device::Open("auto")).name(), "cpu:0");
  EXPECT_EQ(ValueOf(Device::Open("auto")).name(), name + ":0");
}

TEST_F(Plugins, ABrokenDriverIsAnErrorEvenForAuto) {
  const auto [name, plan] = folder_.AddFaultyBackend();
  plan.Fail("CountDevices", Code::kInternal);
  EXPECT_ERROR(Device::Open(name), Code::kInternal, "CountDevices failed: injected fault (999)");
  plan.Fail("GetProperties", Code::kInternal);
  EXPECT_ERROR(Device::Open("auto"), Code::kInternal, "GetProperties failed");
  EXPECT_OK(Device::Open("cpu"));
  EXPECT_OK(Device::Open(name));
}

TEST_F(Plugins, OneOfAnotherVersionIsRefused) {
  const auto [name, plan] = folder_.AddFaultyBackend();
  ++plan.version;
  EXPECT_ERROR(Device::Open(name), Code::kUnsupported, "rebuild it");
  EXPECT_ERROR(Device::Open("auto"), Code::kUnsupported, "choose the device \"cpu\"");
}

TEST_F(Plugins, ADamagedFileIsBrokenAndNotAbsent) {
  std::ofstream(folder_.PathOf("damaged")) << "not a library";
  EXPECT_ERROR(Device::Open("damaged"), Code::kBadFile, folder_.PathOf("damaged"));
  EXPECT_ERROR(Device::Open("auto"), Code::kBadFile, folder_.PathOf("damaged"));
  EXPECT_EQ(Device::List().front().name(), "cpu:0");
}

TEST_F(Plugins, OneWhoseSdkIsMissingIsAbsent) {
  std::filesystem::copy_file(REPRISE_SDKLESS_DRIVER, folder_.PathOf("sdkless"));
  EXPECT_ERROR(Device::Open("sdkless"), Code::kNoDevice, "LD_LIBRARY_PATH");
  EXPECT_EQ(ValueOf(Device::Open("auto")).name(), "cpu:0");
}

TEST_F(Plugins, BackEndsDoNotMix) {
  const Device cpu = ValueOf(Device::Open("cpu"));
  const Device other = ValueOf(Device::Open(folder_.AddFaultyBackend().name));
  const Stream stream = ValueOf(Stream::Create(other));
  const Buffer pinned = ValueOf(Buffer::AllocatePinned(cpu, kSize));
  EXPECT_ERROR(Copy(stream, ValueOf(Buffer::Allocate(stream, kSize)), pinned), Code::kWrongDevice,
               "cpu:0");
  EXPECT_ERROR(stream.Wait(ValueOf(Event::Create(cpu))), Code::kWrongDevice, "on the host");
  EXPECT_FALSE(ValueOf(cpu.CanAccessPeer(other)));
  EXPECT_ERROR(cpu.EnablePeerAccess(other), Code::kUnsupported, other.name());
}

TEST_F(Plugins, ADeviceWithoutGraphsStaysEager) {
  const auto [name, plan] = folder_.AddFaultyBackend();
  plan.hidden_features = static_cast<uint32_t>(Feature::kGraphs);
  const Stream stream = ValueOf(Stream::Create(ValueOf(Device::Open(name))));
  const RunCounter counter;
  const auto body = [&] { return counter.Count(stream); };
  EXPECT_ERROR(Graph::Capture(stream, body), Code::kUnsupported, "has no graphs");
  GraphCache cache;
  for (int i = 0; i < 3; ++i) ASSERT_OK(cache.Run(stream, {}, body));
  ASSERT_OK(stream.Synchronize());
  EXPECT_EQ(counter.runs(), 3);
  EXPECT_THAT(cache.stats().eager_reason, testing::HasSubstr("has no graphs"));
}

TEST_F(Plugins, AnUpdateKeepsItsExecutableOnlyWhereTheDeviceCan) {
  for (const bool in_place : {true, false}) {
    const auto [name, plan] = folder_.AddFaultyBackend();
    plan.hidden_features = in_place ? 0 : static_cast<uint32_t>(Feature::kGraphUpdate);
    const Stream stream = ValueOf(Stream::Create(ValueOf(Device::Open(name))));
    const Buffer buffer = ValueOf(Buffer::Allocate(stream, kSize));
    Graph graph = ValueOf(Graph::Capture(stream, [&] { return Fill(stream, buffer, 1); }));
    Gate gate(stream);
    ASSERT_OK(graph.Launch(stream));
    ASSERT_OK(graph.Update(stream, [&] { return Fill(stream, buffer, 2); }));
    ASSERT_OK(graph.Launch(stream));
    EXPECT_EQ(plan.executables, in_place ? 1 : 2);
    gate.Open();
    EXPECT_TRUE(HoldsOn(stream, buffer, Repeated(2)));
    EXPECT_EQ(plan.executables, 1);
  }
}

}  // namespace
}  // namespace reprise::test
