// Fails each driver call of a whole program in turn.
#include <cstdint>
#include <set>
#include <string>
#include <thread>

#include "conformance/fixture.h"
#include "runtime/plugin_folder.h"

namespace reprise::test {
namespace {

absl::Status CheckHolds(StreamView stream, const BufferView& view, const Bytes& expected) {
  Bytes actual(view.size());
  REPRISE_RETURN_IF_ERROR(Download(stream, actual.data(), view));
  EXPECT_TRUE(SameBytes(actual, expected));
  return absl::OkStatus();
}

absl::Status CaptureAndReplay(StreamView stream, StreamView side, const BufferView& output,
                              const BufferView& input) {
  const RunCounter counter;
  const auto body = [&] {
    REPRISE_RETURN_IF_ERROR(Follow(side, stream));
    REPRISE_RETURN_IF_ERROR(CopyThroughTemporary(side, output, input));
    REPRISE_RETURN_IF_ERROR(counter.Count(stream));
    return Follow(stream, side);
  };
  REPRISE_ASSIGN_OR_RETURN(Graph graph, Graph::Capture(stream, body));
  REPRISE_RETURN_IF_ERROR(Fill(stream, input, 1));
  REPRISE_RETURN_IF_ERROR(graph.Launch(stream));
  REPRISE_RETURN_IF_ERROR(graph.Update(stream, body));
  REPRISE_RETURN_IF_ERROR(graph.Launch(side));
  REPRISE_RETURN_IF_ERROR(CheckHolds(side, output, Repeated(1)));
  EXPECT_EQ(counter.runs(), 2);

  GraphCache cache;
  for (uint8_t value = 2; value < 5; ++value) {
    REPRISE_RETURN_IF_ERROR(Fill(stream, input, value));
    REPRISE_RETURN_IF_ERROR(cache.Run(stream, {}, body));
    REPRISE_RETURN_IF_ERROR(CheckHolds(stream, output, Repeated(value)));
    EXPECT_EQ(counter.runs(), value + 1);
  }
  return absl::OkStatus();
}

// A wrong value fails the test. An error is returned.
absl::Status UseEverything(Device device) {
  REPRISE_ASSIGN_OR_RETURN(const Stream stream, Stream::Create(device));
  REPRISE_ASSIGN_OR_RETURN(const Stream side, Stream::Create(device));
  REPRISE_ASSIGN_OR_RETURN(Event start, Event::Create(device, EventTiming::kOn));
  REPRISE_ASSIGN_OR_RETURN(const Buffer input, Buffer::Allocate(stream, kSize));
  REPRISE_ASSIGN_OR_RETURN(const Buffer output, Buffer::Allocate(stream, kSize));
  REPRISE_RETURN_IF_ERROR(start.Record(stream));
  REPRISE_RETURN_IF_ERROR(Upload(stream, input, Pattern(1).data()));
  REPRISE_RETURN_IF_ERROR(Follow(side, stream));
  REPRISE_RETURN_IF_ERROR(CopyThroughTemporary(side, output, input));
  REPRISE_RETURN_IF_ERROR(CheckHolds(side, output, Pattern(1)));
  REPRISE_RETURN_IF_ERROR(start.MillisecondsSince(start).status());
  REPRISE_RETURN_IF_ERROR(CaptureAndReplay(stream, side, output, input));
  REPRISE_RETURN_IF_ERROR(stream.Synchronize());
  return device.FreeMemory().status();
}

absl::Status UseEverythingAndTrim(Device device) {
  absl::Status status;
  // On a thread of its own, since a failure to restore the current device cannot be undone.
  std::thread([&] {
    status = UseEverything(device);
    if (status.ok()) status = device.Synchronize();
    if (status.ok()) status = device.pool().Trim();
    if (status.ok()) status = device.pinned_pool().Trim();
  }).join();
  return status;
}

class FaultInjection : public testing::Test {
 protected:
  // The last device, which is not the current one if there are several. Its memory is out of the
  // host's reach, as a GPU's is.
  static Device OpenLast(const PluginFolder::Backend& backend) {
    backend.plan.hidden_features = static_cast<uint32_t>(Feature::kHostAddressable);
    const absl::StatusOr<Device> second = Device::Open(backend.name + ":1");
    return second.ok() ? *second : ValueOf(Device::Open(backend.name));
  }

  // Calls are counted by method, because how often the pool polls depends on timing.
  std::set<std::string> MethodsUsed() const {
    const PluginFolder::Backend backend = folder_.AddFaultyBackend();
    const Device device = OpenLast(backend);
    backend.plan.methods_called.clear();
    EXPECT_OK(UseEverythingAndTrim(device));
    EXPECT_THAT(backend.plan.methods_called,
                testing::IsSupersetOf({"DestroyExecutable", "QueryEvent", "Update"}));
    return backend.plan.methods_called;
  }

  const PluginFolder folder_;
};

TEST_F(FaultInjection, EachFailureIsReportedOrAbsorbedAndTheNextAttemptWorks) {
  const PluginFolder::Backend backend = folder_.AddFaultyBackend();
  FaultPlan& plan = backend.plan;
  const Device device = OpenLast(backend);
  std::set<std::string> reported;
  for (const std::string& call : MethodsUsed()) {
    for (const Code code : {Code::kInternal, Code::kOutOfMemory}) {
      for (int64_t skipped = 0; !HasFailure(); ++skipped) {
        SCOPED_TRACE(absl::StrCat(call, " failed after ", skipped, " calls"));
        plan.Fail(call, code, skipped);
        const absl::Status status = UseEverythingAndTrim(device);
        const bool injected = plan.Disarm();
        if (!status.ok()) {
          EXPECT_ERROR(status, code, call + " failed: injected fault (999)");
          reported.insert(call);
        }
        ExpectNoLeak(device, plan);
        if (!injected) break;
        EXPECT_OK(UseEverythingAndTrim(device));
      }
    }
  }
  EXPECT_THAT(reported, testing::IsSupersetOf({"Allocate",
                                               "AllocatePinned",
                                               "BeginCapture",
                                               "Copy",
                                               "CountNodes",
                                               "CreateEvent",
                                               "CreateStream",
                                               "EndCapture",
                                               "Fill",
                                               "Free",
                                               "FreePinned",
                                               "GetCaptureId",
                                               "GetElapsedTime",
                                               "GetFreeMemory",
                                               "Instantiate",
                                               "Launch",
                                               "LaunchHostFunction",
                                               "RecordEvent",
                                               "SynchronizeDevice",
                                               "SynchronizeEvent",
                                               "SynchronizeStream",
                                               "WaitEvent"}));
}

TEST_F(FaultInjection, AFatalFaultInAnyCallSticksToItsDeviceAlone) {
  const Device cpu = ValueOf(Device::Open("cpu"));
  for (const std::string& call : MethodsUsed()) {
    for (int64_t skipped = 0; !HasFailure(); ++skipped) {
      SCOPED_TRACE(absl::StrCat(call, " failed after ", skipped, " calls"));
      const PluginFolder::Backend backend = folder_.AddFaultyBackend();
      const Device device = OpenLast(backend);
      backend.plan.Fail(call, Code::kDeviceLost, skipped);
      const absl::Status status = UseEverythingAndTrim(device);
      if (!backend.plan.Disarm()) break;
      // The last call of all may have been a destructor's, which reports nothing.
      if (!status.ok()) {
        EXPECT_ERROR(status, Code::kDeviceLost, call + " failed");
      }
      EXPECT_ERROR(UseEverythingAndTrim(device), Code::kDeviceLost, call + " failed");
      EXPECT_EQ(backend.plan.streams, 0);
      EXPECT_EQ(backend.plan.open_captures, 0);
    }
  }
  EXPECT_OK(UseEverything(cpu));
}

}  // namespace
}  // namespace reprise::test
