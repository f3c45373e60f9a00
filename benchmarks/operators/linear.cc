#include "reprise/ops/linear.h"

#include "harness/suite.h"

namespace reprise::benchmarks {
namespace {

enum class Fusion : uint8_t { kPlain, kNormAndGate, kBiasAndGelu, kResidual };
constexpr const char* kFusionNames[] = {"plain", "norm+gate", "bias+gelu", "residual"};

struct Layer {
  Fusion fusion;
  int64_t inputs, width;
  DType dtype = DType::kBf16;
};

Call MakeLinear(Operands& make, const Layer& layer, int64_t rows,
                ops::WeightFormat format = ops::WeightFormat::kPlain) {
  const DType dtype = layer.dtype;
  ops::LinearOptions options;
  options.gated = layer.fusion == Fusion::kNormAndGate;
  const int64_t shape[] = {options.gated ? 2 * layer.width : layer.width, layer.inputs};
  const ops::Weight* weight = format == ops::WeightFormat::kPlain
                                  ? make.Weight(dtype, shape)
                                  : make.EncodedWeight(dtype, shape, format);
  const TensorView x = make.Random(dtype, {rows, layer.inputs});
  const TensorView y = make.Random(dtype, {rows, layer.width});
  if (options.gated) {
    options.norm = {ops::NormKind::kRms, make.Weight(dtype, {layer.inputs}, 0.1F, 1)};
    options.activation = ops::Activation::kSilu;
  } else if (layer.fusion == Fusion::kBiasAndGelu) {
    options.bias = make.Weight(dtype, {layer.width});
    options.activation = ops::Activation::kGeluTanh;
  } else if (layer.fusion == Fusion::kResidual) {
    options.residual = y;
  }
  make.Cold();
  if (rows <= 32) {
    make.Moves(weight->bytes() + x.memory().size() + y.memory().size());
  }
  return [=](StreamView stream) { return ops::Linear(stream, y, x, *weight, options); };
}

REPRISE_BENCHMARKS(Linear) {
  const auto add = [&](Kind kind, int64_t rows, const Layer& layer) {
    suite.Add(kind,
              {{"rows", rows},
               {"inputs", layer.inputs},
               {"width", layer.width},
               {"fusion", kFusionNames[static_cast<int>(layer.fusion)]},
               {"dtype", layer.dtype}},
              [=](Operands& make) { return MakeLinear(make, layer, rows); });
  };
  const int64_t shrink = suite.GpuOrCpu(1, 2);
  const Layer layers[] = {
      {Fusion::kPlain, 4096 / shrink, 6144 / shrink},  // Llama 3 8B: queries, keys and values,
      {Fusion::kNormAndGate, 4096 / shrink, 14336 / shrink},  // the gate and up projections,
      {Fusion::kResidual, 14336 / shrink, 4096 / shrink},     // and the down projection.
      {Fusion::kPlain, 1024, 4096},                           // The same in Qwen3 0.6B.
      {Fusion::kNormAndGate, 1024, 3072},
      {Fusion::kResidual, 3072, 1024},
      {Fusion::kBiasAndGelu, 768, 3072, DType::kF16},   // GPT-2's up projection.
      {Fusion::kBiasAndGelu, 1600, 6400, DType::kF16},  // GPT-2 XL's.
  };
  for (const int64_t rows : {1, 8, 32, 128, suite.GpuOrCpu(2048, 256)}) {
    for (const Layer& layer : layers) add(rows <= 32 ? Kind::kDecode : Kind::kLarge, rows, layer);
  }
  add(Kind::kDecode, 1, {Fusion::kPlain, 1024, 151936});  // Qwen3 0.6B's head.
  add(Kind::kDecode, 1, {Fusion::kBiasAndGelu, 768, 3072, DType::kF32});
  add(Kind::kLarge, suite.GpuOrCpu(2048, 256), {Fusion::kBiasAndGelu, 768, 3072, DType::kF32});
  add(Kind::kOdd, 1, {Fusion::kPlain, 1027, 3001});
  add(Kind::kOdd, 3, {Fusion::kPlain, 768, 50257, DType::kF16});  // GPT-2's head.
  add(Kind::kOdd, 13, {Fusion::kResidual, 1003, 517, DType::kF32});
  add(Kind::kOdd, 77, {Fusion::kNormAndGate, 1000, 2776});
  add(Kind::kOdd, 333, {Fusion::kBiasAndGelu, 1031, 2053, DType::kF16});
}

// PyTorch's twin keeps the weight in bf16.
REPRISE_BENCHMARKS(EncodedLinear) {
  const int64_t shrink = suite.GpuOrCpu(1, 2);
  const Layer layers[] = {{Fusion::kNormAndGate, 4096 / shrink, 14336 / shrink},
                          {Fusion::kResidual, 14336 / shrink, 4096 / shrink},
                          {Fusion::kPlain, 1024, 4096}};
  const auto add_format = [&](const char* name, ops::WeightFormat format) {
    const auto add = [&](int64_t rows, const Layer& layer) {
      suite.Add(rows <= 32 ? Kind::kDecode : Kind::kLarge,
                {{"weights", name},
                 {"rows", rows},
                 {"inputs", layer.inputs},
                 {"width", layer.width},
                 {"fusion", kFusionNames[static_cast<int>(layer.fusion)]}},
                [=](Operands& make) { return MakeLinear(make, layer, rows, format); });
    };
    for (const Layer& layer : layers) add(1, layer);
    for (const int64_t rows : {8, 32, 128, suite.GpuOrCpu(2048, 256)}) add(rows, layers[0]);
    add(suite.GpuOrCpu(448, 56), layers[1]);
  };
  add_format("packed", ops::WeightFormat::kPacked);
  add_format("int8", ops::WeightFormat::kInt8);
  add_format("int4", ops::WeightFormat::kInt4);
}

}  // namespace
}  // namespace reprise::benchmarks
