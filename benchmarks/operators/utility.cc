#include "harness/suite.h"
#include "reprise/ops/checksum.h"
#include "reprise/ops/embed.h"
#include "reprise/ops/fill_normal.h"

namespace reprise::benchmarks {
namespace {

REPRISE_BENCHMARKS(Embed) {
  const auto add = [&](Kind kind, int64_t rows, int32_t words, int64_t width, int32_t places,
                       DType dtype) {
    rows = suite.Fitted(kind, rows);
    words /= suite.GpuOrCpu(1, kind == Kind::kOdd ? 1 : 16);
    suite.Add(
        kind,
        {{"rows", rows}, {"words", words}, {"width", width}, {"places", places}, {"dtype", dtype}},
        [=](Operands& make) -> Call {
          const ops::Weight* table = make.Weight(dtype, {words, width});
          const TensorView tokens = make.RandomIntegers({rows}, words);
          ops::LearnedPositions learned;
          if (places > 0) {
            learned = {make.Weight(dtype, {places, width}), make.RandomIntegers({rows}, places)};
          }
          const TensorView out = make.Zeros(dtype, {rows, width});
          make.Moves(2 * out.memory().size());
          return
              [=](StreamView stream) { return ops::Embed(stream, out, tokens, *table, learned); };
        });
  };
  add(Kind::kDecode, 1, 128256, 4096, 0, DType::kBf16);
  add(Kind::kDecode, 32, 151936, 1024, 0, DType::kBf16);
  add(Kind::kDecode, 1, 50257, 768, 1024, DType::kF32);
  add(Kind::kLarge, 16384, 128256, 4096, 0, DType::kBf16);
  add(Kind::kLarge, 32768, 151936, 1024, 0, DType::kF32);
  add(Kind::kOdd, 777, 5003, 1031, 0, DType::kF16);
}

REPRISE_BENCHMARKS(FillNormal) {
  const auto add = [&](Kind kind, int64_t count, DType dtype) {
    count = suite.Fitted(kind, count);
    suite.Add(kind, {{"count", count}, {"dtype", dtype}}, [=](Operands& make) -> Call {
      const TensorView out = make.Zeros(dtype, {count});
      return [=](StreamView stream) { return ops::FillNormal(stream, out, 1, 0, 1); };
    });
  };
  add(Kind::kDecode, 4096, DType::kBf16);
  add(Kind::kLarge, 1 << 26, DType::kBf16);
  add(Kind::kLarge, 1 << 26, DType::kF32);
  add(Kind::kOdd, 1000003, DType::kF16);
}

REPRISE_BENCHMARKS(Checksum) {
  const auto add = [&](Kind kind, int64_t words) {
    words = suite.Fitted(kind, words);
    suite.Add(kind, {{"words", words}}, [=](Operands& make) -> Call {
      const BufferView data = make.Random(DType::kF32, {words}).memory();
      const TensorView out = make.Zeros(DType::kI32, {1});
      make.Moves(data.size());
      return [=](StreamView stream) { return ops::Checksum(stream, out, data); };
    });
  };
  add(Kind::kDecode, 4096);
  add(Kind::kLarge, 1 << 26);
  add(Kind::kOdd, 1000004);
}

}  // namespace
}  // namespace reprise::benchmarks
