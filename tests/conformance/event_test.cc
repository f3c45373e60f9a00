// Events outside a capture.
#include <optional>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

using Events = DeviceTest;

TEST_F(Events, OneThatWasNeverRecordedIsReached) {
  const Event event = NewEvent();
  EXPECT_TRUE(event.device() == device_);
  EXPECT_OK(event.Query());
  EXPECT_OK(event.Synchronize());
  EXPECT_OK(stream_.Wait(event));
  EXPECT_OK(stream_.Synchronize());
}

TEST_F(Events, PollingMakesNoNewStatusAndLeavesNoErrorBehind) {
  const Buffer buffer = Zeros();
  Event event = NewEvent();
  Gate gate(stream_);
  ASSERT_OK(event.Record(stream_));
  const absl::Status first = event.Query();
  const absl::Status second = event.Query();
  EXPECT_ERROR(first, Code::kEventNotReady, "");
  EXPECT_EQ(static_cast<const void*>(first.message().data()), second.message().data());
  EXPECT_OK(Fill(stream_, buffer, 3));
  gate.Open();
  ASSERT_OK(event.Synchronize());
  EXPECT_OK(event.Query());
  EXPECT_TRUE(Holds(buffer, Repeated(3)));
}

TEST_F(Events, ARecordCoversOnlyEarlierWork) {
  Event event = NewEvent();
  ASSERT_OK(event.Record(stream_));
  const Gate gate(stream_);
  EXPECT_OK(event.Synchronize());
  ASSERT_OK(event.Record(stream_));
  EXPECT_ERROR(event.Query(), Code::kEventNotReady, "");
}

TEST_F(Events, AWaitHoldsForTheRecordThatWasLatestAtTheCall) {
  const Buffer source = Zeros();
  const Buffer result = Zeros();
  const Stream idle = NewStream();
  std::optional<Event> event = NewEvent();
  Gate gate(stream_);
  ASSERT_OK(Fill(stream_, source, 5));
  ASSERT_OK(event->Record(stream_));
  ASSERT_OK(other_.Wait(*event));
  ASSERT_OK(Copy(other_, result, source));
  ASSERT_OK(event->Record(idle));
  event.reset();
  EXPECT_ERROR(other_.Query(), Code::kEventNotReady, "");
  gate.Open();
  EXPECT_TRUE(HoldsOn(other_, result, Repeated(5)));
}

TEST_F(Events, TimesAddUpAlongAStream) {
  const Buffer buffer = Allocate(16 * kMiB);
  Event start = NewEvent(EventTiming::kOn);
  Event middle = NewEvent(EventTiming::kOn);
  Event end = NewEvent(EventTiming::kOn);
  ASSERT_OK(start.Record(stream_));
  ASSERT_OK(Fill(stream_, buffer, 1));
  ASSERT_OK(middle.Record(stream_));
  Gate gate(stream_);
  ASSERT_OK(Fill(stream_, buffer, 2));
  ASSERT_OK(end.Record(stream_));
  EXPECT_ERROR(end.MillisecondsSince(start), Code::kEventNotReady, "");
  gate.Open();
  ASSERT_OK(end.Synchronize());
  const float first = ValueOf(middle.MillisecondsSince(start));
  const float second = ValueOf(end.MillisecondsSince(middle));
  EXPECT_GT(first, 0);
  EXPECT_GT(second, 0);
  EXPECT_NEAR(ValueOf(end.MillisecondsSince(start)), first + second, 0.01);
}

TEST_F(Events, TimingNeedsTwoTimedAndRecordedEvents) {
  Event timed = NewEvent(EventTiming::kOn);
  Event untimed = NewEvent();
  const Event unrecorded = NewEvent(EventTiming::kOn);
  ASSERT_OK(timed.Record(stream_));
  ASSERT_OK(untimed.Record(stream_));
  ASSERT_OK(stream_.Synchronize());
  EXPECT_ERROR(timed.MillisecondsSince(untimed), Code::kInvalidArgument, "EventTiming::kOn");
  EXPECT_ERROR(untimed.MillisecondsSince(timed), Code::kInvalidArgument, "EventTiming::kOn");
  EXPECT_ERROR(timed.MillisecondsSince(unrecorded), Code::kInvalidArgument, "record them first");
}

}  // namespace
}  // namespace reprise::test
