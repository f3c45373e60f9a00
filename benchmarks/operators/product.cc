#include <vector>

#include "harness/suite.h"
#include "reprise/ops/conv2d.h"
#include "reprise/ops/gemm.h"

namespace reprise::benchmarks {
namespace {

REPRISE_BENCHMARKS(Matmul) {
  // `layout` says whether a and b are stored as they are used (n) or transposed (t).
  const auto add = [&](Kind kind, int64_t batch, int64_t m, int64_t n, int64_t k,
                       const char* layout, float beta, DType dtype) {
    if (kind == Kind::kLarge) {
      for (int64_t* side : {&m, &n}) *side /= suite.GpuOrCpu(1, 8);
    }
    suite.Add(kind,
              {{"batch", batch},
               {"m", m},
               {"n", n},
               {"k", k},
               {"layout", layout},
               {"beta", beta},
               {"dtype", dtype}},
              [=](Operands& make) -> Call {
                const auto operand = [&](char stored, int64_t rows, int64_t columns) {
                  return stored == 'n' ? make.Random(dtype, {batch, rows, columns})
                                       : make.Random(dtype, {batch, columns, rows}).Transpose(1, 2);
                };
                const TensorView a = operand(layout[0], m, k);
                const TensorView b = operand(layout[1], k, n);
                const TensorView c = make.Zeros(dtype, {batch, m, n});
                if (kind == Kind::kDecode) make.Cold();
                return [=](StreamView stream) { return ops::Matmul(stream, c, a, b, {1, beta}); };
              });
  };
  add(Kind::kDecode, 1, 1, 4096, 4096, "nt", 0, DType::kBf16);
  add(Kind::kDecode, 1, 2, 3072, 1024, "nt", 0, DType::kBf16);
  add(Kind::kDecode, 1, 1, 4096, 4096, "nn", 0, DType::kBf16);
  add(Kind::kDecode, 32, 1, 1024, 128, "nt", 0, DType::kBf16);
  add(Kind::kLarge, 1, 4096, 4096, 4096, "nn", 0, DType::kBf16);
  add(Kind::kLarge, 1, 4096, 4096, 4096, "tn", 1, DType::kF16);
  add(Kind::kLarge, 1, 2048, 2048, 2048, "nt", 0, DType::kF32);
  add(Kind::kLarge, 64, 1024, 1024, 128, "nt", 0, DType::kBf16);
  add(Kind::kOdd, 1, 777, 1031, 513, "nn", 0, DType::kF16);
  add(Kind::kOdd, 1, suite.GpuOrCpu(2047, 127), 4099, 3001, "nt", 0, DType::kBf16);
  add(Kind::kOdd, 37, 61, 45, 131, "tt", 0.5F, DType::kF32);
  add(Kind::kOdd, 1, 48, 40, 30000, "nt", 0, DType::kBf16);
}

REPRISE_BENCHMARKS(Conv2d) {
  const auto add = [&](Kind kind, const std::vector<int64_t>& shape, int64_t outputs, int64_t taps,
                       int64_t stride, int64_t padding, int64_t groups, DType dtype) {
    suite.Add(
        kind,
        {{"shape", shape},
         {"outputs", outputs},
         {"taps", taps},
         {"stride", stride},
         {"padding", padding},
         {"groups", groups},
         {"dtype", dtype}},
        [=](Operands& make) -> Call {
          const auto side = [&](int axis) {
            return (shape[axis] + 2 * padding - taps) / stride + 1;
          };
          const TensorView x = make.Random(dtype, shape);
          const TensorView y = make.Zeros(dtype, {shape[0], outputs, side(2), side(3)});
          const ops::Weight* weight = make.Weight(dtype, {outputs, shape[1] / groups, taps, taps});
          const ops::Conv2dOptions options = {
              {stride, stride}, {padding, padding}, {1, 1}, groups, make.Weight(dtype, {outputs})};
          return [=](StreamView stream) { return ops::Conv2d(stream, y, x, *weight, options); };
        });
  };
  add(Kind::kDecode, {1, 3, 224, 224}, 768, 16, 16, 0, 1, DType::kBf16);
  add(Kind::kLarge, {suite.GpuOrCpu(16, 1), 128, 56, 56}, 128, 3, 1, 1, 1, DType::kBf16);
  add(Kind::kOdd, {3, 30, 37, 41}, 30, 5, 2, 2, 30, DType::kF16);
}

}  // namespace
}  // namespace reprise::benchmarks
