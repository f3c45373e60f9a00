// A pool over the user's own allocator, and what a pool says when it runs out.
#include <map>
#include <memory>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

// Hands out consecutive parts of one buffer.
class SlabUpstream : public Upstream {
 public:
  explicit SlabUpstream(const BufferView& slab) : slab_(slab) {}

  absl::StatusOr<void*> Allocate(size_t bytes) override {
    const BufferView part = slab_.Slice(used_, bytes);
    if (!part.valid()) return Error(Code::kOutOfMemory, "the slab is full");
    used_ += bytes;
    live_[part.data()] = bytes;
    return part.data();
  }

  absl::Status Free(void* data, size_t bytes) override {
    EXPECT_EQ(live_[data], bytes);
    live_.erase(data);
    if (live_.empty()) used_ = 0;
    return absl::OkStatus();
  }

  size_t segments() const { return live_.size(); }

 private:
  const BufferView slab_;
  size_t used_ = 0;
  std::map<void*, size_t> live_;
};

class Upstreams : public DeviceTest {
 protected:
  void TearDown() override {
    pool_.SetUpstream(nullptr);
    DeviceTest::TearDown();
  }

  std::shared_ptr<SlabUpstream> UseSlab(const Buffer& slab, size_t offset = 0) const {
    auto upstream = std::make_shared<SlabUpstream>(slab.Slice(offset, slab.size() - offset));
    pool_.SetUpstream(upstream);
    return upstream;
  }
};

TEST_F(Upstreams, MemoryComesFromItAndGoesBackToItEvenOnceReplaced) {
  const Buffer slab = Allocate(32 * kMiB);
  const std::weak_ptr<SlabUpstream> upstream = UseSlab(slab);
  Buffer inside = Holding(Pattern(1));
  EXPECT_TRUE(Overlaps(inside, slab));
  pool_.SetUpstream(nullptr);
  EXPECT_FALSE(Overlaps(Allocate(20 * kMiB), slab));
  ASSERT_OK(pool_.Trim());
  EXPECT_EQ(upstream.lock()->segments(), 1U);
  EXPECT_TRUE(Holds(inside, Pattern(1)));
  inside.Reset();
  ASSERT_OK(pool_.Trim());
  EXPECT_TRUE(upstream.expired());
}

TEST_F(Upstreams, WhenItIsFullThePoolTrimsAndThenSaysSo) {
  const Buffer slab = Allocate(32 * kMiB);
  const auto upstream = UseSlab(slab);
  Allocate(20 * kMiB).Reset();
  Buffer large = Allocate(30 * kMiB);
  EXPECT_EQ(upstream->segments(), 1U);
  EXPECT_ERROR(Buffer::Allocate(stream_, 10 * kMiB), Code::kOutOfMemory,
               "its upstream has no more");
  large.Reset();
  ASSERT_OK(device_.Synchronize());
  ASSERT_OK(pool_.Trim());
  EXPECT_EQ(upstream->segments(), 0U);
}

TEST_F(Upstreams, MisalignedMemoryIsRefusedAndReturned) {
  const Buffer slab = Allocate(32 * kMiB);
  const auto upstream = UseSlab(slab, 16);
  EXPECT_ERROR(Buffer::Allocate(stream_, kSize), Code::kInvalidArgument, "align");
  EXPECT_EQ(upstream->segments(), 0U);
}

TEST_F(Upstreams, RunningOutNamesTheLargestHoldersInOrder) {
  const SourceLocation many = {"many.cc", 1};
  const SourceLocation one = {"one.cc", 2};
  std::vector<Buffer> held;
  held.push_back(ValueOf(Buffer::Allocate(stream_, 3 * kMiB, one)));
  for (int i = 0; i < 4; ++i) held.push_back(ValueOf(Buffer::Allocate(stream_, kMiB, many)));
  ValueOf(Buffer::Allocate(stream_, 8 * kMiB, {"freed.cc", 3})).Reset();
  EXPECT_ERROR(Buffer::Allocate(stream_, size_t{1} << 46), Code::kOutOfMemory,
               "the largest holders are many.cc:1 (4194304 bytes in 4 buffers), one.cc:2 (3145728 "
               "bytes in 1 buffer)");
}

}  // namespace
}  // namespace reprise::test
