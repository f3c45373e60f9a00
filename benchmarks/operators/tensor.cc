#include <cstdint>
#include <string>
#include <vector>

#include "harness/suite.h"
#include "reprise/ops/activation.h"
#include "reprise/ops/arithmetic.h"
#include "reprise/ops/convert.h"
#include "reprise/ops/gather.h"
#include "reprise/ops/norm.h"
#include "reprise/ops/reduce.h"
#include "reprise/ops/softmax.h"

namespace reprise::benchmarks {
namespace {

using Sizes = std::vector<int64_t>;

size_t BytesOf(const TensorView& view) { return view.elements() * SizeOf(view.dtype()); }

template <class... Views>
void MovesAll(Operands& make, const Views&... views) {
  make.Moves((BytesOf(views) + ...));
}

ops::NormArgs RandomNorm(Operands& make, const std::string& norm, DType dtype, int64_t width) {
  const ops::Weight* weight = make.Weight(dtype, {width}, 0.1F, 1);
  if (norm == "rms") return {ops::NormKind::kRms, weight};
  return {ops::NormKind::kLayer, weight, make.Weight(dtype, {width})};
}

void AddNormCases(Suite& suite, bool fused) {
  const auto add = [&](Kind kind, const std::string& norm, Sizes shape, DType dtype) {
    shape = suite.Fitted(kind, shape);
    suite.Add(kind, {{"norm", norm}, {"shape", shape}, {"dtype", dtype}},
              [=](Operands& make) -> Call {
                const ops::NormArgs args = RandomNorm(make, norm, dtype, shape[1]);
                const TensorView x = make.Random(dtype, shape);
                const TensorView y = make.Zeros(dtype, shape);
                make.Moves((fused ? 4 : 2) * BytesOf(x));
                if (!fused) return [=](StreamView stream) { return ops::Norm(stream, y, x, args); };
                const TensorView residual = make.Random(dtype, shape);
                return [=](StreamView stream) {
                  return ops::AddNorm(stream, y, residual, x, residual, args);
                };
              });
  };
  add(Kind::kDecode, "rms", {1, 4096}, DType::kBf16);
  add(Kind::kDecode, "rms", {32, 5120}, DType::kBf16);
  add(Kind::kDecode, "layer", {1, 768}, DType::kF32);
  add(Kind::kLarge, "rms", {16384, 4096}, DType::kBf16);
  add(Kind::kLarge, "layer", {16384, 5120}, DType::kF16);
  add(Kind::kLarge, "layer", {32768, 768}, DType::kF32);
  add(Kind::kOdd, "layer", {1021, 4099}, DType::kF16);
  if (fused) return;
  add(Kind::kLarge, "rms", {524288, 128}, DType::kBf16);
  // A prefill's, which fit the cache.
  add(Kind::kOdd, "rms", {2048, 1024}, DType::kBf16);
  add(Kind::kOdd, "rms", {2048, 4096}, DType::kBf16);
  add(Kind::kOdd, "rms", {30011, 67}, DType::kF32);
}

REPRISE_BENCHMARKS(Norm) { AddNormCases(suite, false); }

REPRISE_BENCHMARKS(AddNorm) { AddNormCases(suite, true); }

REPRISE_BENCHMARKS(GroupNorm) {
  const auto add = [&](Kind kind, Sizes shape, int64_t groups, DType dtype) {
    shape[2] = suite.Fitted(kind, shape[2]);
    suite.Add(kind, {{"shape", shape}, {"groups", groups}, {"dtype", dtype}},
              [=](Operands& make) -> Call {
                const ops::NormArgs args = RandomNorm(make, "layer", dtype, shape[1]);
                const TensorView x = make.Random(dtype, shape);
                const TensorView y = make.Zeros(dtype, shape);
                MovesAll(make, x, y);
                return
                    [=](StreamView stream) { return ops::GroupNorm(stream, y, x, groups, args); };
              });
  };
  add(Kind::kDecode, {1, 1280, 8, 8}, 32, DType::kF16);
  add(Kind::kLarge, {128, 1280, 16, 16}, 32, DType::kF16);
  add(Kind::kLarge, {32, 320, 64, 64}, 32, DType::kBf16);
  add(Kind::kLarge, {2, 128, 512, 512}, 32, DType::kBf16);
  add(Kind::kOdd, {3, 330, 37, 41}, 11, DType::kF32);
}

REPRISE_BENCHMARKS(Softmax) {
  const auto add = [&](Kind kind, Sizes shape, const std::string& mask, DType dtype) {
    shape = suite.Fitted(kind, shape);
    suite.Add(
        kind, {{"shape", shape}, {"mask", mask}, {"dtype", dtype}}, [=](Operands& make) -> Call {
          const TensorView x = make.Random(dtype, shape);
          const TensorView y = make.Zeros(dtype, shape);
          ops::SoftmaxOptions options = {mask == "none" ? 1 : 0.125F, {}, mask == "causal"};
          // One mask serves every head.
          const Sizes mask_shape(shape.end() - 2, shape.end());
          if (mask == "additive") options.mask = make.Random(dtype, mask_shape);
          if (mask == "boolean") options.mask = make.RandomIntegers(mask_shape, 4);
          make.Moves(BytesOf(x) / (options.causal ? 2 : 1) + BytesOf(y) + BytesOf(options.mask));
          return [=](StreamView stream) { return ops::Softmax(stream, y, x, options); };
        });
  };
  add(Kind::kDecode, {1, 151936}, "none", DType::kF32);
  add(Kind::kDecode, {16, 128256}, "none", DType::kBf16);
  add(Kind::kDecode, {8, 128}, "none", DType::kF32);
  add(Kind::kDecode, {32, 1, 2048}, "additive", DType::kBf16);
  add(Kind::kLarge, {16384, 4096}, "none", DType::kBf16);
  add(Kind::kLarge, {32768, 1024}, "none", DType::kF32);
  add(Kind::kLarge, {512, 128256}, "none", DType::kBf16);
  add(Kind::kLarge, {512, 151936}, "none", DType::kBf16);
  add(Kind::kLarge, {16, 2048, 2048}, "causal", DType::kBf16);
  add(Kind::kLarge, {64, 1024, 1024}, "additive", DType::kF16);
  add(Kind::kLarge, {64, 1024, 1024}, "boolean", DType::kBf16);
  add(Kind::kOdd, {61, 50257}, "none", DType::kF32);
  add(Kind::kOdd, {96, 197, 197}, "none", DType::kF16);
  add(Kind::kOdd, {100003, 10}, "none", DType::kF32);
}

// A gated case takes the halves of x.
void AddActivationCases(Suite& suite, bool gated) {
  const auto add = [&](Kind kind, const std::string& name, int64_t rows, int64_t width,
                       DType dtype) {
    rows = suite.Fitted(kind, rows);
    const ops::Activation activation = name == "silu"   ? ops::Activation::kSilu
                                       : name == "tanh" ? ops::Activation::kGeluTanh
                                                        : ops::Activation::kGeluErf;
    suite.Add(kind, {{"activation", name}, {"rows", rows}, {"width", width}, {"dtype", dtype}},
              [=](Operands& make) -> Call {
                const TensorView x = make.Random(dtype, {rows, gated ? 2 * width : width});
                const TensorView y = make.Zeros(dtype, {rows, width});
                MovesAll(make, x, y);
                return [=](StreamView stream) {
                  return gated ? ops::ActivateGated(stream, y, x.Slice(1, 0, width),
                                                    x.Slice(1, width, width), activation)
                               : ops::Activate(stream, y, x, activation);
                };
              });
  };
  add(Kind::kDecode, "silu", 1, 14336, DType::kBf16);
  add(Kind::kDecode, "erf", 16, 3072, DType::kF32);
  add(Kind::kLarge, "silu", 4096, 14336, DType::kBf16);
  add(Kind::kLarge, "tanh", 8192, 3072, DType::kF32);
  add(Kind::kLarge, "erf", 16384, 3072, DType::kF16);
  add(Kind::kOdd, "tanh", 1021, 4099, DType::kBf16);
}

REPRISE_BENCHMARKS(Activate) { AddActivationCases(suite, false); }

REPRISE_BENCHMARKS(ActivateGated) { AddActivationCases(suite, true); }

// y has a's shape. With no axes, b is a number.
void AddArithmeticCase(Suite& suite, decltype(&ops::Add) operation, Kind kind, Sizes a_shape,
                       Sizes b_shape, DType dtype) {
  a_shape = suite.Fitted(kind, a_shape);
  if (b_shape.size() == a_shape.size()) b_shape = suite.Fitted(kind, b_shape);
  suite.Add(kind, {{"a", a_shape}, {"b", b_shape}, {"dtype", dtype}}, [=](Operands& make) -> Call {
    const TensorView a = make.Random(dtype, a_shape);
    const auto b = b_shape.empty() ? ops::TensorOrNumber(0.3F) : make.Random(dtype, b_shape);
    const TensorView y = make.Zeros(dtype, a_shape);
    MovesAll(make, a, b.view(), y);
    return [=](StreamView stream) { return operation(stream, y, a, b, SourceLocation::Current()); };
  });
}

REPRISE_BENCHMARKS(Add) {
  AddArithmeticCase(suite, ops::Add, Kind::kDecode, {1, 4096}, {1, 4096}, DType::kBf16);
  AddArithmeticCase(suite, ops::Add, Kind::kDecode, {32, 4096}, {4096}, DType::kF16);
  AddArithmeticCase(suite, ops::Add, Kind::kLarge, {8192, 4096}, {8192, 4096}, DType::kBf16);
  AddArithmeticCase(suite, ops::Add, Kind::kLarge, {8192, 4096}, {4096}, DType::kF32);
  AddArithmeticCase(suite, ops::Add, Kind::kOdd, {1021, 4099}, {1021, 4099}, DType::kBf16);
  AddArithmeticCase(suite, ops::Add, Kind::kOdd, {7, 5, 11, 13, 17, 19}, {5, 1, 13, 1, 19},
                    DType::kF16);
}

REPRISE_BENCHMARKS(Subtract) {
  AddArithmeticCase(suite, ops::Subtract, Kind::kDecode, {1, 151936}, {1, 1}, DType::kF32);
  AddArithmeticCase(suite, ops::Subtract, Kind::kLarge, {8192, 4096}, {8192, 4096}, DType::kF32);
  AddArithmeticCase(suite, ops::Subtract, Kind::kOdd, {500009, 3}, {3}, DType::kF32);
}

REPRISE_BENCHMARKS(Multiply) {
  AddArithmeticCase(suite, ops::Multiply, Kind::kDecode, {1, 4096}, {}, DType::kBf16);
  AddArithmeticCase(suite, ops::Multiply, Kind::kLarge, {16384, 32, 128}, {16384, 1, 128},
                    DType::kBf16);
  AddArithmeticCase(suite, ops::Multiply, Kind::kOdd, {1021, 4099}, {4099}, DType::kBf16);
}

REPRISE_BENCHMARKS(Divide) {
  AddArithmeticCase(suite, ops::Divide, Kind::kDecode, {8, 4096}, {8, 1}, DType::kF32);
  AddArithmeticCase(suite, ops::Divide, Kind::kLarge, {16384, 4096}, {16384, 1}, DType::kF16);
  AddArithmeticCase(suite, ops::Divide, Kind::kOdd, {1021, 4099}, {}, DType::kF16);
}

REPRISE_BENCHMARKS(Minimum) {
  AddArithmeticCase(suite, ops::Minimum, Kind::kDecode, {1, 4096}, {1, 4096}, DType::kF16);
  AddArithmeticCase(suite, ops::Minimum, Kind::kLarge, {8192, 4096}, {8192, 4096}, DType::kF16);
  AddArithmeticCase(suite, ops::Minimum, Kind::kOdd, {1021, 4099}, {1021, 1}, DType::kF32);
}

REPRISE_BENCHMARKS(Maximum) {
  AddArithmeticCase(suite, ops::Maximum, Kind::kDecode, {1, 14336}, {}, DType::kBf16);
  AddArithmeticCase(suite, ops::Maximum, Kind::kLarge, {16384, 4096}, {}, DType::kBf16);
  AddArithmeticCase(suite, ops::Maximum, Kind::kOdd, {1021, 4099}, {1021, 4099}, DType::kF32);
}

REPRISE_BENCHMARKS(Convert) {
  const auto add = [&](Kind kind, Sizes shape, const Sizes& order, DType from, DType to) {
    shape = suite.Fitted(kind, shape);
    suite.Add(kind, {{"shape", shape}, {"order", order}, {"src_dtype", from}, {"dst_dtype", to}},
              [=](Operands& make) -> Call {
                const TensorView src =
                    make.Random(from, shape).Permute(std::vector<int>(order.begin(), order.end()));
                const TensorView dst = make.Zeros(to, src.shape());
                MovesAll(make, src, dst);
                return [=](StreamView stream) { return ops::Convert(stream, dst, src); };
              });
  };
  add(Kind::kDecode, {151936}, {0}, DType::kBf16, DType::kF32);
  add(Kind::kDecode, {8, 32, 128}, {1, 0, 2}, DType::kF16, DType::kF16);
  add(Kind::kLarge, {1 << 26}, {0}, DType::kF32, DType::kBf16);
  add(Kind::kLarge, {1 << 26}, {0}, DType::kF16, DType::kF32);
  add(Kind::kLarge, {1 << 25}, {0}, DType::kF32, DType::kI32);
  add(Kind::kLarge, {8192, 8192}, {1, 0}, DType::kBf16, DType::kBf16);
  add(Kind::kLarge, {32, 256, 64, 64}, {0, 2, 3, 1}, DType::kF32, DType::kF32);
  add(Kind::kLarge, {8, 2048, 32, 128}, {0, 2, 1, 3}, DType::kBf16, DType::kBf16);
  add(Kind::kOdd, {1021, 4099}, {1, 0}, DType::kF32, DType::kF16);
  add(Kind::kOdd, {9, 3, 223, 227}, {0, 2, 3, 1}, DType::kF16, DType::kF16);
  add(Kind::kOdd, {7, 5, 11, 13, 17, 19}, {5, 2, 0, 4, 1, 3}, DType::kF32, DType::kF32);
}

REPRISE_BENCHMARKS(Concat) {
  // The parts have y's shape, with `lengths` on the axis.
  const auto add = [&](Kind kind, Sizes shape, int axis, const Sizes& lengths, DType dtype) {
    shape[axis == 0 ? 1 : 0] = suite.Fitted(kind, shape[axis == 0 ? 1 : 0]);
    suite.Add(kind, {{"shape", shape}, {"axis", axis}, {"lengths", lengths}, {"dtype", dtype}},
              [=](Operands& make) -> Call {
                std::vector<TensorView> parts;
                Sizes part = shape;
                for (const int64_t length : lengths) {
                  part[axis] = length;
                  parts.push_back(make.Random(dtype, part));
                }
                const TensorView y = make.Zeros(dtype, shape);
                MovesAll(make, y, y);
                return [=](StreamView stream) { return ops::Concat(stream, y, parts, axis); };
              });
  };
  add(Kind::kDecode, {1, 6144}, 1, {4096, 1024, 1024}, DType::kBf16);
  add(Kind::kDecode, {8, 513, 128}, 1, {512, 1}, DType::kBf16);
  add(Kind::kLarge, {8192, 6144}, 1, {4096, 1024, 1024}, DType::kBf16);
  add(Kind::kLarge, {8192, 4096}, 0, {4096, 4096}, DType::kF32);
  add(Kind::kOdd, {1021, 2051}, 1, {1031, 3, 1017}, DType::kF16);
  add(Kind::kOdd, {333, 220}, 1, Sizes(20, 11), DType::kF32);
}

void AddGatherCase(Suite& suite, bool one_list, Kind kind, Sizes shape, int axis, int64_t count,
                   DType dtype) {
  shape = suite.Fitted(kind, shape);
  if (axis == 0) count = suite.Fitted(kind, count);
  suite.Add(kind, {{"shape", shape}, {"axis", axis}, {"count", count}, {"dtype", dtype}},
            [=](Operands& make) -> Call {
              Sizes chosen = shape;
              chosen[axis] = count;
              const TensorView x = make.Random(dtype, shape);
              const TensorView indices = make.RandomIntegers(one_list ? Sizes{count} : chosen,
                                                             static_cast<int32_t>(shape[axis]));
              const TensorView y = make.Zeros(dtype, chosen);
              MovesAll(make, y, y, indices);
              return [=](StreamView stream) {
                return one_list ? ops::IndexSelect(stream, y, x, indices, axis)
                                : ops::Gather(stream, y, x, indices, axis);
              };
            });
}

REPRISE_BENCHMARKS(IndexSelect) {
  AddGatherCase(suite, true, Kind::kDecode, {2048, 4096}, 0, 8, DType::kBf16);
  AddGatherCase(suite, true, Kind::kLarge, {65536, 4096}, 0, 16384, DType::kBf16);
  AddGatherCase(suite, true, Kind::kOdd, {5003, 1031}, 0, 777, DType::kF16);
  AddGatherCase(suite, true, Kind::kOdd, {1021, 4099}, 1, 1031, DType::kF32);
}

REPRISE_BENCHMARKS(Gather) {
  AddGatherCase(suite, false, Kind::kDecode, {8, 151936}, 1, 50, DType::kF32);
  AddGatherCase(suite, false, Kind::kLarge, {16384, 1024}, 1, 1024, DType::kF32);
  AddGatherCase(suite, false, Kind::kOdd, {1021, 4099}, 0, 333, DType::kF16);
}

// With no axis, all are reduced.
void AddReductionCases(Suite& suite, decltype(&ops::Sum) operation) {
  const auto add = [&](Kind kind, Sizes shape, const Sizes& axes, DType dtype) {
    shape = suite.Fitted(kind, shape);
    suite.Add(
        kind, {{"shape", shape}, {"axes", axes}, {"dtype", dtype}}, [=](Operands& make) -> Call {
          const int axis = axes.empty() ? ops::kAllAxes : static_cast<int>(axes[0]);
          Sizes kept = axes.empty() ? Sizes() : shape;
          if (!axes.empty()) kept[axis] = 1;
          const TensorView x = make.Random(dtype, shape);
          const TensorView y = make.Zeros(operation == ops::ArgMax ? DType::kI32 : dtype, kept);
          MovesAll(make, x, y);
          return [=](StreamView stream) {
            return operation(stream, y, x, axis, SourceLocation::Current());
          };
        });
  };
  add(Kind::kDecode, {1, 151936}, {1}, DType::kF32);
  add(Kind::kDecode, {8, 4096}, {1}, DType::kBf16);
  add(Kind::kLarge, {16384, 4096}, {1}, DType::kBf16);
  add(Kind::kOdd, {1021, 4099}, {1}, DType::kF16);
  if (operation == ops::Mean || operation == ops::Max) return;  // They share the others' kernels.
  add(Kind::kDecode, {4, 8, 2048}, {1}, DType::kBf16);
  add(Kind::kLarge, {16384, 4096}, {0}, DType::kBf16);
  add(Kind::kLarge, {4096, 8, 2048}, {1}, DType::kBf16);
  add(Kind::kLarge, {8192, 8192}, {}, DType::kF32);
  add(Kind::kOdd, {1021, 4099}, {0}, DType::kF32);
  add(Kind::kOdd, {500009, 3}, {0}, DType::kF32);
  add(Kind::kOdd, {500009, 3}, {1}, DType::kF32);
}

REPRISE_BENCHMARKS(Sum) { AddReductionCases(suite, ops::Sum); }

REPRISE_BENCHMARKS(Mean) { AddReductionCases(suite, ops::Mean); }

REPRISE_BENCHMARKS(Max) { AddReductionCases(suite, ops::Max); }

REPRISE_BENCHMARKS(ArgMax) { AddReductionCases(suite, ops::ArgMax); }

}  // namespace
}  // namespace reprise::benchmarks
