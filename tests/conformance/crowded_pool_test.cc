// Among thousands of live blocks the pool puts off part of a free. None of that may show.
#include <algorithm>
#include <random>
#include <vector>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

class CrowdedPool : public DeviceTest {
 protected:
  // More than one chunk of records.
  static constexpr size_t kCrowd = 12000;

  std::vector<Buffer> Crowd() const {
    std::vector<Buffer> crowd(kCrowd);
    for (Buffer& buffer : crowd) buffer = Allocate(256);
    return crowd;
  }
};

TEST_F(CrowdedPool, AFreeShowsAtOnceAndForGood) {
  std::vector<Buffer> crowd = Crowd();
  for (const size_t i : {size_t{0}, kCrowd - 1}) {
    const BufferView freed = crowd[i];
    crowd[i].Reset();
    EXPECT_ERROR(Fill(stream_, freed, 0), Code::kUseAfterFree, "outlived its buffer");
    EXPECT_EQ(pool_.stats().live_blocks, kCrowd - 1);
    EXPECT_EQ(pool_.stats().allocated_bytes, (kCrowd - 1) * 256);
    crowd[i] = Allocate(256);
    EXPECT_EQ(crowd[i].data(), freed.data());
    EXPECT_OK(Fill(stream_, crowd[i], 0));
    EXPECT_ERROR(Fill(stream_, freed, 0), Code::kUseAfterFree, "outlived its buffer");
  }
}

TEST_F(CrowdedPool, AFreeMakesItsGraphStaleAtOnce) {
  SKIP_WITHOUT_GRAPHS();
  std::vector<Buffer> crowd = Crowd();
  const Graph graph = Capture([&] { return Fill(stream_, crowd.back(), 1); });
  crowd.pop_back();
  EXPECT_ERROR(graph.Launch(stream_), Code::kStaleGraph, "has been freed");
}

TEST_F(CrowdedPool, AFreeWaitsForOtherStreams) {
  std::vector<Buffer> crowd = Crowd();
  const Gate gate(other_);
  ASSERT_OK(Use(other_, crowd.back()));
  const BufferView range = crowd.back();
  crowd.pop_back();
  EXPECT_EQ(pool_.stats().pending_bytes, 256U);
  EXPECT_FALSE(Overlaps(Allocate(256), range));
}

TEST_F(CrowdedPool, TheLastBlockFreedCountsTowardsALimit) {
  std::vector<Buffer> crowd = Crowd();
  pool_.SetLimit(pool_.stats().reserved_bytes);
  while (pool_.stats().allocated_bytes < pool_.stats().reserved_bytes) {
    crowd.push_back(Allocate(256));
  }
  crowd[0].Reset();
  crowd[1].Reset();
  EXPECT_OK(Buffer::Allocate(other_, 512));
}

TEST_F(CrowdedPool, BlocksStayApartAndAllComeBack) {
  std::vector<Buffer> crowd = Crowd();
  std::minstd_rand random(1);
  for (size_t i = 0; i < 4 * kCrowd; ++i) {
    Buffer& buffer = crowd[random() % kCrowd];
    buffer.Reset();
    buffer = ValueOf(Buffer::Allocate(i % 8 == 0 ? other_ : stream_, 1 + random() % 2048));
  }
  std::sort(crowd.begin(), crowd.end(),
            [](const Buffer& a, const Buffer& b) { return a.data() < b.data(); });
  for (size_t i = 1; i < kCrowd; ++i) ASSERT_FALSE(Overlaps(crowd[i - 1], crowd[i]));
  crowd.clear();
  ASSERT_OK(device_.Synchronize());
  ASSERT_OK(pool_.Trim());
  EXPECT_EQ(pool_.stats().reserved_bytes, 0U);
}

}  // namespace
}  // namespace reprise::test
