// Seeing what a graph holds, finding keys that fall short, and a cache that measures its replays.
#include <chrono>
#include <cstdlib>
#include <functional>
#include <thread>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Inspection : public DeviceTest {
 protected:
  static GraphCache CheckingCache() {
    GraphCacheOptions options;
    options.check_keys = true;
    return GraphCache(options);
  }

  // The result of a hit after `change`, where the key names nothing.
  absl::Status HitAfter(Graph::Body body, const std::function<void()>& change) const {
    GraphCache cache = CheckingCache();
    for (int i = 0; i < 4; ++i) EXPECT_OK(cache.Run(stream_, {}, body));
    EXPECT_EQ(cache.stats().replays, 3U);
    change();
    return cache.Run(stream_, {}, body);
  }
};

TEST_F(Inspection, DotShowsCallsBuffersAndOnlyDirectOrder) {
  const SourceLocation site = SourceLocation::Current();
  const Buffer buffer = ValueOf(Buffer::Allocate(stream_, kSize, site));
  const Graph graph = Capture([&] {
    REPRISE_RETURN_IF_ERROR(Fill(stream_, buffer, 0));
    REPRISE_RETURN_IF_ERROR(Follow(other_, stream_));
    REPRISE_RETURN_IF_ERROR(Fill(other_, buffer.Slice(0, 16), 1));
    REPRISE_RETURN_IF_ERROR(Fill(stream_, buffer.Slice(16, 16), 2));
    REPRISE_RETURN_IF_ERROR(Follow(stream_, other_));
    return Enqueue(stream_, "a \"name\" \\N &lt;\r\n}", {}, [](void*) { return absl::OkStatus(); });
  });
  const std::string dot = graph.ToDot();
  for (const char* edge :
       {"call0 -> call1;", "call0 -> call2;", "call1 -> call3;", "call2 -> call3;"}) {
    EXPECT_THAT(dot, HasSubstr(edge));
  }
  EXPECT_THAT(dot, Not(HasSubstr("call1 -> call2")));
  EXPECT_THAT(dot, Not(HasSubstr("call0 -> call3")));
  EXPECT_THAT(dot, HasSubstr("4096 bytes of the buffer from " + Place(site)));
  EXPECT_THAT(dot, HasSubstr(R"([label="a \"name\" \\N &amp;lt; \n} at )"));
}

TEST_F(Inspection, AScalarThatTheKeyLeftOutIsReportedWithItsCallAndNothingRuns) {
  const Buffer buffer = Zeros();
  uint8_t value = 1;
  const SourceLocation call = SourceLocation::Current();
  const auto change = [&] {
    value = 2;
    CheckOk(Fill(stream_, buffer, 9));
  };
  EXPECT_ERROR(HitAfter([&] { return Fill(stream_, buffer, value, call); }, change),
               Code::kIncompleteKey, "Fill at " + Place(call) + " now has another scalar");
  EXPECT_TRUE(Holds(buffer, Repeated(9)));
}

TEST_F(Inspection, SoAreABufferAnOffsetAndABranch) {
  const Buffer first = Zeros(2 * kSize);
  const Buffer second = Zeros();
  const Buffer output = Zeros();
  BufferView input;
  const auto copy = [&] { return CopyThroughTemporary(stream_, output, input); };
  for (const BufferView& changed : {second.view(), first.Slice(kSize, kSize)}) {
    input = first.Slice(0, kSize);
    EXPECT_ERROR(HitAfter(copy, [&] { input = changed; }), Code::kIncompleteKey,
                 "other memory as buffer 2");
  }
  int copies = 1;
  const auto repeat = [&] {
    for (int i = 0; i < copies; ++i) REPRISE_RETURN_IF_ERROR(copy());
    return absl::OkStatus();
  };
  EXPECT_ERROR(HitAfter(repeat, [&] { copies = 2; }), Code::kIncompleteKey,
               "where the graph has nothing more");
  EXPECT_OK(HitAfter(repeat, [] {}));
}

TEST_F(Inspection, WorkThatDoesNotDescribeItselfIsReportedAsUnchecked) {
  GraphCache cache = CheckingCache();
  int scale = 1;
  const auto nothing = [](void*) { return absl::OkStatus(); };
  const auto described = [&] {
    return Enqueue(
        stream_, "Described", {}, [&] { return GraphKey(scale); }, nothing);
  };
  for (int i = 0; i < 3; ++i) ASSERT_OK(cache.Run(stream_, {0}, described));
  EXPECT_EQ(cache.stats().unchecked, "");
  scale = 2;
  EXPECT_ERROR(cache.Run(stream_, {0}, described), Code::kIncompleteKey, "Described at ");

  const auto opaque = [&] {
    static_cast<void>(stream_.native_handle());
    return Enqueue(stream_, "Opaque", {}, nothing);
  };
  for (int i = 0; i < 3; ++i) ASSERT_OK(cache.Run(stream_, {1}, opaque));
  EXPECT_THAT(cache.stats().unchecked, HasSubstr("the arguments of Opaque at "));
  EXPECT_THAT(cache.stats().unchecked, HasSubstr("native stream"));
}

TEST_F(Inspection, TheEnvironmentTurnsCheckingOn) {
  setenv("REPRISE_CHECK_GRAPHS", "1", /*overwrite=*/1);
  GraphCache cache;
  unsetenv("REPRISE_CHECK_GRAPHS");
  const Buffer buffer = Zeros();
  for (int i = 0; i < 2; ++i) {
    ASSERT_OK(cache.Run(stream_, {}, [&] { return Fill(stream_, buffer, 1); }));
  }
  EXPECT_ERROR(cache.Run(stream_, {}, [&] { return Fill(stream_, buffer, 2); }),
               Code::kIncompleteKey, "add what changed");
}

// The body stands in for a device with slow graphs: only its replays carry a long delay.
TEST_F(Inspection, AKeyWhoseReplayIsSlowerGoesBackToEagerAndSaysWhy) {
  const RunCounter counter;
  std::atomic<bool> slow{false};
  const auto body = [&] {
    REPRISE_RETURN_IF_ERROR(counter.Count(stream_));
    if (CaptureStatusOf(stream_) == CaptureStatus::kNone) return absl::OkStatus();
    return stream_.LaunchHostFunction([&] {
      if (slow) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    });
  };
  GraphCache cache;
  for (int run = 1; run <= 100; ++run) {
    slow = run > 64;
    ASSERT_OK(cache.Run(stream_, {}, body));
    ASSERT_OK(stream_.Synchronize());
  }
  EXPECT_EQ(counter.runs(), 100);
  EXPECT_THAT(cache.stats().eager_reason, HasSubstr("replay measured slower"));
  EXPECT_EQ(cache.stats().graphs, 0U);
}

}  // namespace
}  // namespace reprise::test
