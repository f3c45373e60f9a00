// The fixture of the conformance suite, and ways to stall a stream and to compare device memory.
#ifndef REPRISE_TESTS_CONFORMANCE_FIXTURE_H_
#define REPRISE_TESTS_CONFORMANCE_FIXTURE_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "reprise/runtime.h"
#include "support/test_support.h"

namespace reprise::test {

inline constexpr size_t kKiB = size_t{1} << 10;
inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kSize = 4 * kKiB;  // For buffers whose size does not matter.

using Bytes = std::vector<uint8_t>;

inline Bytes Pattern(uint32_t seed, size_t size = kSize) {
  std::minstd_rand random(seed + 1);
  Bytes bytes(size);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random() >> 8);
  return bytes;
}

inline Bytes Repeated(uint8_t value, size_t size = kSize) {
  Bytes bytes(size, value);
  return bytes;
}

// The bytes of a pinned buffer, as they are now.
inline Bytes HostBytes(const BufferView& pinned) {
  const auto* begin = static_cast<const uint8_t*>(pinned.data());
  return {begin, begin + pinned.size()};
}

inline void SetHostBytes(const BufferView& pinned, const Bytes& bytes) {
  std::copy(bytes.begin(), bytes.end(), static_cast<uint8_t*>(pinned.data()));
}

inline testing::AssertionResult SameBytes(const Bytes& actual, const Bytes& expected) {
  if (actual == expected) return testing::AssertionSuccess();
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  const auto [got, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  return testing::AssertionFailure()
         << "byte " << got - actual.begin() << " is " << int{*got} << ", not " << int{*wanted};
}

// Whether `view` holds `expected` after the work now on `stream`.
inline testing::AssertionResult HoldsOn(StreamView stream, const BufferView& view,
                                        const Bytes& expected) {
  Bytes actual(view.size());
  const absl::Status status = Download(stream, actual.data(), view);
  return status.ok() ? SameBytes(actual, expected) : IsOk(status);
}

inline bool Overlaps(const BufferView& a, const BufferView& b) {
  const auto begin = [](const BufferView& view) {
    return reinterpret_cast<uintptr_t>(view.data());
  };
  return begin(a) < begin(b) + b.size() && begin(b) < begin(a) + a.size();
}

// How an error message names `where`.
inline std::string Place(SourceLocation where) { return absl::StrCat(where.file, ":", where.line); }

// Makes later work on `follower` wait for the work now on `leader`. In a capture, a fork or a join.
inline absl::Status Follow(StreamView follower, StreamView leader) {
  REPRISE_ASSIGN_OR_RETURN(Event event, Event::Create(leader.device()));
  REPRISE_RETURN_IF_ERROR(event.Record(leader));
  return follower.Wait(event);
}

inline absl::Status CopyThroughTemporary(StreamView stream, const BufferView& dst,
                                         const BufferView& src) {
  REPRISE_ASSIGN_OR_RETURN(const Buffer temporary, Buffer::Allocate(stream, src.size()));
  REPRISE_RETURN_IF_ERROR(Copy(stream, temporary, src));
  return Copy(stream, dst, temporary);
}

// Holds a stream's later work back until it is opened or destroyed.
//
// A GPU may run every host function on one thread, and may wait for all its streams when it frees
// or pins memory or first loads a kernel. So while a gate is shut, a test needs no other host
// function, no trim and no new pinned segment.
class Gate {
 public:
  explicit Gate(StreamView stream) {
    CheckOk(Buffer::AllocatePinned(stream.device(), 1).status());  // Caches a segment.
    CheckOk(stream.LaunchHostFunction([opened = opened_.get_future().share()] {
      // Turns a call that wrongly waits for the stream from a hang into a failure.
      if (opened.wait_for(std::chrono::seconds(20)) == std::future_status::timeout) {
        ADD_FAILURE() << "a call waited for a stalled stream";
      }
    }));
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { Open(); }

  void Open() {
    if (std::exchange(shut_, false)) opened_.set_value();
  }

 private:
  std::promise<void> opened_;
  bool shut_ = true;
};

// Counts how often a piece of work has run.
class RunCounter {
 public:
  absl::Status Count(StreamView stream) const {
    return stream.LaunchHostFunction([runs = runs_] { ++*runs; });
  }
  int runs() const { return *runs_; }

 private:
  std::shared_ptr<std::atomic<int>> runs_ = std::make_shared<std::atomic<int>>(0);
};

// Expects that nothing holds memory of `device`, and gives all of it back to the driver.
inline void ExpectNoMemoryHeld(Device device) {
  ASSERT_OK(device.Synchronize());
  for (const Pool& pool : {device.pool(), device.pinned_pool()}) {
    pool.SetLimit(SIZE_MAX);
    EXPECT_OK(pool.Trim());
    const PoolStats stats = pool.stats();
    EXPECT_EQ(stats.allocated_bytes, 0U);
    EXPECT_EQ(stats.pending_bytes, 0U);
    EXPECT_EQ(stats.reserved_bytes, 0U);
    EXPECT_EQ(stats.live_blocks, 0U);
  }
}

// Each test begins with empty pools, and fails if it leaves memory behind.
class DeviceTest : public testing::Test {
 protected:
  static constexpr uint8_t kCanary = 0xC5;

  void SetUp() override { LoadKernels(); }
  void TearDown() override { ExpectNoMemoryHeld(device_); }

  Stream NewStream() const { return ValueOf(Stream::Create(device_)); }
  Event NewEvent(EventTiming timing = EventTiming::kOff) const {
    return ValueOf(Event::Create(device_, timing));
  }
  Buffer Allocate(size_t size = kSize) const { return ValueOf(Buffer::Allocate(stream_, size)); }

  // These two are complete when they return, so any stream may use them.
  Buffer Holding(const Bytes& bytes) const {
    Buffer buffer = Allocate(bytes.size());
    CheckOk(Upload(stream_, buffer, bytes.data()));
    CheckOk(stream_.Synchronize());
    return buffer;
  }
  Buffer Pinned(const Bytes& bytes) const {
    Buffer buffer = ValueOf(Buffer::AllocatePinned(device_, bytes.size()));
    SetHostBytes(buffer, bytes);
    return buffer;
  }
  Buffer Zeros(size_t size = kSize) const { return Holding(Repeated(0, size)); }

  testing::AssertionResult Holds(const BufferView& view, const Bytes& expected) const {
    return HoldsOn(stream_, view, expected);
  }

  // Buffers that take whatever memory of this size the pool thinks is free.
  std::vector<Buffer> Canaries(size_t size = kSize) const {
    std::vector<Buffer> canaries(8);
    for (Buffer& canary : canaries) {
      canary = Allocate(size);
      CheckOk(Fill(stream_, canary, kCanary));
    }
    return canaries;
  }
  testing::AssertionResult Intact(const std::vector<Buffer>& canaries) const {
    CheckOk(device_.Synchronize());
    for (const Buffer& canary : canaries) {
      if (auto held = Holds(canary, Repeated(kCanary, canary.size())); !held) return held;
    }
    return testing::AssertionSuccess();
  }

  Graph Capture(Graph::Body body, const CaptureOptions& options = {},
                SourceLocation where = SourceLocation::Current()) const {
    return ValueOf(Graph::Capture(stream_, body, options), where);
  }
  CaptureStatus CaptureStatusOf(StreamView stream) const {
    return ValueOf(stream.GetCaptureInfo()).status;
  }

  const Device device_ = TestDevice();
  const Pool pool_ = device_.pool();
  const Stream stream_ = NewStream();
  const Stream other_ = NewStream();

 private:
  // A vendor may load its fill and copy kernels at first use, which must not be behind a gate.
  void LoadKernels() const {
    static bool loaded = false;
    if (std::exchange(loaded, true)) return;
    {
      const Buffer buffer = Allocate(4 * kMiB);
      for (const size_t size : {size_t{3}, kSize, kMiB}) {
        CheckOk(Fill(stream_, buffer.Slice(0, size), 0));
        CheckOk(Copy(stream_, buffer.Slice(2 * kMiB, size), buffer.Slice(0, size)));
      }
    }
    ExpectNoMemoryHeld(device_);
  }
};

}  // namespace reprise::test

#endif  // REPRISE_TESTS_CONFORMANCE_FIXTURE_H_
