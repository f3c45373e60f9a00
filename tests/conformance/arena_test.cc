// Temporaries, outputs and the arenas that graphs share.
#include <optional>
#include <vector>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

class Arenas : public DeviceTest {
 protected:
  Arena NewArena(size_t bytes) const { return ValueOf(Arena::Create(device_, bytes)); }
  Graph Relay(const BufferView& dst, const BufferView& src, const Arena* arena) const {
    return Capture([&] { return CopyThroughTemporary(stream_, dst, src); }, {arena});
  }
};

TEST_F(Arenas, ATemporaryIsReusedWithinItsGraphAndCountedExactly) {
  const Buffer input = Holding(Pattern(1));
  const Buffer output = Zeros();
  const auto body = [&] {
    const Buffer held = Allocate(1000);
    REPRISE_RETURN_IF_ERROR(Copy(stream_, held, input.Slice(0, 1000)));
    for (int i = 0; i < 10; ++i) REPRISE_RETURN_IF_ERROR(Fill(stream_, Allocate(), 7));
    return Copy(stream_, output.Slice(0, 1000), held);
  };
  constexpr size_t kNeeded = 1024 + kSize;
  const size_t capacity_and_owned[][2] = {{0, kNeeded}, {1024, kSize}, {kNeeded, 0}};
  for (const auto& [capacity, owned] : capacity_and_owned) {
    const Arena arena = NewArena(capacity);
    const Graph graph = Capture(body, {&arena});
    EXPECT_EQ(graph.info().arena_bytes, kNeeded);
    EXPECT_EQ(graph.info().owned_bytes, owned);
    EXPECT_EQ(pool_.stats().allocated_bytes, 2 * kSize + kNeeded);
    const std::vector<Buffer> canaries = Canaries();
    ASSERT_OK(Fill(stream_, output, 0));
    ASSERT_OK(graph.Launch(stream_));
    EXPECT_TRUE(Holds(output.Slice(0, 1000), Pattern(1, 1000)));
    EXPECT_TRUE(Intact(canaries));
  }
}

TEST_F(Arenas, ParallelBranchesShareNoTemporaryUntilTheyJoin) {
  const Arena roomy = NewArena(kMiB);
  for (const Arena* arena : {&roomy, static_cast<const Arena*>(nullptr)}) {
    const auto body = [&] {
      Buffer lent = Allocate();
      REPRISE_RETURN_IF_ERROR(Follow(other_, stream_));
      REPRISE_RETURN_IF_ERROR(Fill(other_, lent, 1));
      const BufferView first = lent;
      lent.Reset();
      const BufferView second = Allocate().view();
      EXPECT_FALSE(Overlaps(second, first));
      EXPECT_FALSE(Overlaps(ValueOf(Buffer::Allocate(other_, kSize)), second));
      REPRISE_RETURN_IF_ERROR(Follow(stream_, other_));
      EXPECT_EQ(Allocate().data(), first.data());
      return absl::OkStatus();
    };
    EXPECT_OK(Graph::Capture(stream_, body, {arena}));
  }
}

TEST_F(Arenas, ManyGraphsCostAsMuchAsTheLargestAndKeepTheArenaAlive) {
  const Buffer input = Holding(Pattern(1, 20 * kKiB));
  const Buffer output = Zeros(20 * kKiB);
  std::vector<Graph> graphs;
  {
    const Arena arena = NewArena(20 * kKiB);
    for (size_t size = kKiB; size <= 20 * kKiB; size += kKiB) {
      graphs.push_back(Relay(output.Slice(0, size), input.Slice(0, size), &arena));
    }
  }
  EXPECT_EQ(pool_.stats().allocated_bytes, 60 * kKiB);
  for (const Graph& graph : graphs) ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(output, Pattern(1, 20 * kKiB)));
}

TEST_F(Arenas, EitherOfTwoGraphsSurvivesTheOther) {
  const Buffer input = Holding(Pattern(1));
  for (int round = 0; round < 100; ++round) {
    const Buffer outputs[] = {Zeros(), Zeros()};
    std::optional<Arena> arena = NewArena(round % 4 < 2 ? kSize : 0);
    std::optional<Graph> graphs[] = {Relay(outputs[0], input, &*arena),
                                     Relay(outputs[1], input, &*arena)};
    arena.reset();
    const int survivor = round % 2;
    graphs[1 - survivor].reset();
    ASSERT_OK(pool_.Trim());
    const std::vector<Buffer> canaries = Canaries();
    ASSERT_OK(graphs[survivor]->Launch(stream_));
    ASSERT_TRUE(Holds(outputs[survivor], Pattern(1)));
    ASSERT_TRUE(Intact(canaries));
    ASSERT_EQ(pool_.stats().allocated_bytes, (4 + canaries.size()) * kSize);
  }
}

TEST_F(Arenas, GrowthMakesOnlyGraphsWithTemporariesInItStale) {
  const Buffer input = Holding(Pattern(1));
  const Buffer output = Zeros();
  const Arena arena = NewArena(kSize);
  const Graph with = Relay(output, input, &arena);
  const Graph without = Capture([&] { return Fill(stream_, output, 1); }, {&arena});
  ASSERT_OK(arena.Reserve(kSize / 2));
  EXPECT_ERROR(arena.Reserve(SIZE_MAX), Code::kOutOfMemory, "");
  EXPECT_EQ(arena.capacity(), kSize);
  EXPECT_FALSE(with.stale());
  ASSERT_OK(Arena(arena).Reserve(kSize + 256));
  EXPECT_EQ(arena.capacity(), kSize + 256);
  EXPECT_ERROR(with.Launch(stream_), Code::kStaleGraph, "capture again");
  EXPECT_OK(without.Launch(stream_));
}

TEST_F(Arenas, GrowthDuringACaptureLeavesThatGraphWhole) {
  const Buffer input = Holding(Pattern(1));
  for (const bool used_before : {false, true}) {
    const Buffer output = Zeros();
    const Arena arena = NewArena(kSize);
    const auto body = [&] {
      if (used_before) REPRISE_RETURN_IF_ERROR(Fill(stream_, Allocate(), 1));
      REPRISE_RETURN_IF_ERROR(arena.Reserve(2 * kSize));
      return CopyThroughTemporary(stream_, output, input);
    };
    const Graph graph = Capture(body, {&arena});
    const std::vector<Buffer> canaries = Canaries();
    ASSERT_OK(graph.Launch(stream_));
    EXPECT_TRUE(Holds(output, Pattern(1)));
    EXPECT_TRUE(Intact(canaries));
  }
}

TEST_F(Arenas, LaunchesThatShareMemoryRunOneAfterAnother) {
  const Buffer inputs[] = {Holding(Pattern(1)), Holding(Pattern(2))};
  const Buffer outputs[] = {Zeros(), Zeros()};
  const Arena arena = NewArena(kSize);
  const Graph graphs[] = {Relay(outputs[0], inputs[0], &arena),
                          Relay(outputs[1], inputs[1], &arena)};
  for (const Graph& second : graphs) {
    Gate gate(stream_);
    ASSERT_OK(graphs[0].Launch(stream_));
    Event first_done = NewEvent();
    ASSERT_OK(first_done.Record(stream_));
    ASSERT_OK(second.Launch(other_));
    EXPECT_ERROR(other_.Query(), Code::kEventNotReady, "");
    gate.Open();
    ASSERT_OK(other_.Synchronize());
    EXPECT_OK(first_done.Query());
  }
  EXPECT_TRUE(Holds(outputs[0], Pattern(1)));
  EXPECT_TRUE(Holds(outputs[1], Pattern(2)));
}

TEST_F(Arenas, AnOutputIsSafeFromOtherGraphsInAnyOrder) {
  const Arena arena = NewArena(kMiB);
  const Graph scribbler = Capture([&] { return Fill(stream_, Allocate(kMiB), 1); }, {&arena});
  Buffer output;
  const auto body = [&] {
    REPRISE_ASSIGN_OR_RETURN(output, Buffer::AllocateOutput(stream_, kSize));
    return Fill(stream_, output, 2);
  };
  const Graph producer = Capture(body, {&arena});
  ASSERT_OK(producer.Launch(stream_));
  ASSERT_OK(scribbler.Launch(stream_));
  EXPECT_TRUE(Holds(output, Repeated(2)));
  output.Reset();
  EXPECT_TRUE(producer.stale());
}

TEST_F(Arenas, ATemporaryMayNotLeaveItsCapture) {
  Buffer escaped;
  const SourceLocation site = SourceLocation::Current();
  const auto body = [&] {
    REPRISE_ASSIGN_OR_RETURN(escaped, Buffer::Allocate(stream_, kSize, site));
    return Fill(stream_, escaped, 1);
  };
  EXPECT_ERROR(Graph::Capture(stream_, body), Code::kEscapedTemporary, Place(site));
  const std::vector<Buffer> canaries = Canaries();
  EXPECT_ERROR(Fill(stream_, escaped, 2), Code::kUseAfterFree, "capture");
  escaped.Reset();
  EXPECT_EQ(pool_.stats().live_blocks, canaries.size());
  EXPECT_TRUE(Intact(canaries));

  const GraphCapture capture = ValueOf(GraphCapture::Begin(stream_));
  EXPECT_ERROR(Fill(other_, Allocate(), 3), Code::kEscapedTemporary, "AllocateOutput");
}

TEST_F(Arenas, BarePointersAreTemporariesToo) {
  const Buffer input = Holding(Pattern(1));
  const Buffer output = Zeros();
  const Graph graph = Capture([&] {
    REPRISE_ASSIGN_OR_RETURN(void* const data, pool_.Allocate(stream_, kSize));
    REPRISE_ASSIGN_OR_RETURN(const BufferView view, pool_.ViewOf(data, kSize));
    REPRISE_RETURN_IF_ERROR(Copy(stream_, view, input));
    REPRISE_RETURN_IF_ERROR(Copy(stream_, output, view));
    return pool_.Free(stream_, data);
  });
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(output, Pattern(1)));
}

TEST_F(Arenas, APointerThatEscapedDoesNotHideALaterBlock) {
  char* escaped = nullptr;
  const auto body = [&] {
    const Buffer ahead = Allocate();
    escaped = static_cast<char*>(ValueOf(pool_.Allocate(stream_, kSize)));
    return absl::OkStatus();
  };
  EXPECT_ERROR(Graph::Capture(stream_, body), Code::kEscapedTemporary, "");
  void* const data = ValueOf(pool_.Allocate(stream_, 3 * kSize));
  ASSERT_EQ(static_cast<char*>(data) + kSize, escaped);
  EXPECT_OK(Fill(stream_, ValueOf(pool_.ViewOf(escaped, 8)), 1));
  EXPECT_OK(pool_.Free(stream_, data));
}

TEST_F(Arenas, TwoOpenCapturesNeverShareABarePointer) {
  const Arena arena = NewArena(kSize);
  GraphCapture first = ValueOf(GraphCapture::Begin(stream_, {&arena}));
  GraphCapture second = ValueOf(GraphCapture::Begin(other_, {&arena}));
  void* const data = ValueOf(pool_.Allocate(stream_, kSize));
  EXPECT_ERROR(pool_.Allocate(other_, kSize), Code::kNotAllowedInCapture, "shares its arena");
  EXPECT_ERROR(second.End(), Code::kNotAllowedInCapture, "shares its arena");
  EXPECT_OK(pool_.Free(stream_, data));
  EXPECT_OK(first.End());
}

}  // namespace
}  // namespace reprise::test
