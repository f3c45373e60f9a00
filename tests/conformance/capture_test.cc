// Capture and replay: what a graph does, and how a capture ends.
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

using Captures = DeviceTest;

TEST_F(Captures, NothingRunsUntilTheLaunchAndEachLaunchFollowsItsInput) {
  const Buffer input = Pinned(Pattern(0));
  const Buffer middle = Zeros();
  const Buffer output = Pinned(Repeated(0));
  const RunCounter counter;
  const Graph graph = Capture([&] {
    REPRISE_RETURN_IF_ERROR(Copy(stream_, middle, input));
    REPRISE_RETURN_IF_ERROR(Fill(stream_, middle.Slice(0, 4), 9));
    REPRISE_RETURN_IF_ERROR(counter.Count(stream_));
    return Copy(stream_, output, middle);
  });
  EXPECT_TRUE(Holds(middle, Repeated(0)));
  EXPECT_EQ(counter.runs(), 0);
  EXPECT_EQ(graph.info().nodes, 4U);
  EXPECT_EQ(graph.info().tracked_buffers, 3U);
  for (int step = 1; step <= 4; ++step) {
    const StreamView stream = step % 2 == 0 ? stream_ : other_;
    Bytes expected = Pattern(step);
    SetHostBytes(input, expected);
    std::fill_n(expected.begin(), 4, 9);
    ASSERT_OK(graph.Launch(stream));
    ASSERT_OK(stream.Synchronize());
    EXPECT_TRUE(SameBytes(HostBytes(output), expected));
    EXPECT_EQ(counter.runs(), step);
  }
}

TEST_F(Captures, StridedCopiesAreRecorded) {
  const Buffer source = Holding({1, 2, 3, 4, 5, 6});
  const Buffer result = Zeros(4);
  const Graph graph = Capture([&] { return CopyStrided(stream_, result, source, {2, 2, 2, 4}); });
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(result, {1, 2, 5, 6}));
}

TEST_F(Captures, AnEmptyGraphLaunches) {
  const Graph graph = Capture([] { return absl::OkStatus(); });
  EXPECT_EQ(graph.info().nodes, 0U);
  EXPECT_OK(graph.Launch(stream_));
}

TEST_F(Captures, StatusAndIdFollowTheCapture) {
  EXPECT_EQ(ValueOf(stream_.GetCaptureInfo()).id, 0U);
  uint64_t previous_id = 0;
  for (int i = 0; i < 2; ++i) {
    GraphCapture capture = ValueOf(GraphCapture::Begin(stream_));
    const CaptureInfo info = ValueOf(stream_.GetCaptureInfo());
    EXPECT_EQ(info.status, CaptureStatus::kActive);
    EXPECT_NE(info.id, 0U);
    EXPECT_NE(info.id, std::exchange(previous_id, info.id));
    EXPECT_EQ(CaptureStatusOf(other_), CaptureStatus::kNone);
    ASSERT_OK(Follow(other_, stream_));
    EXPECT_EQ(ValueOf(other_.GetCaptureInfo()).id, info.id);
    stream_.Query().IgnoreError();
    EXPECT_EQ(CaptureStatusOf(other_), CaptureStatus::kFailed);
    capture.Abandon();
    EXPECT_EQ(CaptureStatusOf(stream_), CaptureStatus::kNone);
    EXPECT_EQ(CaptureStatusOf(other_), CaptureStatus::kNone);
  }
}

TEST_F(Captures, AnOpenCaptureMovesAndEndsOnAnyThreadWhileEagerWorkGoesOn) {
  const Buffer captured = Zeros();
  const Buffer eager = Zeros();
  GraphCapture begun = ValueOf(GraphCapture::Begin(stream_));
  ASSERT_OK(Fill(stream_, captured, 1));
  ASSERT_OK(Fill(other_, eager, 2));
  EXPECT_TRUE(HoldsOn(other_, eager, Repeated(2)));
  GraphCapture moved = std::move(begun);
  std::optional<Graph> graph;
  std::thread([&] { graph = ValueOf(moved.End()); }).join();
  EXPECT_ERROR(moved.End(), Code::kInvalidArgument, "already ended");
  ASSERT_OK(graph->Launch(stream_));
  EXPECT_TRUE(Holds(captured, Repeated(1)));
}

TEST_F(Captures, AssigningOverACaptureAbandonsIt) {
  GraphCapture capture = ValueOf(GraphCapture::Begin(stream_));
  capture = ValueOf(GraphCapture::Begin(other_));
  EXPECT_EQ(CaptureStatusOf(stream_), CaptureStatus::kNone);
  EXPECT_EQ(CaptureStatusOf(other_), CaptureStatus::kActive);
}

TEST_F(Captures, FailedThrownAndAbandonedCapturesLeaveNothingBehind) {
  const Buffer input = Holding(Pattern(1));
  const Buffer output = Zeros();
  const size_t reserved = pool_.stats().reserved_bytes;
  const auto start = [&] {
    CheckOk(Fill(stream_, Allocate(3 * kMiB), 1));
    CheckOk(Follow(other_, stream_));
    CheckOk(Fill(other_, output, 0xEE));
  };
  const auto refused = [&] {
    start();
    stream_.Synchronize().IgnoreError();
    EXPECT_ERROR(Fill(stream_, output, 2), Code::kNotAllowedInCapture, "Stream::Synchronize");
    return Error(Code::kInternal, "a later error");
  };
  const auto failing = [&] {
    start();
    return Error(Code::kBadFile, "the body's own");
  };
  const auto throwing = [&]() -> absl::Status {
    const Buffer unwound = Allocate();
    start();
    throw std::runtime_error("thrown");
  };
  for (int i = 0; i < 100; ++i) {
    EXPECT_ERROR(Graph::Capture(stream_, refused), Code::kNotAllowedInCapture,
                 "Stream::Synchronize");
    EXPECT_ERROR(Graph::Capture(stream_, failing), Code::kBadFile, "the body's own");
    EXPECT_THROW(Graph::Capture(stream_, throwing).IgnoreError(), std::runtime_error);
    const GraphCapture abandoned = ValueOf(GraphCapture::Begin(stream_));
    start();
  }
  ASSERT_OK(device_.Synchronize());
  ASSERT_OK(pool_.Trim());
  EXPECT_EQ(pool_.stats().reserved_bytes, reserved);
  EXPECT_TRUE(HoldsOn(other_, output, Repeated(0)));
  ASSERT_OK(Capture([&] { return Copy(stream_, output, input); }).Launch(stream_));
  EXPECT_TRUE(Holds(output, Pattern(1)));
}

TEST_F(Captures, OtherThreadsKeepWorking) {
  const Buffer input = Holding(Pattern(1));
  const Buffer output = Zeros();
  Buffer used_earlier = ValueOf(Buffer::Allocate(other_, kSize));
  Event older = NewEvent();
  ASSERT_OK(Fill(stream_, used_earlier, 1));
  ASSERT_OK(older.Record(stream_));
  const auto meanwhile = [&] {
    EXPECT_NE(CodeOf(older.Query()), Code::kNotAllowedInCapture);
    EXPECT_OK(older.Synchronize());
    EXPECT_OK(older.Query());
    used_earlier.Reset();
    const Buffer grown = ValueOf(Buffer::Allocate(other_, 20 * kMiB));
    EXPECT_OK(Fill(other_, grown, 3));
    EXPECT_TRUE(HoldsOn(other_, grown, Repeated(3, grown.size())));
    EXPECT_OK(pool_.Trim());
    EXPECT_OK(Stream::Create(device_));
    EXPECT_ERROR(device_.Synchronize(), Code::kNotAllowedInCapture, "a capture is open");
  };
  const Graph graph = Capture([&] {
    REPRISE_RETURN_IF_ERROR(Fill(stream_, output, 2));
    std::thread(meanwhile).join();
    return Copy(stream_, output.Slice(0, 8), input.Slice(0, 8));
  });
  EXPECT_EQ(graph.info().nodes, 2U);
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(output.Slice(0, 8), Pattern(1, 8)));
  EXPECT_TRUE(Holds(output.Slice(8, 8), Repeated(2, 8)));
}

TEST_F(Captures, TrimReturnsNothingWhileOneIsOpen) {
  ASSERT_OK(pool_.Reserve(20 * kMiB));
  const GraphCapture capture = ValueOf(GraphCapture::Begin(stream_));
  EXPECT_OK(pool_.Trim());
  EXPECT_EQ(pool_.stats().reserved_bytes, 20 * kMiB);
  EXPECT_EQ(CaptureStatusOf(stream_), CaptureStatus::kActive);
}

TEST_F(Captures, ForkedWorkIsReplayedInOrder) {
  const Buffer input = Zeros();
  const Buffer staged = Zeros();
  const Buffer branch = Zeros();
  const Buffer output = Zeros(2 * kSize);
  const Graph graph = Capture([&] {
    REPRISE_RETURN_IF_ERROR(Copy(stream_, staged, input));
    REPRISE_RETURN_IF_ERROR(Follow(other_, stream_));
    REPRISE_RETURN_IF_ERROR(CopyThroughTemporary(other_, branch, staged));
    REPRISE_RETURN_IF_ERROR(CopyThroughTemporary(stream_, output.Slice(0, kSize), staged));
    REPRISE_RETURN_IF_ERROR(Follow(stream_, other_));
    return Copy(stream_, output.Slice(kSize, kSize), branch);
  });
  for (uint8_t value = 1; value <= 3; ++value) {
    ASSERT_OK(Fill(stream_, input, value));
    ASSERT_OK(graph.Launch(stream_));
    EXPECT_TRUE(Holds(output, Repeated(value, 2 * kSize)));
  }
}

TEST_F(Captures, AForkMayJoinThroughAThirdStreamButMustJoin) {
  const Buffer buffer = Zeros();
  const Stream third = NewStream();
  const auto fork = [&] {
    REPRISE_RETURN_IF_ERROR(Follow(other_, stream_));
    return Fill(other_, buffer, 1);
  };
  const auto work_after_join = [&] {
    REPRISE_RETURN_IF_ERROR(fork());
    REPRISE_RETURN_IF_ERROR(Follow(stream_, other_));
    return Fill(other_, buffer, 2);
  };
  EXPECT_ERROR(Graph::Capture(stream_, fork), Code::kCaptureUnjoined, "Stream::Wait at");
  EXPECT_ERROR(Graph::Capture(stream_, work_after_join), Code::kCaptureUnjoined, "");
  EXPECT_TRUE(HoldsOn(other_, buffer, Repeated(0)));
  const Graph graph = Capture([&] {
    REPRISE_RETURN_IF_ERROR(fork());
    REPRISE_RETURN_IF_ERROR(Follow(third, other_));
    return Follow(stream_, third);
  });
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(buffer, Repeated(1)));
}

TEST_F(Captures, DestroyingAStreamEndsItsCaptureWithAnError) {
  const Buffer buffer = Zeros();
  std::optional<Stream> doomed = NewStream();
  GraphCapture capture = ValueOf(GraphCapture::Begin(*doomed));
  ASSERT_OK(Fill(*doomed, buffer, 1));
  doomed.reset();
  EXPECT_ERROR(capture.End(), Code::kCaptureInvalidated, "destroyed during its capture");
  EXPECT_TRUE(Holds(buffer, Repeated(0)));
}

TEST_F(Captures, ACaptureBeginsBehindQueuedWorkAndOutlivesItsStream) {
  const Buffer buffer = Zeros();
  std::optional<Stream> doomed = NewStream();
  Gate gate(*doomed);
  ASSERT_OK(Fill(*doomed, buffer, 1));
  GraphCapture capture = ValueOf(GraphCapture::Begin(*doomed));
  ASSERT_OK(Fill(*doomed, buffer, 2));
  gate.Open();
  const Graph graph = ValueOf(capture.End());
  EXPECT_TRUE(HoldsOn(*doomed, buffer, Repeated(1)));
  ASSERT_OK(graph.Launch(*doomed));
  doomed.reset();
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(buffer, Repeated(2)));
}

}  // namespace
}  // namespace reprise::test
