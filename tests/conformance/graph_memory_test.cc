// What a graph keeps alive, and what makes it stale.
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

class GraphMemory : public DeviceTest {
 protected:
  // Launches `graph`, which copies Pattern(1) from `source` to `result`, behind a gate. Whatever
  // `let_go` frees, the launch must still see its bytes.
  template <class LetGo>
  void ExpectLaunchOutlives(const Graph& graph, const BufferView& result, BufferView source,
                            LetGo let_go) {
    Gate gate(other_);
    ASSERT_OK(graph.Launch(other_));
    let_go();
    const std::vector<Buffer> canaries = Canaries();
    for (const Buffer& canary : canaries) EXPECT_FALSE(Overlaps(canary, source));
    gate.Open();
    EXPECT_TRUE(Intact(canaries));
    EXPECT_TRUE(Holds(result, Pattern(1)));
    EXPECT_EQ(pool_.stats().pending_bytes, 0U);
  }
};

TEST_F(GraphMemory, AWorkspaceThatGrowsMakesItsGraphStale) {
  const Buffer input = Holding(Pattern(1));
  const Buffer output = Zeros();
  const SourceLocation site = SourceLocation::Current();
  Buffer workspace = ValueOf(Buffer::Allocate(stream_, kSize, site));
  const BufferView old_range = workspace.view();
  const auto body = [&] {
    REPRISE_RETURN_IF_ERROR(Copy(stream_, workspace.Slice(0, kSize), input));
    return Copy(stream_, output, workspace.Slice(0, kSize));
  };
  Graph graph = Capture(body);
  EXPECT_FALSE(graph.stale());
  workspace = Allocate(kSize + 256);
  ASSERT_OK(pool_.Trim());
  const std::vector<Buffer> canaries = Canaries();
  ASSERT_EQ(canaries[0].data(), old_range.data());
  EXPECT_TRUE(graph.stale());
  EXPECT_ERROR(graph.Launch(stream_), Code::kStaleGraph, "4096 bytes from " + Place(site));
  EXPECT_TRUE(Holds(output, Repeated(0)));

  ASSERT_OK(graph.Update(stream_, body));
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(output, Pattern(1)));
  EXPECT_TRUE(Intact(canaries));
}

TEST_F(GraphMemory, PinnedAndDeclaredBuffersCountToo) {
  const Buffer output = Zeros();
  Buffer pinned = Pinned(Pattern(1));
  Buffer declared = Zeros();
  const Graph first = Capture([&] { return Copy(stream_, output, pinned); });
  const Graph second = Capture([&] { return Use(stream_, declared); });
  pinned.Reset();
  EXPECT_TRUE(first.stale());
  EXPECT_FALSE(second.stale());
  declared.Reset();
  EXPECT_TRUE(second.stale());
}

TEST_F(GraphMemory, ABufferFreedUnderALaunchWaitsForIt) {
  const Buffer result = Zeros();
  Buffer source = Holding(Pattern(1));
  const Graph graph = Capture([&] { return Copy(stream_, result, source); });
  ExpectLaunchOutlives(graph, result, source, [&] { source.Reset(); });
}

TEST_F(GraphMemory, SoDoesOneFreedAfterItsGraph) {
  const Buffer result = Zeros();
  Buffer source = Holding(Pattern(1));
  std::optional<Graph> graph = Capture([&] { return Copy(stream_, result, source); });
  ExpectLaunchOutlives(*graph, result, source, [&] {
    graph.reset();
    source.Reset();
  });
}

TEST_F(GraphMemory, SoDoesOneThatWasKeptWithoutBeingDeclared) {
  const Buffer result = Zeros();
  Buffer source = Holding(Pattern(1));
  const BufferView raw = BufferView::Foreign(device_, source.data(), kSize);
  std::optional<Graph> graph = Capture([&] { return Copy(stream_, result, raw); });
  graph->Keep(std::move(source));
  EXPECT_EQ(graph->info().foreign_views, 1U);
  ExpectLaunchOutlives(*graph, result, raw, [&] { graph.reset(); });
}

TEST_F(GraphMemory, KeptBuffersLiveAsLongAsTheGraphThroughUpdates) {
  const Buffer result = Zeros();
  Buffer source = Holding(Pattern(1));
  const auto body = [&, view = source.view()] { return Copy(stream_, result, view); };
  std::optional<Graph> graph = Capture(body);
  graph->Keep(std::move(source));
  graph->Keep(Buffer());
  ASSERT_OK(graph->Update(stream_, body));
  EXPECT_EQ(graph->info().owned_bytes, kSize);
  EXPECT_EQ(graph->info().tracked_buffers, 1U);
  ASSERT_OK(graph->Launch(stream_));
  EXPECT_TRUE(Holds(result, Pattern(1)));
  EXPECT_EQ(pool_.stats().allocated_bytes, 2 * kSize);
  graph.reset();
  EXPECT_EQ(pool_.stats().allocated_bytes, kSize);
}

TEST_F(GraphMemory, ThingsDestroyedDuringACaptureAreReleasedWhenItIsSafe) {
  for (const bool from_another_thread : {false, true}) {
    const Buffer result = Zeros();
    Buffer source = Holding(Pattern(1));
    auto token = std::make_shared<int>();
    const std::weak_ptr<int> older_is_alive = token;
    std::optional<Graph> older =
        Capture([&] { return stream_.LaunchHostFunction([held = std::move(token)] {}); });
    ASSERT_OK(older->Launch(stream_));
    ASSERT_OK(stream_.Synchronize());
    const Graph bystander = Capture([&] { return Use(stream_, source); });
    const auto drop = [&] {
      older.reset();
      source.Reset();
    };
    std::optional<Graph> graph = Capture([&] {
      REPRISE_RETURN_IF_ERROR(Copy(stream_, result, source));
      from_another_thread ? std::thread(drop).join() : drop();
      EXPECT_FALSE(older_is_alive.expired());
      return absl::OkStatus();
    });
    ASSERT_OK(device_.Synchronize());
    EXPECT_TRUE(older_is_alive.expired());
    EXPECT_TRUE(bystander.stale());
    EXPECT_EQ(graph->info().owned_bytes, kSize);
    EXPECT_EQ(graph->info().tracked_buffers, 1U);
    {
      const std::vector<Buffer> canaries = Canaries();
      ASSERT_OK(graph->Launch(stream_));
      EXPECT_TRUE(Holds(result, Pattern(1)));
      EXPECT_TRUE(Intact(canaries));
    }
    EXPECT_EQ(pool_.stats().allocated_bytes, 2 * kSize);
    graph.reset();
    EXPECT_EQ(pool_.stats().allocated_bytes, kSize);
  }
}

TEST_F(GraphMemory, ABufferFreedUnderTwoCapturesLastsAsLongAsEither) {
  const Buffer result = Zeros();
  Buffer source = Holding(Pattern(1));
  GraphCapture abandoned = ValueOf(GraphCapture::Begin(other_));
  GraphCapture capture = ValueOf(GraphCapture::Begin(stream_));
  ASSERT_OK(Use(other_, source));
  ASSERT_OK(Copy(stream_, result, source));
  source.Reset();
  abandoned.Abandon();
  const Graph graph = ValueOf(capture.End());
  const std::vector<Buffer> canaries = Canaries();
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(result, Pattern(1)));
}

TEST_F(GraphMemory, AHostFunctionOutlivesItsGraphWhileALaunchIsQueued) {
  const RunCounter counter;
  std::optional<Graph> graph = Capture([&] { return counter.Count(stream_); });
  Gate gate(stream_);
  ASSERT_OK(graph->Launch(stream_));
  graph.reset();
  gate.Open();
  ASSERT_OK(stream_.Synchronize());
  EXPECT_EQ(counter.runs(), 1);
}

TEST_F(GraphMemory, DestroyingAGraphWaitsForNoOtherStream) {
  const Buffer buffer = Zeros();
  std::optional<Graph> graph = Capture([&] {
    REPRISE_RETURN_IF_ERROR(Follow(other_, stream_));
    REPRISE_RETURN_IF_ERROR(Fill(other_, buffer.Slice(0, 8), 1));
    REPRISE_RETURN_IF_ERROR(Fill(stream_, buffer.Slice(8, kSize - 8), 1));
    return Follow(stream_, other_);
  });
  ASSERT_OK(graph->Launch(stream_));
  ASSERT_OK(stream_.Synchronize());
  const Gate gate(other_);
  graph.reset();
  ASSERT_OK(stream_.Synchronize());
  EXPECT_ERROR(other_.Query(), Code::kEventNotReady, "");
}

TEST_F(GraphMemory, AnUpdateChangesLaterLaunchesOnly) {
  const Buffer buffer = Zeros(3 * kSize);
  const auto part = [&](size_t i) { return buffer.Slice(i * kSize, kSize); };
  Graph graph = Capture([&] { return Fill(stream_, part(0), 1); });
  Gate gate(stream_);
  ASSERT_OK(graph.Launch(stream_));
  ASSERT_OK(graph.Update(stream_, [&] { return Fill(stream_, part(1), 2); }));
  gate.Open();
  ASSERT_OK(graph.Launch(stream_));
  // Another shape, which no executable can take in place.
  ASSERT_OK(graph.Update(stream_, [&] { return CopyThroughTemporary(stream_, part(2), part(1)); }));
  EXPECT_EQ(graph.info().nodes, 2U);
  ASSERT_OK(graph.Launch(other_));
  EXPECT_TRUE(HoldsOn(other_, part(0), Repeated(1)));
  EXPECT_TRUE(HoldsOn(other_, buffer.Slice(kSize, 2 * kSize), Repeated(2, 2 * kSize)));
}

TEST_F(GraphMemory, AnUpdateReplacesHostFunctionsAndForgetsOldBuffers) {
  const RunCounter counters[2];
  Buffer buffers[] = {Zeros(), Zeros()};
  int version = 0;
  const auto body = [&] {
    REPRISE_RETURN_IF_ERROR(Fill(stream_, buffers[version], 1));
    return counters[version].Count(stream_);
  };
  Graph graph = Capture(body);
  ASSERT_OK(graph.Launch(stream_));
  version = 1;
  ASSERT_OK(graph.Update(stream_, body));
  buffers[0].Reset();
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(buffers[1], Repeated(1)));
  EXPECT_EQ(counters[0].runs(), 1);
  EXPECT_EQ(counters[1].runs(), 1);
}

TEST_F(GraphMemory, AViewThatASectionWasGivenDiesWithTheGraph) {
  Buffer buffer = Zeros();
  BufferView stashed;
  const auto stash = [&](StreamView, absl::Span<const BufferView> views) {
    stashed = views[0];
    return absl::OkStatus();
  };
  std::optional<Graph> graph = Capture([&] {
    absl::Status status = EagerSection(stream_, "Stash", {buffer}, stash);
    buffer.Reset();
    return status;
  });
  ASSERT_OK(graph->Launch(stream_));
  graph.reset();
  const Buffer successor = Holding(Pattern(1));
  ASSERT_EQ(successor.data(), stashed.data());
  EXPECT_ERROR(Fill(stream_, stashed, 2), Code::kUseAfterFree, "");
  EXPECT_TRUE(Holds(successor, Pattern(1)));
}

TEST_F(GraphMemory, AFailedUpdateChangesNothing) {
  const Buffer buffer = Zeros();
  Graph graph = Capture([&] { return Fill(stream_, buffer, 1); });
  const auto failing = [&] {
    REPRISE_RETURN_IF_ERROR(Fill(stream_, buffer, 2));
    return stream_.Synchronize();
  };
  EXPECT_ERROR(graph.Update(stream_, failing), Code::kNotAllowedInCapture, "Synchronize");
  ASSERT_OK(graph.Launch(stream_));
  EXPECT_TRUE(Holds(buffer, Repeated(1)));
}

TEST_F(GraphMemory, FreeingByPointerInABodyWaitsForTheStreamThatItNames) {
  for (const bool capturing : {false, true}) {
    ASSERT_OK(device_.Synchronize());
    void* const data = ValueOf(pool_.Allocate(stream_, kSize));
    const Gate gate(other_);
    const auto body = [&] {
      EXPECT_OK(pool_.Free(other_, data));
      return Error(Code::kUnavailable, "given up");
    };
    EXPECT_ERROR(Graph::Capture(capturing ? other_ : stream_, body), Code::kUnavailable, "");
    EXPECT_EQ(pool_.stats().pending_bytes, kSize);
  }
}

}  // namespace
}  // namespace reprise::test
