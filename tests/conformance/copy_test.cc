// Copies and fills.
#include <algorithm>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

using Copies = DeviceTest;

TEST_F(Copies, HostDataSurvivesARoundTripAtAnySizeAndOffset) {
  // The largest take one, two and four turns of the staging buffers.
  for (const size_t size :
       {size_t{1}, size_t{255}, kSize + 1, 8 * kMiB, 8 * kMiB + 1, 24 * kMiB + 13}) {
    const Bytes bytes = Pattern(size, size);
    const Buffer buffer = Allocate(size + 6);
    ASSERT_OK(Fill(stream_, buffer, kCanary));
    ASSERT_OK(Upload(stream_, buffer.Slice(3, size), bytes.data()));
    EXPECT_TRUE(Holds(buffer.Slice(3, size), bytes)) << size;
    EXPECT_TRUE(Holds(buffer.Slice(0, 3), Repeated(kCanary, 3))) << size;
    EXPECT_TRUE(Holds(buffer.Slice(size + 3, 3), Repeated(kCanary, 3))) << size;
  }
}

TEST_F(Copies, GoInEveryDirection) {
  const Buffer host_in = Pinned(Pattern(1));
  const Buffer first = Zeros();
  const Buffer second = Zeros();
  const Buffer host_middle = Pinned(Repeated(0));
  const Buffer host_out = Pinned(Repeated(0));
  ASSERT_OK(Copy(stream_, first, host_in));
  ASSERT_OK(Copy(stream_, second, first.view().AsReadOnly()));
  ASSERT_OK(Copy(stream_, host_middle, second));
  ASSERT_OK(Copy(stream_, host_out, host_middle));
  ASSERT_OK(stream_.Synchronize());
  EXPECT_TRUE(SameBytes(HostBytes(host_out), Pattern(1)));
}

TEST_F(Copies, PinnedMemoryTakesFillsUploadsAndDownloads) {
  const Buffer pinned = Pinned(Repeated(0));
  ASSERT_OK(Fill(stream_, pinned, 9));
  EXPECT_TRUE(Holds(pinned, Repeated(9)));
  ASSERT_OK(Fill(stream_, pinned, 8));
  ASSERT_OK(Upload(stream_, pinned, Pattern(1).data()));
  EXPECT_TRUE(Holds(pinned, Pattern(1)));
}

TEST_F(Copies, EachQueuedUploadSeesItsOwnHostBytes) {
  const Buffer input = Zeros();
  const Buffer steps[] = {Zeros(), Zeros()};
  Gate gate(stream_);
  Bytes ids(kSize);
  for (int step = 0; step < 2; ++step) {
    std::fill(ids.begin(), ids.end(), step + 1);
    ASSERT_OK(Upload(stream_, input, ids.data()));
    ASSERT_OK(Copy(stream_, steps[step], input));
  }
  std::fill(ids.begin(), ids.end(), 0xFF);
  gate.Open();
  EXPECT_TRUE(Holds(steps[0], Repeated(1)));
  EXPECT_TRUE(Holds(steps[1], Repeated(2)));
}

TEST_F(Copies, AnUploadOf16MiBDoesNotWaitForTheStream) {
  const Bytes bytes = Pattern(1, 16 * kMiB);
  const Buffer buffer = Allocate(bytes.size());
  ASSERT_OK(device_.pinned_pool().Reserve(bytes.size()));
  Gate gate(stream_);
  ASSERT_OK(Upload(stream_, buffer, bytes.data()));
  gate.Open();
  EXPECT_TRUE(Holds(buffer, bytes));
}

TEST_F(Copies, APinnedSourceIsReadWhenTheCopyRuns) {
  const Buffer pinned = Pinned(Pattern(1));
  const Buffer buffer = Zeros();
  Gate gate(stream_);
  ASSERT_OK(Copy(stream_, buffer, pinned));
  SetHostBytes(pinned, Pattern(2));
  gate.Open();
  EXPECT_TRUE(Holds(buffer, Pattern(2)));
}

TEST_F(Copies, StridedRunsLeaveTheGapsAlone) {
  const StridedExtent extents[] = {
      {13, 7, 32, 19}, {16, 8, 16, 16}, {16, 8, 16, 48}, {40, 1, 0, 0}, {1, 100, 3, 1}};
  for (const StridedExtent& extent : extents) {
    const Bytes source = Pattern(1, (extent.rows - 1) * extent.src_pitch + extent.width);
    const Bytes before = Pattern(2, (extent.rows - 1) * extent.dst_pitch + extent.width);
    Bytes expected = before;
    for (size_t row = 0; row < extent.rows; ++row) {
      std::copy_n(&source[row * extent.src_pitch], extent.width, &expected[row * extent.dst_pitch]);
    }
    const Buffer pairs[][2] = {{Holding(before), Holding(source)},
                               {Holding(before), Pinned(source)},
                               {Pinned(before), Holding(source)}};
    for (const auto& [dst, src] : pairs) {
      ASSERT_OK(CopyStrided(stream_, dst, src, extent));
      EXPECT_TRUE(Holds(dst, expected)) << extent.rows << " runs of " << extent.width;
    }
  }
}

TEST_F(Copies, OneColumnOfAMatrixCopiesToAnother) {
  const Buffer matrix = Holding({1, 2, 0, 0, 3, 4, 0, 0, 5, 6, 0, 0});
  ASSERT_OK(CopyStrided(stream_, matrix.Slice(2, 10), matrix, {2, 3, 4, 4}));
  EXPECT_TRUE(Holds(matrix, {1, 2, 1, 2, 3, 4, 3, 4, 5, 6, 5, 6}));
  EXPECT_ERROR(CopyStrided(stream_, matrix.Slice(1, 10), matrix, {2, 3, 4, 4}),
               Code::kInvalidArgument, "overlap");
}

TEST_F(Copies, AFillTouchesOnlyItsSlice) {
  Bytes expected = Pattern(1);
  const Buffer buffer = Holding(expected);
  ASSERT_OK(Fill(stream_, buffer.Slice(5, 1001), 0xAB));
  std::fill_n(&expected[5], 1001, 0xAB);
  EXPECT_TRUE(Holds(buffer, expected));
}

TEST_F(Copies, NothingToMoveIsNotAnError) {
  const Buffer buffer = Holding(Pattern(1));
  EXPECT_OK(Copy(stream_, {}, {}));
  EXPECT_OK(Copy(stream_, buffer.Slice(kSize, 0), buffer.Slice(0, 0)));
  EXPECT_OK(CopyStrided(stream_, buffer, buffer, {8, 0, 8, 8}));
  EXPECT_OK(Fill(stream_, {}, 1));
  EXPECT_OK(Upload(stream_, {}, nullptr));
  EXPECT_OK(Download(stream_, nullptr, {}));
  EXPECT_TRUE(Holds(buffer, Pattern(1)));
}

TEST_F(Copies, BadArgumentsAreRefusedAndWriteNothing) {
  constexpr Code kBad = Code::kInvalidArgument;
  const Buffer dst = Holding(Pattern(1));
  const Buffer src = Holding(Pattern(2));
  const BufferView sealed = dst.view().AsReadOnly();
  EXPECT_ERROR(Copy(stream_, dst, src.Slice(0, 8)), kBad, "4096 bytes and the source 8");
  EXPECT_ERROR(Copy(stream_, dst.Slice(0, 8), dst.Slice(7, 8)), kBad, "overlap");
  EXPECT_ERROR(Copy(stream_, dst.Slice(1, kSize), src.Slice(1, kSize)), kBad, "does not fit");
  EXPECT_ERROR(Fill(stream_, dst.Slice(SIZE_MAX, 2).Slice(0, 0), 0), kBad, "does not fit");
  EXPECT_ERROR(Copy(stream_, sealed, src), kBad, "read-only");
  EXPECT_ERROR(Fill(stream_, sealed.Slice(0, 8), 0), kBad, "read-only");
  EXPECT_ERROR(Upload(stream_, sealed, Pattern(3).data()), kBad, "read-only");
  EXPECT_ERROR(Upload(stream_, dst, nullptr), kBad, "null");
  EXPECT_ERROR(Download(stream_, nullptr, src), kBad, "null");
  EXPECT_ERROR(CopyStrided(stream_, dst, src, {8, 2, 4, 8}), kBad, "destination");
  EXPECT_ERROR(CopyStrided(stream_, dst, src, {8, 2, 8, kSize - 7}), kBad, "source");
  EXPECT_ERROR(CopyStrided(stream_, dst, src, {8, SIZE_MAX / 8 + 2, 8, 8}), kBad, "do not fit");
  EXPECT_TRUE(Holds(dst, Pattern(1)));
}

TEST_F(Copies, ForeignMemoryIsUsedButNotTracked) {
  const Buffer device = Zeros();
  const Buffer host = Pinned(Pattern(1));
  const BufferView foreign = BufferView::Foreign(device_, device.data(), kSize);
  EXPECT_FALSE(foreign.tracked());
  EXPECT_TRUE(foreign.IsOn(device_));
  ASSERT_OK(Copy(stream_, foreign,
                 BufferView::Foreign(device_, host.data(), kSize, MemoryKind::kPinned)));
  EXPECT_TRUE(Holds(device, Pattern(1)));
  EXPECT_ERROR(Fill(stream_, BufferView::Foreign(device_, nullptr, 8), 0), Code::kInvalidArgument,
               "does not fit");
}

}  // namespace
}  // namespace reprise::test
