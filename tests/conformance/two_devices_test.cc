// Two devices of one back end.
#include <optional>
#include <stdexcept>
#include <thread>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

// device_ is current, and far_ is another of its back end.
class TwoDevices : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    const absl::StatusOr<Device> second = Device::Open(device_.backend() + ":1");
    if (CodeOf(second.status()) == Code::kNoDevice) {
      GTEST_SKIP() << "needs two devices: " << second.status().message();
    }
    far_ = ValueOf(second);
    far_stream_ = ValueOf(Stream::Create(*far_));
  }

  void TearDown() override {
    if (far_.has_value()) ExpectNoMemoryHeld(*far_);
    DeviceTest::TearDown();
    EXPECT_EQ(Current(), 0);
  }

  int Current() const { return ValueOf(CurrentDevice(device_.backend())).index(); }

  Buffer FarFilled(uint8_t value) const {
    Buffer buffer = ValueOf(Buffer::Allocate(*far_stream_, kSize));
    CheckOk(Fill(*far_stream_, buffer, value));
    CheckOk(far_stream_->Synchronize());
    return buffer;
  }

  // The whole life of a graph on the far device, while device 0 stays current.
  void CaptureAndReplayFarAway() const {
    const auto still_current = [&](const absl::Status& status) {
      EXPECT_OK(status);
      EXPECT_EQ(Current(), 0);
    };
    {
      const Stream stream = ValueOf(Stream::Create(*far_));
      Event done = ValueOf(Event::Create(*far_));
      const Buffer input = FarFilled(0);
      const Buffer output = FarFilled(0);
      const absl::StatusOr<Graph> graph =
          Graph::Capture(stream, [&] { return CopyThroughTemporary(stream, output, input); });
      still_current(graph.status());
      for (uint8_t value = 1; value <= 3 && graph.ok(); ++value) {
        still_current(Fill(stream, input, value));
        still_current(graph->Launch(stream));
        still_current(done.Record(stream));
        still_current(done.Synchronize());
        EXPECT_TRUE(HoldsOn(stream, output, Repeated(value)));
      }
    }
    EXPECT_EQ(Current(), 0);
  }

  std::optional<Device> far_;
  std::optional<Stream> far_stream_;
};

TEST_F(TwoDevices, GuardsNestAndBelongToTheirThread) {
  {
    const DeviceGuard outer(*far_);
    ASSERT_OK(outer.status());
    EXPECT_EQ(Current(), 1);
    {
      const DeviceGuard inner(device_);
      EXPECT_EQ(Current(), 0);
    }
    EXPECT_TRUE(Holds(Holding(Pattern(1)), Pattern(1)));
    EXPECT_EQ(Current(), 1);
    std::thread([&] { EXPECT_EQ(Current(), 0); }).join();
  }
  EXPECT_EQ(Current(), 0);
}

TEST_F(TwoDevices, TheCurrentDeviceDoesNotMatter) {
  SKIP_WITHOUT_GRAPHS();
  CaptureAndReplayFarAway();
  std::thread([&] { CaptureAndReplayFarAway(); }).join();
  EXPECT_EQ(pool_.stats().reserved_bytes, 0U);
}

TEST_F(TwoDevices, ALaunchRunsWithItsDeviceCurrentAndAThrowRestoresIt) {
  SKIP_WITHOUT_GRAPHS();
  const auto launch = [&](void*) -> absl::Status {
    EXPECT_EQ(Current(), 1);
    throw std::runtime_error("from a kernel wrapper");
  };
  const auto body = [&] { return Enqueue(*far_stream_, "MyKernel", {}, launch); };
  EXPECT_THROW(body().IgnoreError(), std::runtime_error);
  EXPECT_EQ(Current(), 0);
  EXPECT_THROW(Graph::Capture(*far_stream_, body).IgnoreError(), std::runtime_error);
  EXPECT_EQ(CaptureStatusOf(*far_stream_), CaptureStatus::kNone);
}

TEST_F(TwoDevices, CopiesCrossWithoutPeerAccessAndEventsOrderThem) {
  const Buffer source = Zeros();
  const Buffer far = FarFilled(0);
  const Buffer result = Zeros();
  ASSERT_OK(Upload(stream_, source, Pattern(1).data()));
  ASSERT_OK(Follow(*far_stream_, stream_));
  ASSERT_OK(Copy(*far_stream_, far, source));
  ASSERT_OK(Follow(stream_, *far_stream_));
  ASSERT_OK(CopyStrided(stream_, result, far, {4, 2, 4, 8}));
  const Bytes all = Pattern(1);
  EXPECT_TRUE(Holds(result.Slice(0, 9),
                    {all[0], all[1], all[2], all[3], all[8], all[9], all[10], all[11], 0}));
  EXPECT_TRUE(Holds(far, all));
}

TEST_F(TwoDevices, ABlockWaitsForAStreamOfAnotherDevice) {
  Buffer source = Holding(Pattern(1));
  const Buffer far = FarFilled(0);
  ASSERT_OK(Copy(*far_stream_, far, Zeros()));  // The first copy between devices may block.
  ASSERT_OK(far_stream_->Synchronize());
  Gate gate(*far_stream_);
  ASSERT_OK(Copy(*far_stream_, far, source));
  source.Reset();
  const std::vector<Buffer> canaries = Canaries();
  gate.Open();
  EXPECT_TRUE(HoldsOn(*far_stream_, far, Pattern(1)));
  EXPECT_TRUE(Intact(canaries));
}

TEST_F(TwoDevices, OtherWorkReachesAPeerOnlyOnceEnabled) {
  // Access is granted for good, so this direction is the only one that a test enables.
  const Buffer near = Zeros();
  const Buffer far = FarFilled(0);
  EXPECT_ERROR(Use(stream_, far), Code::kWrongDevice, far_->name());
  if (!ValueOf(far_->CanAccessPeer(device_))) {
    EXPECT_ERROR(far_->EnablePeerAccess(device_), Code::kUnsupported, "copy between them");
    return;
  }
  ASSERT_OK(far_->EnablePeerAccess(device_));
  ASSERT_OK(far_->EnablePeerAccess(device_));
  ASSERT_OK(Fill(*far_stream_, near, 6));
  EXPECT_TRUE(HoldsOn(*far_stream_, near, Repeated(6)));
  EXPECT_ERROR(Fill(stream_, far, 6), Code::kWrongDevice, far_->name());
}

TEST_F(TwoDevices, AMixedCaptureIsAnErrorEvenIfTheBodyIgnoresIt) {
  SKIP_WITHOUT_GRAPHS();
  const Buffer near = Zeros();
  const Buffer far = FarFilled(0);
  const auto copy = [&] {
    Copy(*far_stream_, far, near).IgnoreError();
    return absl::OkStatus();
  };
  EXPECT_ERROR(Graph::Capture(*far_stream_, copy), Code::kWrongDevice, device_.name());
  EXPECT_ERROR(Graph::Capture(stream_, [&] { return Follow(*far_stream_, stream_); }),
               Code::kWrongDevice, far_->name());
  EXPECT_EQ(CaptureStatusOf(*far_stream_), CaptureStatus::kNone);
}

TEST_F(TwoDevices, ObjectsOfTheOtherDeviceAreRefused) {
  SKIP_WITHOUT_GRAPHS();
  constexpr Code kWrong = Code::kWrongDevice;
  const Buffer buffer = Zeros();
  const auto body = [&] { return Fill(stream_, buffer, 1); };
  Graph graph = Capture(body);
  EXPECT_ERROR(graph.Launch(*far_stream_), kWrong, far_->name());
  EXPECT_ERROR(graph.Update(*far_stream_, body), kWrong, far_->name());
  const Arena arena = ValueOf(Arena::Create(*far_));
  EXPECT_ERROR(Graph::Capture(stream_, body, {&arena}), kWrong, far_->name());
  EXPECT_ERROR(pool_.Allocate(*far_stream_, kSize), kWrong, far_->name());
  GraphCache cache;
  ASSERT_OK(cache.Run(stream_, {1}, body));
  EXPECT_ERROR(cache.Run(*far_stream_, {1}, body), kWrong, far_->name());

  Event near_event = NewEvent(EventTiming::kOn);
  Event far_event = ValueOf(Event::Create(*far_, EventTiming::kOn));
  EXPECT_ERROR(near_event.Record(*far_stream_), kWrong, far_->name());
  ASSERT_OK(near_event.Record(stream_));
  ASSERT_OK(far_event.Record(*far_stream_));
  EXPECT_ERROR(far_event.MillisecondsSince(near_event), kWrong, far_->name());
}

TEST_F(TwoDevices, ACaptureOnOneLeavesTheOtherFree) {
  SKIP_WITHOUT_GRAPHS();
  const Buffer far = FarFilled(1);
  const GraphCapture capture = ValueOf(GraphCapture::Begin(stream_));
  ASSERT_OK(Fill(*far_stream_, far, 2));
  EXPECT_OK(far_->Synchronize());
  EXPECT_TRUE(HoldsOn(*far_stream_, far, Repeated(2)));
  EXPECT_EQ(CaptureStatusOf(stream_), CaptureStatus::kActive);
}

}  // namespace
}  // namespace reprise::test
