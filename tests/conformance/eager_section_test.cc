// Work that runs between a graph's segments.
#include <atomic>
#include <stdexcept>
#include <thread>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

using Views = absl::Span<const BufferView>;

// Work that no capture could hold: it reads the device, and writes what depends on that.
absl::Status IncrementOnHost(StreamView stream, Views views) {
  Bytes bytes(views[0].size());
  REPRISE_RETURN_IF_ERROR(Download(stream, bytes.data(), views[0]));
  for (uint8_t& byte : bytes) ++byte;
  return Upload(stream, views[0], bytes.data());
}

absl::Status Increment(StreamView stream, const BufferView& view) {
  return EagerSection(stream, "Increment", {view}, IncrementOnHost);
}

class EagerSections : public DeviceTest {
 protected:
  absl::Status AddTwo(const BufferView& output, const BufferView& input) const {
    REPRISE_ASSIGN_OR_RETURN(const Buffer temporary, Buffer::Allocate(stream_, 2 * kSize));
    const BufferView half = temporary.Slice(kSize, kSize);
    REPRISE_RETURN_IF_ERROR(Copy(stream_, half, input));
    for (int i = 0; i < 2; ++i) REPRISE_RETURN_IF_ERROR(Increment(stream_, half));
    return Copy(stream_, output, half);
  }
};

TEST_F(EagerSections, RunAtEachReplayOverTemporariesInAnArenaOrNot) {
  const Buffer input = Zeros();
  const Buffer output = Zeros();
  const Arena arena = ValueOf(Arena::Create(device_, kMiB));
  for (const Arena* shared : {static_cast<const Arena*>(nullptr), &arena}) {
    const Graph graph = Capture([&] { return AddTwo(output, input); }, {shared});
    EXPECT_EQ(graph.info().eager_sections, 2U);
    EXPECT_EQ(graph.info().nodes, 2U);
    for (const StreamView stream : {StreamView(stream_), StreamView(other_)}) {
      const uint8_t value = stream == stream_ ? 10 : 20;
      ASSERT_OK(Fill(stream, input, value));
      ASSERT_OK(graph.Launch(stream));
      EXPECT_TRUE(HoldsOn(stream, output, Repeated(value + 2)));
    }
  }
}

TEST_F(EagerSections, GiveTheSameEagerlyAndThroughACache) {
  const Buffer value = Zeros();
  GraphCache cache({GraphMode::kOn});
  for (int i = 0; i < 5; ++i) {
    ASSERT_OK(cache.Run(stream_, {}, [&] { return AddTwo(value, value); }));
  }
  EXPECT_TRUE(Holds(value, Repeated(10)));
  EXPECT_EQ(cache.stats().replays, 4U);
}

TEST_F(EagerSections, ABufferFreedInTheCaptureStaysUsableAndOneFreedLaterIsStale) {
  Buffer counter = Zeros();
  Buffer output = Zeros();
  const Graph graph = Capture([&] {
    REPRISE_RETURN_IF_ERROR(Increment(stream_, counter));
    REPRISE_RETURN_IF_ERROR(Copy(stream_, output, counter));
    counter.Reset();
    return absl::OkStatus();
  });
  const auto canaries = Canaries();
  for (int i = 0; i < 3; ++i) ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(output, Repeated(3)));
  EXPECT_TRUE(Intact(canaries));
  output.Reset();
  EXPECT_ERROR(graph.Launch(stream_), Code::kStaleGraph, "freed");
}

TEST_F(EagerSections, ForksAndEventsCarryAcrossTheCut) {
  const Buffer left = Zeros();
  const Buffer right = Zeros();
  const Buffer copy = Zeros();
  const Stream late = NewStream();
  Event filled = NewEvent();
  const Graph graph = Capture([&] {
    REPRISE_RETURN_IF_ERROR(Follow(other_, stream_));
    REPRISE_RETURN_IF_ERROR(Fill(other_, left, 5));
    REPRISE_RETURN_IF_ERROR(filled.Record(other_));
    REPRISE_RETURN_IF_ERROR(Increment(stream_, right));
    REPRISE_RETURN_IF_ERROR(late.Wait(filled));
    REPRISE_RETURN_IF_ERROR(Copy(late, copy, left));
    REPRISE_RETURN_IF_ERROR(Follow(other_, late));
    REPRISE_RETURN_IF_ERROR(Increment(other_, copy));
    return Follow(stream_, other_);
  });
  for (int i = 0; i < 2; ++i) ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(copy, Repeated(6)));
  EXPECT_TRUE(Holds(right, Repeated(2)));
  EXPECT_EQ(CaptureStatusOf(other_), CaptureStatus::kNone);
}

TEST_F(EagerSections, AFailureOrThrowStopsTheReplayAndTheNextOneWorks) {
  const Buffer output = Zeros();
  enum { kFail, kThrow, kRelaunch, kSucceed } behaviour = kFail;
  std::optional<Graph> graph;
  graph = Capture([&] {
    REPRISE_RETURN_IF_ERROR(EagerSection(stream_, "Exchange", {}, [&](StreamView stream, Views) {
      if (behaviour == kThrow) throw std::runtime_error("thrown");
      if (behaviour == kRelaunch) return graph->Launch(stream);
      return behaviour == kFail ? Error(Code::kUnavailable, "no peer") : absl::OkStatus();
    }));
    return Fill(stream_, output, 1);
  });
  EXPECT_ERROR(graph->Launch(stream_), Code::kUnavailable, "Exchange at ");
  behaviour = kThrow;
  EXPECT_THROW(graph->Launch(stream_).IgnoreError(), std::runtime_error);
  behaviour = kRelaunch;
  EXPECT_ERROR(graph->Launch(stream_), Code::kInvalidArgument, "cannot launch");
  EXPECT_TRUE(Holds(output, Repeated(0)));
  behaviour = kSucceed;
  ASSERT_OK(graph->Launch(stream_));
  EXPECT_TRUE(Holds(output, Repeated(1)));
}

TEST_F(EagerSections, OneThatFreesALaterSegmentsBufferStopsTheReplay) {
  Buffer later = Zeros();
  const Graph graph = Capture([&] {
    REPRISE_RETURN_IF_ERROR(EagerSection(stream_, "Free", {}, [&](StreamView, Views) {
      later.Reset();
      return absl::OkStatus();
    }));
    return Fill(stream_, later, 1);
  });
  EXPECT_ERROR(graph.Launch(stream_), Code::kStaleGraph, "freed");
  EXPECT_TRUE(Intact(Canaries()));
}

TEST_F(EagerSections, AnotherGraphOfTheArenaNeverRunsInsideTheCut) {
  const Buffer value = Zeros();
  const Buffer source = Holding(Repeated(99, 2 * kSize));
  const Buffer sink = Zeros(2 * kSize);
  const Arena arena = ValueOf(Arena::Create(device_, 2 * kSize));
  const Graph add = Capture([&] { return AddTwo(value, value); }, {&arena});
  const Graph overwrite =
      Capture([&] { return CopyThroughTemporary(stream_, sink, source); }, {&arena});
  std::atomic<bool> done{false};
  std::thread rival([&] {
    while (!done) {
      EXPECT_OK(overwrite.Launch(other_));
      EXPECT_OK(other_.Synchronize());
    }
  });
  for (int i = 0; i < 40; ++i) EXPECT_OK(add.Launch(stream_));
  done = true;
  rival.join();
  EXPECT_TRUE(Holds(value, Repeated(80)));
}

TEST_F(EagerSections, AnUpdateMayAddAndDropThemAndAnAbandonedCaptureLeavesNothing) {
  const Buffer value = Zeros();
  Graph graph = Capture([&] { return Fill(stream_, value, 1); });
  ASSERT_OK(graph.Launch(stream_));
  ASSERT_OK(graph.Update(stream_, [&] { return AddTwo(value, value); }));
  {
    const GraphCapture abandoned = ValueOf(GraphCapture::Begin(stream_));
    ASSERT_OK(AddTwo(value, value));
  }
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(value, Repeated(3)));
  ASSERT_OK(graph.Update(stream_, [&] { return Fill(stream_, value, 7); }));
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(value, Repeated(7)));
  EXPECT_ERROR(EagerSection(stream_, "Empty", {}, nullptr), Code::kInvalidArgument, "empty");
}

}  // namespace
}  // namespace reprise::test
