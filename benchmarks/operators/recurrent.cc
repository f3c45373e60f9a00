#include "reprise/ops/recurrent.h"

#include <numeric>

#include "harness/suite.h"

namespace reprise::benchmarks {
namespace {

// Sequences of one length, which go on from their states.
ops::RecurrentBatch ContinuingBatch(Operands& make, int64_t sequences, int64_t length) {
  std::vector<int32_t> slots(sequences);
  std::iota(slots.begin(), slots.end(), 0);
  std::vector<int32_t> positions;
  for (int64_t row = 0; row < sequences * length; ++row) {
    positions.push_back(static_cast<int32_t>(100 + row % length));
  }
  return {make.Integers(positions), make.Integers(slots), {}};
}

ops::CausalConv SiluConv(Operands& make, DType dtype, int64_t sequences, int64_t channels,
                         int64_t width) {
  return {make.Weight(dtype, {channels, width}, 0.5F), nullptr, ops::Activation::kSilu,
          make.Random(DType::kF32, {sequences, width, channels})};
}

REPRISE_BENCHMARKS(CausalConv1d) {
  const auto add = [&](Kind kind, int64_t sequences, int64_t length, int64_t channels,
                       int64_t width, DType dtype) {
    const std::vector<int64_t> fitted = suite.Fitted(kind, {sequences, length});
    sequences = fitted[0];
    length = fitted[1];
    suite.Add(kind,
              {{"sequences", sequences},
               {"length", length},
               {"channels", channels},
               {"width", width},
               {"dtype", dtype}},
              [=](Operands& make) -> Call {
                const TensorView x = make.Random(dtype, {sequences * length, channels});
                const TensorView y = make.Zeros(dtype, x.shape());
                const ops::CausalConv conv = SiluConv(make, dtype, sequences, channels, width);
                const ops::RecurrentBatch batch = ContinuingBatch(make, sequences, length);
                make.Moves(2 * x.memory().size() + conv.states.memory().size());
                return
                    [=](StreamView stream) { return ops::CausalConv1d(stream, y, x, conv, batch); };
              });
  };
  add(Kind::kDecode, 1, 1, 8192, 4, DType::kBf16);
  add(Kind::kDecode, 32, 1, 8192, 4, DType::kBf16);
  add(Kind::kLarge, 1024, 1, 8192, 4, DType::kBf16);
  add(Kind::kLarge, 1, 2048, 8192, 4, DType::kBf16);
  add(Kind::kLarge, 4, 2048, 8192, 4, DType::kBf16);
  add(Kind::kLarge, 1, 4096, 8192, 4, DType::kF32);
  add(Kind::kOdd, 3, 333, 1031, 3, DType::kF16);
  add(Kind::kOdd, 2, 777, 1024, 15, DType::kBf16);
  add(Kind::kOdd, 4, 2001, 2048, 31, DType::kBf16);
}

// A whole Qwen3.5 layer between its two projections.
REPRISE_BENCHMARKS(GatedDeltaNet) {
  const auto add = [&](Kind kind, int64_t sequences, int64_t length, int64_t key_heads,
                       int64_t value_heads, int64_t key_size, int64_t value_size, DType dtype) {
    const std::vector<int64_t> fitted = suite.Fitted(kind, {sequences, length});
    sequences = fitted[0];
    length = fitted[1];
    const auto make_call = [=](Operands& make) -> Call {
      const int64_t rows = sequences * length;
      const int64_t channels = 2 * key_heads * key_size + value_heads * value_size;
      const TensorView out = make.Zeros(dtype, {rows, value_heads * value_size});
      ops::GatedDeltaNetArgs args;
      args.qkv = make.Random(dtype, {rows, channels});
      args.a = make.Random(dtype, {rows, value_heads});
      args.b = make.Random(dtype, {rows, value_heads});
      args.gate = make.Random(dtype, out.shape());
      args.states = make.Random(DType::kF32, {sequences, value_heads, value_size, key_size});
      args.batch = ContinuingBatch(make, sequences, length);
      args.a_log = make.Weight(DType::kF32, {value_heads}, 1, -2);
      args.dt_bias = make.Weight(DType::kF32, {value_heads}, 1);
      args.conv = SiluConv(make, dtype, sequences, channels, 4);
      args.norm = make.Weight(dtype, {value_size}, 0.1F, 1);
      make.Cold();
      if (length == 1) {
        make.Moves(2 * args.states.memory().size() + args.conv.states.memory().size());
      }
      return [=](StreamView stream) { return ops::GatedDeltaNet(stream, out, args); };
    };
    suite.Add(kind,
              {{"sequences", sequences},
               {"length", length},
               {"key_heads", key_heads},
               {"value_heads", value_heads},
               {"key_size", key_size},
               {"value_size", value_size},
               {"dtype", dtype}},
              make_call);
  };
  add(Kind::kDecode, 1, 1, 16, 32, 128, 128, DType::kBf16);
  add(Kind::kDecode, 8, 1, 16, 48, 128, 128, DType::kBf16);
  add(Kind::kLarge, 32, 1, 16, 32, 128, 128, DType::kBf16);
  add(Kind::kLarge, 256, 1, 16, 32, 128, 128, DType::kBf16);
  add(Kind::kLarge, 1, 2048, 16, 32, 128, 128, DType::kBf16);
  add(Kind::kLarge, 16, 512, 16, 32, 128, 128, DType::kBf16);
  add(Kind::kLarge, 1, 2048, 16, 32, 128, 128, DType::kF32);
  add(Kind::kOdd, 5, 1, 3, 9, 100, 250, DType::kF16);
  add(Kind::kOdd, 1, 45, 16, 32, 128, 128, DType::kBf16);
  add(Kind::kOdd, 3, 333, 4, 8, 256, 200, DType::kF16);
  add(Kind::kOdd, 3, 333, 3, 9, 99, 77, DType::kF16);
}

}  // namespace
}  // namespace reprise::benchmarks
