#include "reprise/ops/int8.h"

#include "harness/suite.h"

namespace reprise::benchmarks {
namespace {

struct QuantisedRows {
  TensorView codes, scales;
};

// As a model's are: most codes are small, which changes how much power a product draws.
QuantisedRows MakeQuantised(Operands& make, int64_t rows, int64_t width) {
  const QuantisedRows made = {make.Zeros(DType::kI8, {rows, width}),
                              make.Zeros(DType::kF32, {rows})};
  make.QuantiseRandom(made.codes, made.scales);
  return made;
}

enum class Before : uint8_t { kNothing, kSmoothing, kRmsNorm, kAddAndLayerNorm };

Call MakeQuantise(Operands& make, int64_t rows, int64_t width, Before before, bool is_static) {
  constexpr DType kDType = DType::kBf16;
  const TensorView x = make.Random(kDType, {rows, width});
  const TensorView codes = make.Zeros(DType::kI8, {rows, width});
  const TensorView scales = make.Zeros(DType::kF32, {rows});
  ops::QuantiseOptions options;
  options.static_scale = is_static ? 0.03F : 0;
  if (before == Before::kSmoothing) {
    options.smoothing = make.Weight(DType::kF32, {width}, 0.1F, 1);
  } else if (before == Before::kRmsNorm) {
    options.norm = {ops::NormKind::kRms, make.Weight(kDType, {width}, 0.1F, 1)};
  } else if (before == Before::kAddAndLayerNorm) {
    options.norm = {ops::NormKind::kLayer, make.Weight(kDType, {width}, 0.1F, 1),
                    make.Weight(kDType, {width})};
    options.residual = options.sum = make.Random(kDType, {rows, width});
  }
  make.Moves(x.memory().size() + codes.memory().size() + 2 * options.sum.memory().size());
  return [=](StreamView stream) { return ops::Quantise(stream, codes, scales, x, options); };
}

REPRISE_BENCHMARKS(Quantise) {
  const auto add = [&](Kind kind, int64_t all_rows, int64_t width, Before before, bool is_static) {
    constexpr const char* kNames[] = {"nothing", "smoothing", "rms", "add+layer"};
    const int64_t rows = suite.Fitted(kind, all_rows);
    suite.Add(kind,
              {{"rows", rows},
               {"width", width},
               {"before", kNames[static_cast<int>(before)]},
               {"scale", is_static ? "static" : "dynamic"}},
              [=](Operands& make) { return MakeQuantise(make, rows, width, before, is_static); });
  };
  for (const int64_t rows : {8, 8192}) {
    const Kind kind = rows == 8 ? Kind::kDecode : Kind::kLarge;
    add(kind, rows, 4096, Before::kNothing, true);
    add(kind, rows, 14336, Before::kSmoothing, false);
    for (const Before before : {Before::kNothing, Before::kRmsNorm, Before::kAddAndLayerNorm}) {
      add(kind, rows, 4096, before, false);
    }
  }
  add(Kind::kOdd, 333, 4099, Before::kNothing, false);
  add(Kind::kOdd, 3, 28672, Before::kRmsNorm, false);
}

REPRISE_BENCHMARKS(Dequantise) {
  const auto add = [&](Kind kind, int64_t all_rows, int64_t width) {
    const int64_t rows = suite.Fitted(kind, all_rows);
    suite.Add(kind, {{"rows", rows}, {"width", width}}, [=](Operands& make) -> Call {
      const QuantisedRows x = MakeQuantised(make, rows, width);
      const TensorView y = make.Zeros(DType::kBf16, {rows, width});
      make.Moves(x.codes.memory().size() + y.memory().size());
      return [=](StreamView stream) { return ops::Dequantise(stream, y, x.codes, {x.scales}); };
    });
  };
  add(Kind::kDecode, 8, 4096);
  add(Kind::kLarge, 8192, 4096);
  add(Kind::kOdd, 333, 4099);
}

Call MakeInt8Linear(Operands& make, int64_t rows, int64_t inputs, int64_t outputs, DType dtype) {
  const QuantisedRows x = MakeQuantised(make, rows, inputs);
  const ops::Weight* weight = make.Weight(DType::kI8, {outputs, inputs});
  const TensorView y = make.Zeros(dtype, {rows, outputs});
  ops::Int8Scaling scaling;
  if (IsFloat(dtype)) {
    scaling = {x.scales, make.Weight(DType::kF32, {outputs}), make.Weight(dtype, {outputs})};
  }
  make.Cold();
  if (rows <= 32) make.Moves(weight->bytes() + x.codes.memory().size() + y.memory().size());
  return [=](StreamView stream) { return ops::Int8Linear(stream, y, x.codes, *weight, scaling); };
}

REPRISE_BENCHMARKS(Int8Linear) {
  const auto add = [&](Kind kind, int64_t rows, int64_t inputs, int64_t outputs, DType dtype) {
    suite.Add(kind, {{"rows", rows}, {"inputs", inputs}, {"outputs", outputs}, {"dtype", dtype}},
              [=](Operands& make) { return MakeInt8Linear(make, rows, inputs, outputs, dtype); });
  };
  const int64_t shrink = suite.GpuOrCpu(1, 2);
  for (const int64_t rows : {1, 16, 32, 128, suite.GpuOrCpu(2048, 256)}) {
    const Kind kind = rows <= 32 ? Kind::kDecode : Kind::kLarge;
    add(kind, rows, 4096 / shrink, 14336 / shrink, DType::kBf16);
    add(kind, rows, 14336 / shrink, 4096 / shrink, DType::kBf16);
    add(kind, rows, 1024, 4096, DType::kBf16);
  }
  add(Kind::kLarge, suite.GpuOrCpu(2048, 256), 4096 / shrink, 4096 / shrink, DType::kI32);
  add(Kind::kOdd, 3, 768, 50257, DType::kF16);
  add(Kind::kOdd, 77, 1000, 2777, DType::kF16);
  add(Kind::kOdd, 333, 1031, 2053, DType::kF16);
  add(Kind::kOdd, 512 / shrink, 14335 / shrink, 4097, DType::kF16);
}

}  // namespace
}  // namespace reprise::benchmarks
