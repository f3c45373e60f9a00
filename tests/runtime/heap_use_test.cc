// The calls that promise not to use the host's heap.
#include <cstddef>
#include <cstdlib>
#include <new>

#include "conformance/fixture.h"

namespace {

thread_local size_t heap_allocations = 0;

}  // namespace

// Not inlined, or the compiler sees `new` paired with `free`.
[[gnu::noinline]] void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++heap_allocations;
  return std::malloc(size == 0 ? 1 : size);
}
[[gnu::noinline]] void* operator new(size_t size) {
  if (void* data = operator new(size, std::nothrow)) return data;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* data) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, size_t /*size*/) noexcept { std::free(data); }

namespace reprise::test {
namespace {

// The allocations of this thread in a second run of `work`.
template <class Work>
size_t HeapAllocationsOf(Work work) {
  work();
  const size_t before = heap_allocations;
  work();
  return heap_allocations - before;
}

using HeapUse = DeviceTest;

TEST_F(HeapUse, TheCountSeesTheLibrarysAllocations) {
  EXPECT_GT(HeapAllocationsOf([&] { NewEvent(); }), 0U);
}

TEST_F(HeapUse, PollingHasNone) {
  Event event = NewEvent();
  const Gate gate(stream_);
  ASSERT_OK(event.Record(stream_));
  const auto poll = [&] {
    EXPECT_TRUE(CodeOf(event.Query()) == Code::kEventNotReady);
    EXPECT_TRUE(CodeOf(stream_.Query()) == Code::kEventNotReady);
  };
  EXPECT_EQ(HeapAllocationsOf(poll), 0U);
}

TEST_F(HeapUse, TensorViewsHaveNone) {
  const Buffer buffer = Allocate();
  const auto view = [&] {
    const TensorView tensor(buffer, DType::kF32, {2, 2, 2, 2, 2, 2});
    EXPECT_TRUE(tensor.Reshape({8, 8}).Transpose(0, 1).Slice(0, 1, 4).Select(1, 2).valid());
  };
  EXPECT_EQ(HeapAllocationsOf(view), 0U);
}

TEST_F(HeapUse, ACachedBlockHasNone) {
  EXPECT_EQ(HeapAllocationsOf([&] { Allocate(); }), 0U);
}

}  // namespace
}  // namespace reprise::test
