// The device's bandwidth, which every run measures before its cases.
#include "harness/suite.h"
#include "reprise/copy.h"
#include "reprise/ops/checksum.h"

namespace reprise::benchmarks {
namespace {

// Far more than the cache holds, so that a kernel's start and end do not count.
int64_t WordsFor(const Operands& make) {
  return make.stream().device().Supports(Feature::kHostAddressable) ? 1 << 26 : 1 << 29;
}

REPRISE_BENCHMARKS(ReadLimit) {
  suite.Add(Kind::kLarge, {}, [](Operands& make) -> Call {
    const BufferView data = make.Random(DType::kF32, {WordsFor(make)}).memory();
    const TensorView out = make.Zeros(DType::kI32, {1});
    make.Moves(data.size());
    return [=](StreamView stream) { return ops::Checksum(stream, out, data); };
  });
}

REPRISE_BENCHMARKS(CopyLimit) {
  suite.Add(Kind::kLarge, {}, [](Operands& make) -> Call {
    const BufferView from = make.Random(DType::kF32, {WordsFor(make) / 2}).memory();
    const BufferView to = make.Zeros(DType::kF32, {WordsFor(make) / 2}).memory();
    make.Moves(from.size() + to.size());
    return [=](StreamView stream) { return Copy(stream, to, from); };
  });
}

}  // namespace
}  // namespace reprise::benchmarks
