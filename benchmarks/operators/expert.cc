#include <algorithm>
#include <numeric>
#include <random>

#include "harness/suite.h"
#include "reprise/ops/experts.h"

namespace reprise::benchmarks {
namespace {

// Successive calls take turns with this many routings, so that none finds its experts in the cache.
constexpr int64_t kRoutings = 16;

// A random order of the sorted rows.
TensorView ShuffledRows(Operands& make, int64_t tokens, int64_t chosen) {
  const int64_t rows = tokens * chosen;
  std::vector<int32_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937_64(rows));
  return make.Integers(order).Reshape({tokens, chosen});
}

// With groups, it is DeepSeek-V3's routing. Otherwise it is Qwen3's.
ops::RoutingOptions RoutingFor(Operands& make, int64_t experts, int64_t groups) {
  if (groups == 1) return {ops::RouterScore::kSoftmax, true};
  return {ops::RouterScore::kSigmoid,          true,   2.5F,
          make.Weight(DType::kF32, {experts}), groups, groups / 2};
}

REPRISE_BENCHMARKS(RouteTokens) {
  const auto add = [&](Kind kind, int64_t tokens, int64_t experts, int64_t chosen, int64_t groups) {
    tokens = suite.Fitted(kind, tokens);
    suite.Add(kind,
              {{"tokens", tokens}, {"experts", experts}, {"chosen", chosen}, {"groups", groups}},
              [=](Operands& make) -> Call {
                const TensorView logits = make.Random(DType::kF32, {tokens, experts});
                const TensorView ids = make.Zeros(DType::kI32, {tokens, chosen});
                const TensorView weights = make.Zeros(DType::kF32, {tokens, chosen});
                const ops::RoutingOptions options = RoutingFor(make, experts, groups);
                return [=](StreamView stream) {
                  return ops::RouteTokens(stream, ids, weights, logits, options);
                };
              });
  };
  add(Kind::kDecode, 1, 128, 8, 1);
  add(Kind::kDecode, 32, 512, 10, 1);
  add(Kind::kDecode, 8, 256, 8, 8);
  add(Kind::kLarge, 16384, 128, 8, 1);
  add(Kind::kLarge, 16384, 256, 8, 8);
  add(Kind::kOdd, 777, 1001, 13, 1);
}

REPRISE_BENCHMARKS(IndexTokens) {
  const auto add = [&](Kind kind, int64_t tokens, int32_t experts, int64_t chosen) {
    tokens = suite.Fitted(kind, tokens);
    suite.Add(kind, {{"tokens", tokens}, {"experts", experts}, {"chosen", chosen}},
              [=](Operands& make) -> Call {
                const TensorView ids = make.RandomIntegers({tokens, chosen}, experts);
                const ops::TokenIndex index = {make.Zeros(DType::kI32, {experts + 1}),
                                               make.Zeros(DType::kI32, {tokens, chosen}),
                                               make.Zeros(DType::kI32, {tokens * chosen})};
                return [=](StreamView stream) { return ops::IndexTokens(stream, index, ids); };
              });
  };
  add(Kind::kDecode, 1, 128, 8);
  add(Kind::kDecode, 32, 256, 8);
  add(Kind::kLarge, 16384, 128, 8);
  add(Kind::kOdd, 777, 61, 3);
}

struct SortedShape {
  std::vector<Parameter> Parameters() const {
    return {{"tokens", tokens}, {"chosen", chosen}, {"width", width}, {"dtype", dtype}};
  }

  Kind kind;
  int64_t tokens, chosen, width;
  DType dtype;
};
constexpr SortedShape kSortedShapes[] = {{Kind::kDecode, 1, 8, 2048, DType::kBf16},
                                         {Kind::kDecode, 32, 8, 2048, DType::kBf16},
                                         {Kind::kLarge, 8192, 8, 2048, DType::kBf16},
                                         {Kind::kLarge, 8192, 2, 4096, DType::kF32},
                                         {Kind::kOdd, 777, 3, 1031, DType::kF16}};

REPRISE_BENCHMARKS(ExpandTokens) {
  for (SortedShape s : kSortedShapes) {
    s.tokens = suite.Fitted(s.kind, s.tokens);
    suite.Add(s.kind, s.Parameters(), [s](Operands& make) -> Call {
      const TensorView x = make.Random(s.dtype, {s.tokens, s.width});
      const TensorView y = make.Zeros(s.dtype, {s.tokens * s.chosen, s.width});
      const TensorView rows = ShuffledRows(make, s.tokens, s.chosen);
      make.Moves(x.memory().size() + y.memory().size());
      return [=](StreamView stream) { return ops::ExpandTokens(stream, y, x, rows); };
    });
  }
}

REPRISE_BENCHMARKS(ReduceExperts) {
  for (SortedShape s : kSortedShapes) {
    s.tokens = suite.Fitted(s.kind, s.tokens);
    suite.Add(s.kind, s.Parameters(), [s](Operands& make) -> Call {
      const TensorView x = make.Random(s.dtype, {s.tokens * s.chosen, s.width});
      const TensorView y = make.Zeros(s.dtype, {s.tokens, s.width});
      const TensorView rows = ShuffledRows(make, s.tokens, s.chosen);
      const TensorView weights = make.Random(DType::kF32, {s.tokens, s.chosen});
      make.Moves(x.memory().size() + y.memory().size());
      return [=](StreamView stream) { return ops::ReduceExperts(stream, y, x, rows, weights); };
    });
  }
}

// kRoutings rows of starts, for rows that each fall to a random expert.
TensorView RandomStarts(Operands& make, int64_t rows, int64_t experts) {
  std::mt19937_64 random(rows);
  std::vector<int32_t> starts(kRoutings * (experts + 1));
  for (auto first = starts.begin(); first != starts.end(); first += experts + 1) {
    std::uniform_int_distribution<int64_t> end_of_expert(1, experts);
    for (int64_t row = 0; row < rows; ++row) ++first[end_of_expert(random)];
    std::partial_sum(first, first + experts + 1, first);
  }
  return make.Integers(starts).Reshape({kRoutings, experts + 1});
}

// On the CPU, making the weights of hundreds of experts would take most of a run.
int64_t FittedExperts(const Suite& suite, int64_t experts) {
  return suite.GpuOrCpu<int64_t>(experts, experts < 128 ? experts : 32);
}

REPRISE_BENCHMARKS(GroupedLinear) {
  const auto add = [&](Kind kind, int64_t rows, int64_t experts, int64_t inputs, int64_t outputs,
                       bool gated, DType dtype = DType::kBf16) {
    rows = suite.Fitted(kind, rows);
    experts = FittedExperts(suite, experts);
    suite.Add(kind,
              {{"rows", rows},
               {"experts", experts},
               {"inputs", inputs},
               {"outputs", outputs},
               {"gated", gated},
               {"dtype", dtype}},
              [=](Operands& make) -> Call {
                const ops::Weight* weight = make.Weight(dtype, {experts, outputs, inputs});
                const TensorView x = make.Random(dtype, {rows, inputs});
                const TensorView y = make.Zeros(dtype, {rows, gated ? outputs / 2 : outputs});
                const TensorView starts = RandomStarts(make, rows, experts);
                const auto activation = gated ? ops::Activation::kSilu : ops::Activation::kNone;
                make.Cold();
                return [=, turn = int64_t{0}](StreamView stream) mutable {
                  return ops::GroupedLinear(stream, y, x, *weight,
                                            starts.Select(0, turn++ % kRoutings),
                                            {activation, gated});
                };
              });
  };
  const int64_t shrink = suite.GpuOrCpu(1, 4);
  for (const int64_t rows : {8, 256, 32768}) {
    const Kind kind = rows <= 256 ? Kind::kDecode : Kind::kLarge;
    add(kind, rows, 128, 2048, 1536, true);
    add(kind, rows, 128, 768, 2048, false);
  }
  add(Kind::kLarge, 8192, 8, 4096 / shrink, 14336 / shrink, false);
  add(Kind::kOdd, 2331, 61, 1000, 712, false);
}

struct MixtureShape {
  int64_t width, experts, chosen, inner, shared, groups;
};

Call MakeMixture(Operands& make, int64_t tokens, const MixtureShape& s) {
  constexpr DType kType = DType::kBf16;
  ops::MixtureArgs args;
  args.norm = {ops::NormKind::kRms, make.Weight(kType, {s.width}, 0.02F, 1)};
  args.router = make.Weight(kType, {s.experts, s.width});
  args.experts_per_token = s.chosen;
  args.routing = RoutingFor(make, s.experts, s.groups);
  args.gate_up = make.Weight(kType, {s.experts, 2 * s.inner, s.width});
  args.down = make.Weight(kType, {s.experts, s.width, s.inner});
  if (s.shared > 0) {
    args.shared_gate_up = make.Weight(kType, {2 * s.shared, s.width});
    args.shared_down = make.Weight(kType, {s.width, s.shared});
    if (s.groups == 1) args.shared_gate = make.Weight(kType, {1, s.width});
  }
  const TensorView inputs = make.Random(kType, {kRoutings, tokens, s.width});
  const TensorView y = make.Zeros(kType, {tokens, s.width});
  make.Cold();
  if (tokens == 1) {
    make.Moves((s.experts + 3 * (s.chosen * s.inner + s.shared)) * s.width * SizeOf(kType));
  }
  return [=, turn = int64_t{0}](StreamView stream) mutable {
    args.residual = inputs.Select(0, turn++ % kRoutings);
    return ops::MixtureOfExperts(stream, y, args.residual, args);
  };
}

REPRISE_BENCHMARKS(MixtureOfExperts) {
  const auto add = [&](Kind kind, int64_t tokens, MixtureShape s) {
    tokens = suite.Fitted(kind, tokens);
    s.experts = FittedExperts(suite, s.experts);
    suite.Add(kind,
              {{"tokens", tokens},
               {"width", s.width},
               {"experts", s.experts},
               {"chosen", s.chosen},
               {"inner", s.inner},
               {"shared", s.shared},
               {"groups", s.groups}},
              [=](Operands& make) { return MakeMixture(make, tokens, s); });
  };
  constexpr MixtureShape kQwen3 = {2048, 128, 8, 768, 0, 1};
  constexpr MixtureShape kQwen35 = {2048, 256, 8, 512, 512, 1};
  for (const int64_t tokens : {1, 4, 8, 16, 32}) add(Kind::kDecode, tokens, kQwen3);
  add(Kind::kDecode, 1, kQwen35);
  add(Kind::kDecode, 1, {2048, 256, 8, 512, 512, 8});
  const int64_t shrink = suite.GpuOrCpu(1, 4);
  add(Kind::kDecode, 1, {4096 / shrink, 8, 2, 14336 / shrink, 0, 1});
  add(Kind::kLarge, 4096, kQwen3);
  add(Kind::kLarge, 4096, kQwen35);
  add(Kind::kOdd, 333, {1000, 61, 3, 360, 712, 1});
}

}  // namespace
}  // namespace reprise::benchmarks
