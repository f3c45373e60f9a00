// When freed memory is handed out again.
#include <optional>
#include <random>
#include <vector>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

using Reuse = DeviceTest;

TEST_F(Reuse, ABlockIsReusedOnItsOwnStreamAtOnce) {
  const Buffer result = Zeros();
  Buffer first = Holding(Pattern(1));
  const void* const address = first.data();
  Gate gate(stream_);
  ASSERT_OK(Copy(stream_, result, first));
  first.Reset();
  const Buffer second = Allocate();
  EXPECT_EQ(second.data(), address);
  ASSERT_OK(Fill(stream_, second, 2));
  gate.Open();
  EXPECT_TRUE(Holds(result, Pattern(1)));
}

TEST_F(Reuse, AnotherStreamOrAnOutputGetsABlockOnlyOnceItsStreamHasFinished) {
  // A whole segment, so that nothing else is cached.
  constexpr size_t kSegment = 10 * kMiB;
  Buffer first = Allocate(kSegment);
  const BufferView range = first.view();
  Gate gate(stream_);
  ASSERT_OK(Fill(stream_, first, 1));
  first.Reset();
  const Buffer elsewhere = ValueOf(Buffer::Allocate(other_, kSegment));
  const Buffer output = ValueOf(Buffer::AllocateOutput(stream_, kSegment));
  EXPECT_FALSE(Overlaps(elsewhere, range));
  EXPECT_FALSE(Overlaps(output, range));
  gate.Open();
  ASSERT_OK(stream_.Synchronize());
  EXPECT_EQ(ValueOf(Buffer::Allocate(other_, kSegment)).data(), range.data());
}

TEST_F(Reuse, ASlowReaderOnAnotherStreamSeesTheOriginalBytes) {
  for (const bool destroy_reader : {false, true}) {
    const Buffer result = Zeros();
    Buffer source = Holding(Pattern(1));
    const BufferView range = source.view();
    std::optional<Stream> reader = NewStream();
    Gate gate(*reader);
    ASSERT_OK(Copy(*reader, result, source));
    if (destroy_reader) {
      reader.reset();
      reader = NewStream();
    }
    source.Reset();
    EXPECT_EQ(pool_.stats().pending_bytes, kSize);
    const std::vector<Buffer> canaries = Canaries();
    for (const Buffer& canary : canaries) EXPECT_FALSE(Overlaps(canary, range));
    gate.Open();
    EXPECT_TRUE(Intact(canaries));
    EXPECT_TRUE(Holds(result, Pattern(1)));
    EXPECT_EQ(pool_.stats().pending_bytes, 0U);
    EXPECT_EQ(Allocate().data(), range.data());
  }
}

TEST_F(Reuse, ABlockWaitsForEveryStreamThatUsedIt) {
  const Stream third = NewStream();
  Buffer buffer = Zeros();
  const Gate gate(other_);
  ASSERT_OK(Use(other_, buffer));
  ASSERT_OK(Use(third, buffer));
  ASSERT_OK(Use(stream_, buffer));
  buffer.Reset();
  EXPECT_EQ(pool_.stats().pending_bytes, kSize);
}

TEST_F(Reuse, APinnedBlockWaitsForTheCopyThatReadsIt) {
  const Buffer result = Zeros();
  Gate gate(stream_);
  ASSERT_OK(Copy(stream_, result, Pinned(Pattern(1))));
  const Buffer next = Pinned(Pattern(2));
  gate.Open();
  EXPECT_TRUE(Holds(result, Pattern(1)));
}

TEST_F(Reuse, FreeingByPointerWaitsForTheStreamThatItNames) {
  const Buffer result = Zeros();
  void* const data = ValueOf(pool_.Allocate(stream_, kSize));
  const BufferView untracked = BufferView::Foreign(device_, data, kSize);
  ASSERT_OK(Fill(stream_, untracked, 1));
  ASSERT_OK(stream_.Synchronize());
  Gate gate(other_);
  ASSERT_OK(Copy(other_, result, untracked));
  ASSERT_OK(pool_.Free(other_, data));
  const std::vector<Buffer> canaries = Canaries();
  for (const Buffer& canary : canaries) EXPECT_FALSE(Overlaps(canary, untracked));
  gate.Open();
  EXPECT_TRUE(Intact(canaries));
  EXPECT_TRUE(Holds(result, Repeated(1)));
}

TEST_F(Reuse, ShortLivedStreamsAddNoMemory) {
  const uint64_t before = pool_.stats().driver_allocations;
  for (int i = 0; i < 50; ++i) {
    const Stream stream = NewStream();
    ASSERT_OK(Fill(stream, ValueOf(Buffer::Allocate(stream, 10 * kMiB)).Slice(0, 8), 1));
    ASSERT_OK(device_.Synchronize());
  }
  EXPECT_EQ(pool_.stats().driver_allocations, before + 1);
}

TEST_F(Reuse, ReservedMemoryLevelsOffUnderARandomWorkload) {
  std::minstd_rand random(1);
  std::vector<Buffer> slots(32);
  size_t most_allocated = 0;
  for (int i = 0; i < 20000; ++i) {
    slots[random() % slots.size()] = Allocate(1 + random() % (size_t{1} << (8 + random() % 15)));
    most_allocated = std::max(most_allocated, pool_.stats().allocated_bytes);
  }
  EXPECT_LE(pool_.stats().reserved_bytes, 2 * most_allocated + 16 * kMiB);
}

}  // namespace
}  // namespace reprise::test
