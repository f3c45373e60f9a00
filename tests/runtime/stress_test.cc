// Threads that share a device, its pools, a graph and an arena.
#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "conformance/fixture.h"

namespace reprise::test {
namespace {

class Stress : public DeviceTest {
 protected:
  static constexpr int kThreads = 6;

  // Calls work(stream, value) on every thread, round after round, while another thread keeps
  // calling `meddle`. No two threads ever have the same value.
  template <class Work, class Meddle>
  void RunThreads(int rounds, Work work, Meddle meddle) const {
    std::atomic<int> finished_rounds{0};
    std::vector<std::thread> threads;
    threads.reserve(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        Stream stream = NewStream();
        for (int round = 0; round < rounds; ++round, ++finished_rounds) {
          if (round % 32 == 31) stream = NewStream();
          work(stream, static_cast<uint8_t>(round % 32 * kThreads + thread));
        }
      });
    }
    for (int seen = 0; seen < rounds * kThreads; seen = finished_rounds) {
      meddle();
      while (finished_rounds == seen) std::this_thread::yield();
    }
    for (std::thread& thread : threads) thread.join();
  }

  void TrimBothPools() const {
    for (const Pool& pool : {pool_, device_.pinned_pool()}) {
      EXPECT_OK(pool.Trim());
      const PoolStats stats = pool.stats();
      EXPECT_LE(stats.allocated_bytes + stats.pending_bytes, stats.reserved_bytes);
    }
  }
};

TEST_F(Stress, BuffersPassBetweenThreadsAndAreFreedInUse) {
  struct Parcel {
    Buffer buffer;
    Event filled;
    uint8_t value;
  };
  std::mutex mutex;
  Parcel mailbox = {Zeros(), NewEvent(), 0};
  const auto work = [&](StreamView stream, uint8_t value) {
    const size_t size = value % 16 == 0 ? kMiB + value : 100 * (value + size_t{1});
    Parcel parcel = {ValueOf(Buffer::Allocate(stream, size)), NewEvent(), value};
    ASSERT_OK(Upload(stream, parcel.buffer, Repeated(value, size).data()));
    ASSERT_OK(parcel.filled.Record(stream));
    {
      const std::lock_guard lock(mutex);
      std::swap(parcel, mailbox);
    }
    const size_t received = parcel.buffer.size();
    void* const data = ValueOf(pool_.Allocate(stream, received));
    const BufferView copy = ValueOf(pool_.ViewOf(data, received));
    ASSERT_OK(stream.Wait(parcel.filled));
    ASSERT_OK(Copy(stream, copy, parcel.buffer));
    parcel.buffer.Reset();
    EXPECT_TRUE(HoldsOn(stream, copy, Repeated(parcel.value, received)));
    EXPECT_OK(pool_.Free(stream, data));
  };
  RunThreads(200, work, [&] { TrimBothPools(); });
}

TEST_F(Stress, CapturesRunSideBySideInAnArenaThatKeepsGrowing) {
  SKIP_WITHOUT_GRAPHS();
  const Arena arena = ValueOf(Arena::Create(device_, kSize));
  const auto work = [&](StreamView stream, uint8_t value) {
    const Buffer input = ValueOf(Buffer::Allocate(stream, kSize));
    const Buffer output = ValueOf(Buffer::Allocate(stream, kSize));
    const auto body = [&] { return CopyThroughTemporary(stream, output, input); };
    ASSERT_OK(Fill(stream, input, value));
    Graph graph = ValueOf(Graph::Capture(stream, body, {&arena}));
    absl::Status launched = graph.Launch(stream);
    for (; CodeOf(launched) == Code::kStaleGraph; launched = graph.Launch(stream)) {
      ASSERT_OK(graph.Update(stream, body));
    }
    ASSERT_OK(launched);
    EXPECT_TRUE(HoldsOn(stream, output, Repeated(value)));
  };
  RunThreads(100, work, [&] {
    EXPECT_OK(arena.Reserve(arena.capacity() + 256));
    TrimBothPools();
    const Code synchronized = CodeOf(device_.Synchronize());
    EXPECT_TRUE(synchronized == Code::kOk || synchronized == Code::kNotAllowedInCapture);
  });
}

TEST_F(Stress, LaunchesOfOneGraphFromManyThreadsNeverOverlap) {
  SKIP_WITHOUT_GRAPHS();
  constexpr int kRounds = 100;
  const Buffer host = Pinned(Repeated(0, sizeof(int)));
  const Buffer count = Zeros(sizeof(int));
  int* const staged = static_cast<int*>(host.data());
  const Graph increment = Capture([&] {
    REPRISE_RETURN_IF_ERROR(Copy(stream_, host, count));
    REPRISE_RETURN_IF_ERROR(stream_.LaunchHostFunction([staged] { ++*staged; }));
    return Copy(stream_, count, host);
  });
  RunThreads(
      kRounds, [&](StreamView stream, uint8_t) { EXPECT_OK(increment.Launch(stream)); },
      [&] { EXPECT_FALSE(increment.stale()); });
  ASSERT_OK(device_.Synchronize());
  EXPECT_EQ(*staged, kRounds * kThreads);
}

TEST_F(Stress, AmongManyBlocksEveryFreeShowsAtOnce) {
  std::vector<Buffer> crowd(5000);
  for (Buffer& buffer : crowd) buffer = Allocate(256);
  const auto work = [&](StreamView stream, uint8_t value) {
    const size_t size = 256 * (value % 4 + size_t{1});
    Buffer buffer = ValueOf(Buffer::Allocate(stream, size));
    const BufferView view = buffer;
    ASSERT_OK(Fill(stream, view, value));
    EXPECT_TRUE(HoldsOn(stream, view, Repeated(value, size)));
    buffer.Reset();
    for (int i = 0; i < 4; ++i) EXPECT_ERROR(Use(stream, view), Code::kUseAfterFree, "");
  };
  RunThreads(200, work, [&] { TrimBothPools(); });
  EXPECT_EQ(pool_.stats().live_blocks, crowd.size());
}

TEST_F(Stress, ACrowdedPoolAtItsLimitServesBuffersPointersAndCaptures) {
  std::vector<Buffer> crowd(5000);
  for (Buffer& buffer : crowd) buffer = Allocate(256);
  // What is left is less than the threads' heaps would cache, so they take from each other.
  pool_.SetLimit(pool_.stats().reserved_bytes);
  std::atomic<int> served{0};
  const auto attempt = [&](StreamView stream, uint8_t value) -> absl::Status {
    const size_t size = 24 * kKiB * (value % 8 + size_t{1});
    REPRISE_ASSIGN_OR_RETURN(const Buffer from, Buffer::Allocate(stream, size));
    REPRISE_RETURN_IF_ERROR(Fill(stream, from, value));
    REPRISE_ASSIGN_OR_RETURN(void* const pointer, pool_.Allocate(stream, size));
    const absl::Cleanup give_back = [&] { EXPECT_OK(pool_.Free(stream, pointer)); };
    const BufferView to = ValueOf(pool_.ViewOf(pointer, size));
    const auto copy = [&] { return CopyThroughTemporary(stream, to, from); };
    if (value % 3 == 0 && device_.Supports(Feature::kGraphs)) {
      REPRISE_ASSIGN_OR_RETURN(const Graph graph, Graph::Capture(stream, copy));
      REPRISE_RETURN_IF_ERROR(graph.Launch(stream));
    } else {
      REPRISE_RETURN_IF_ERROR(copy());
    }
    EXPECT_TRUE(HoldsOn(stream, to, Repeated(value, size)));
    ++served;
    return absl::OkStatus();
  };
  const auto work = [&](StreamView stream, uint8_t value) {
    if (const absl::Status status = attempt(stream, value); !status.ok()) {
      EXPECT_ERROR(status, Code::kOutOfMemory, "its limit is");
    }
  };
  RunThreads(100, work, [&] { TrimBothPools(); });
  EXPECT_GT(served, 0);
  ASSERT_OK(device_.Synchronize());
  ASSERT_OK(pool_.Trim());
  EXPECT_EQ(pool_.stats().live_blocks, crowd.size());
  EXPECT_EQ(pool_.stats().allocated_bytes, crowd.size() * 256);
}

TEST_F(Stress, ThreadsShareOneStream) {
  const RunCounter counter;
  const auto work = [&](StreamView, uint8_t value) {
    const Buffer buffer = Allocate();
    ASSERT_OK(Fill(stream_, buffer, value));
    ASSERT_OK(counter.Count(stream_));
    EXPECT_TRUE(Holds(buffer, Repeated(value)));
  };
  RunThreads(100, work, [&] { TrimBothPools(); });
  EXPECT_EQ(counter.runs(), 100 * kThreads);
}

}  // namespace
}  // namespace reprise::test
