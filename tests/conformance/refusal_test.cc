// The calls that a capture refuses, because a replay could not repeat them.
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

class Refusals : public DeviceTest {
 protected:
  static constexpr Code kRefused = Code::kNotAllowedInCapture;

  using Call = std::function<absl::Status(SourceLocation)>;

  // The call fails, and so does the capture, although the body hides the error.
  void ExpectRefused(const std::string& name, const Call& call, Code code = kRefused,
                     SourceLocation where = SourceLocation::Current()) const {
    const Buffer buffer = Zeros();
    const std::string text = name + " at " + Place(where);
    const auto body = [&] {
      EXPECT_OK(Fill(stream_, buffer, 1));
      EXPECT_ERROR(call(where), code, text);
      return absl::OkStatus();
    };
    EXPECT_ERROR(Graph::Capture(stream_, body), code, text);
    EXPECT_TRUE(Holds(buffer, Repeated(0)));
  }
};

TEST_F(Refusals, WaitingOrLookingFromTheHost) {
  ExpectRefused("Stream::Synchronize", [&](auto where) { return stream_.Synchronize(where); });
  ExpectRefused("Stream::Query", [&](auto where) { return stream_.Query(where); });
  ExpectRefused("Device::Synchronize", [&](auto where) { return device_.Synchronize(where); });
}

TEST_F(Refusals, OrdinaryHostMemory) {
  const Buffer buffer = Zeros();
  Bytes bytes = Pattern(1);
  ExpectRefused("Upload", [&](auto where) { return Upload(stream_, buffer, bytes.data(), where); });
  ExpectRefused("Download",
                [&](auto where) { return Download(stream_, bytes.data(), buffer, where); });
  EXPECT_TRUE(Holds(buffer, Repeated(0)));
}

TEST_F(Refusals, NestedLaunchesAndCaptures) {
  const auto nothing = [] { return absl::OkStatus(); };
  const Graph graph = Capture(nothing);
  ExpectRefused("Graph::Launch", [&](auto where) { return graph.Launch(stream_, where); });
  ExpectRefused("Graph::Launch", [&](auto where) { return graph.Launch(other_, where); });
  ExpectRefused("Graph::Capture",
                [&](auto where) { return Graph::Capture(stream_, nothing, {}, where).status(); });
}

TEST_F(Refusals, WorkOnAStreamOutsideTheCapture) {
  const Buffer buffer = Zeros();
  ExpectRefused("Fill", [&](auto where) { return Fill(other_, buffer, 1, where); });
  ExpectRefused("Upload",
                [&](auto where) { return Upload(other_, buffer, Pattern(1).data(), where); });
  ExpectRefused("Stream::LaunchHostFunction",
                [&](auto where) { return other_.LaunchHostFunction([] {}, where); });
  EXPECT_TRUE(HoldsOn(other_, buffer, Repeated(0)));
}

TEST_F(Refusals, WorkOnAStreamOfAnotherCapture) {
  const Buffer buffer = Zeros();
  const Stream third = NewStream();
  GraphCapture second = ValueOf(GraphCapture::Begin(third));
  const auto body = [&] { return Fill(third, buffer, 1); };
  EXPECT_ERROR(Graph::Capture(stream_, body), kRefused, "not part of the capture");
  EXPECT_EQ(ValueOf(second.End()).info().nodes, 0U);
}

// A replay would run without these waits, and so read what is not yet written.
TEST_F(Refusals, OrderingAgainstWorkOutsideTheCapture) {
  Event event = NewEvent();
  ASSERT_OK(event.Record(other_));
  ExpectRefused("Event::Synchronize", [&](auto where) { return event.Synchronize(where); });
  ExpectRefused("Stream::Synchronize", [&](auto where) { return other_.Synchronize(where); });
  ExpectRefused("Stream::Wait", [&](auto where) { return other_.Wait(event, where); });
  ExpectRefused("Event::Record", [&](auto where) { return event.Record(other_, where); });
}

TEST_F(Refusals, BadArgumentsAndFailedLaunches) {
  const Buffer buffer = Zeros();
  const BufferView freed = Allocate().view();
  const auto launch = [](void*) { return Error(Code::kUnsupported, "too wide"); };
  ExpectRefused(
      "Copy", [&](auto where) { return Copy(stream_, buffer, buffer, where); },
      Code::kInvalidArgument);
  ExpectRefused(
      "Fill", [&](auto where) { return Fill(stream_, freed, 1, where); }, Code::kUseAfterFree);
  ExpectRefused(
      "MyKernel", [&](auto where) { return Enqueue(stream_, "MyKernel", {}, launch, where); },
      Code::kUnsupported);
  ExpectRefused(
      "Buffer::Allocate",
      [&](auto where) { return Buffer::Allocate(stream_, SIZE_MAX, where).status(); },
      Code::kOutOfMemory);
}

TEST_F(Refusals, WaitingForAnEventFromOutside) {
  Event event = NewEvent();
  const Call wait = [&](auto where) { return stream_.Wait(event, where); };
  ASSERT_OK(event.Record(other_));
  ExpectRefused("Stream::Wait", wait);
  GraphCapture second = ValueOf(GraphCapture::Begin(other_));
  ASSERT_OK(event.Record(other_));
  ExpectRefused("Stream::Wait", wait);
  EXPECT_OK(second.End());
}

TEST_F(Refusals, ACapturedEventHasNoTimeUntilItIsRecordedAgain) {
  Event event = NewEvent(EventTiming::kOn);
  const std::pair<const char*, Call> calls[] = {
      {"Event::Query", [&](auto where) { return event.Query(where); }},
      {"Event::Synchronize", [&](auto where) { return event.Synchronize(where); }},
      {"Event::MillisecondsSince",
       [&](auto where) { return event.MillisecondsSince(event, where).status(); }}};
  for (const auto& [name, look] : calls) {
    ExpectRefused(name, [&, &look = look](auto where) {
      REPRISE_RETURN_IF_ERROR(event.Record(stream_));
      return look(where);
    });
    EXPECT_ERROR(look({}), kRefused, name);
    EXPECT_ERROR(other_.Wait(event), kRefused, "Stream::Wait");
    ASSERT_OK(event.Record(stream_));
    ASSERT_OK(stream_.Synchronize());
    EXPECT_OK(look({}));
  }
}

// To a borrower, the owner's capture is one that was begun outside Reprise.
TEST_F(Refusals, SomeoneElsesCaptureTakesWorkAndNothingElse) {
  const Buffer buffer = Zeros();
  const auto nothing = [] { return absl::OkStatus(); };
  const Graph empty = Capture(nothing);
  const Stream borrowed = ValueOf(Stream::Borrow(device_, stream_.native_handle()));
  GraphCapture foreign = ValueOf(GraphCapture::Begin(stream_));
  const CaptureInfo info = ValueOf(borrowed.GetCaptureInfo());
  EXPECT_EQ(info.status, CaptureStatus::kForeign);
  EXPECT_EQ(info.id, ValueOf(stream_.GetCaptureInfo()).id);

  GraphCache cache;
  for (int i = 0; i < 3; ++i) {
    ASSERT_OK(cache.Run(borrowed, {}, [&] { return Fill(borrowed, buffer, 4); }));
  }
  Bytes bytes(kSize);
  for (const absl::Status& status :
       {borrowed.Query(), borrowed.Synchronize(), borrowed.LaunchHostFunction([] {}),
        Buffer::Allocate(borrowed, kSize).status(),
        Buffer::AllocateOutput(borrowed, kSize).status(), Upload(borrowed, buffer, bytes.data()),
        Download(borrowed, bytes.data(), buffer), empty.Launch(borrowed),
        Graph::Capture(borrowed, nothing).status()}) {
    EXPECT_ERROR(status, kRefused, "begun outside Reprise");
  }

  const Graph graph = ValueOf(foreign.End());
  EXPECT_EQ(graph.info().nodes, 3U);
  EXPECT_EQ(CaptureStatusOf(borrowed), CaptureStatus::kNone);
  EXPECT_TRUE(Holds(buffer, Repeated(0)));
  ASSERT_OK(graph.Launch(borrowed));
  EXPECT_TRUE(Holds(buffer, Repeated(4)));
}

TEST_F(Refusals, AFreeDuringSomeoneElsesCaptureStillWaitsAndAddsNoNode) {
  const Buffer result = Zeros();
  Buffer source = Holding(Pattern(1));
  const Stream borrowed = ValueOf(Stream::Borrow(device_, other_.native_handle()));
  Gate gate(other_);
  ASSERT_OK(Copy(borrowed, result, source));
  GraphCapture foreign = ValueOf(GraphCapture::Begin(other_));
  source.Reset();
  EXPECT_EQ(pool_.stats().pending_bytes, kSize);
  gate.Open();
  EXPECT_EQ(ValueOf(foreign.End()).info().nodes, 0U);
  EXPECT_TRUE(HoldsOn(borrowed, result, Pattern(1)));
}

}  // namespace
}  // namespace reprise::test
