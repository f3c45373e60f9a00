// A real fatal fault on a GPU. It ruins the process, so it is a program of its own.
#include "conformance/fixture.h"
#include "reprise/ops.h"

namespace reprise::test {
namespace {

TEST(FatalFault, EveryLaterCallReportsTheFirstCauseAndDestructorsDoNotAbort) {
  const Device device = TestDevice();
  const Stream stream = ValueOf(Stream::Create(device));
  const Tensor sum = ValueOf(Tensor::Allocate(stream, DType::kI32, {1}));
  const Graph graph =
      ValueOf(Graph::Capture(stream, [&] { return Fill(stream, sum.memory(), 0); }));
  Event event = ValueOf(Event::Create(device));

  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address that nothing has.
  ASSERT_OK(ops::Checksum(stream, sum,
                          BufferView::Foreign(device, reinterpret_cast<void*>(kSize), kSize)));
  const absl::Status cause = stream.Synchronize();
  EXPECT_ERROR(cause, Code::kDeviceLost, "IllegalAddress");
  for (const absl::Status& later :
       {graph.Launch(stream), event.Record(stream), device.Synchronize(),
        Buffer::Allocate(stream, 1).status(), Stream::Create(device).status()}) {
    EXPECT_EQ(later, cause);
  }
}

}  // namespace
}  // namespace reprise::test
