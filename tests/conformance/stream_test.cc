// Streams and host functions.
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

using Streams = DeviceTest;

TEST_F(Streams, EveryPriorityRunsWork) {
  const Buffer buffer = Zeros();
  uint8_t value = 0;
  for (const auto priority :
       {StreamPriority::kLow, StreamPriority::kNormal, StreamPriority::kHigh}) {
    const Stream stream = ValueOf(Stream::Create(device_, priority));
    EXPECT_TRUE(stream.device() == device_);
    ASSERT_OK(Fill(stream, buffer, ++value));
    EXPECT_TRUE(HoldsOn(stream, buffer, Repeated(value)));
  }
}

TEST_F(Streams, QueryTellsWhetherWorkIsLeft) {
  EXPECT_OK(stream_.Query());
  Gate gate(stream_);
  EXPECT_ERROR(stream_.Query(), Code::kEventNotReady, "");
  EXPECT_OK(other_.Query());
  gate.Open();
  ASSERT_OK(stream_.Synchronize());
  EXPECT_OK(stream_.Query());
}

TEST_F(Streams, HostFunctionsRunInOrderWithCopiesOnAnotherThread) {
  const Buffer device = Zeros();
  const Buffer host = Pinned(Repeated(0));
  Bytes seen;
  const auto look = [&, caller = std::this_thread::get_id()] {
    EXPECT_NE(std::this_thread::get_id(), caller);
    seen.push_back(HostBytes(host).back());
  };
  for (uint8_t value = 1; value <= 4; ++value) {
    ASSERT_OK(Fill(stream_, device, value));
    ASSERT_OK(Copy(stream_, host, device));
    ASSERT_OK(stream_.LaunchHostFunction(look));
  }
  ASSERT_OK(stream_.Synchronize());
  EXPECT_EQ(seen, (Bytes{1, 2, 3, 4}));
}

TEST_F(Streams, AHostFunctionMayOwnABuffer) {
  Gate gate(stream_);
  ASSERT_OK(stream_.LaunchHostFunction([owned = std::make_shared<Buffer>(Allocate())] {}));
  EXPECT_EQ(pool_.stats().allocated_bytes, kSize);
  gate.Open();
  ASSERT_OK(stream_.Synchronize());
  ASSERT_OK(device_.Synchronize());
  EXPECT_EQ(pool_.stats().allocated_bytes, 0U);
}

TEST_F(Streams, BlockingInAHostFunctionIsRefusedAndDoesNotHang) {
  const Event event = NewEvent();
  const Buffer buffer = Zeros();
  std::vector<absl::Status> results;
  ASSERT_OK(stream_.LaunchHostFunction([&] {
    Bytes bytes(kSize);
    results = {stream_.Synchronize(), event.Synchronize(), device_.Synchronize(),
               Download(stream_, bytes.data(), buffer), Upload(stream_, buffer, bytes.data())};
  }));
  ASSERT_OK(stream_.Synchronize());
  ASSERT_EQ(results.size(), 5U);
  for (const absl::Status& result : results) {
    EXPECT_ERROR(result, Code::kInvalidArgument, "a host function must not call Reprise");
  }
}

TEST_F(Streams, AnEmptyHostFunctionIsRefused) {
  EXPECT_ERROR(stream_.LaunchHostFunction(nullptr), Code::kInvalidArgument, "is empty");
}

TEST_F(Streams, DestructionDoesNotWaitAndQueuedWorkStillRuns) {
  const Buffer buffer = Zeros();
  std::optional<Stream> doomed = NewStream();
  Gate gate(*doomed);
  ASSERT_OK(Fill(*doomed, buffer, 7));
  doomed.reset();
  gate.Open();
  ASSERT_OK(device_.Synchronize());
  EXPECT_TRUE(Holds(buffer, Repeated(7)));
}

TEST_F(Streams, ViewsFollowAMovedStream) {
  Stream first = NewStream();
  const StreamView view = first;
  Stream second = std::move(first);
  EXPECT_TRUE(view == second);
  first = NewStream();
  EXPECT_TRUE(view != first);
  first = std::move(second);
  EXPECT_TRUE(view == first);
  EXPECT_TRUE(HoldsOn(view, Holding(Pattern(1)), Pattern(1)));
}

TEST_F(Streams, ABorrowedStreamIsTheSameQueueAndIsNotDestroyed) {
  const Buffer buffer = Zeros();
  Gate gate(stream_);
  {
    const Stream borrowed = ValueOf(Stream::Borrow(device_, stream_.native_handle()));
    EXPECT_EQ(borrowed.native_handle(), stream_.native_handle());
    EXPECT_ERROR(borrowed.Query(), Code::kEventNotReady, "");
    ASSERT_OK(Fill(borrowed, buffer, 1));
  }
  ASSERT_OK(Fill(stream_, buffer.Slice(0, 8), 2));
  gate.Open();
  EXPECT_TRUE(Holds(buffer.Slice(0, 8), Repeated(2, 8)));
  EXPECT_TRUE(Holds(buffer.Slice(8, 8), Repeated(1, 8)));
}

TEST_F(Streams, ANullHandleIsTheDefaultStreamOrIsRefused) {
  const absl::StatusOr<Stream> borrowed = Stream::Borrow(device_, nullptr);
  if (device_.backend() == "cpu") {
    EXPECT_ERROR(borrowed, Code::kInvalidArgument, "no default stream");
  } else {
    ASSERT_OK(borrowed);
    EXPECT_TRUE(HoldsOn(*borrowed, Holding(Pattern(1)), Pattern(1)));
  }
}

TEST_F(Streams, EnqueueLendsTheHandleAndNamesAFailedLaunch) {
  void* lent = nullptr;
  const auto launch = [&](void* native) {
    lent = native;
    return Error(Code::kUnsupported, "too wide");
  };
  const SourceLocation here = SourceLocation::Current();
  EXPECT_ERROR(Enqueue(stream_, "MyKernel", {Zeros(), BufferView()}, launch, here),
               Code::kUnsupported, "MyKernel at " + Place(here) + ": too wide");
  EXPECT_EQ(lent, stream_.native_handle());
}

TEST_F(Streams, EnqueueDoesNotLaunchOverAFreedBuffer) {
  const BufferView freed = Allocate().view();
  const auto launch = [](void*) {
    ADD_FAILURE() << "launched";
    return absl::OkStatus();
  };
  EXPECT_ERROR(Enqueue(stream_, "MyKernel", {freed}, launch), Code::kUseAfterFree, "MyKernel");
}

}  // namespace
}  // namespace reprise::test
