// A case for each kernel, and for the main paths through it. Sizes are small, and odd where they
// may be.
#include <cstdint>
#include <numeric>
#include <vector>

#include "doctor/checks.h"
#include "doctor/operator_rig.h"

namespace reprise::tool::doctor {
namespace {

using Work = OperatorRig::Work;

TensorView PositionsFrom(OperatorRig& rig, int32_t first, int32_t count) {
  std::vector<int32_t> positions(count);
  std::iota(positions.begin(), positions.end(), first);
  return rig.Integers({count}, positions);
}

Work EmbedCase(OperatorRig& rig) {
  const TensorView out = rig.Output(rig.dtype(), {3, 200});
  const TensorView tokens = rig.Integers({3}, {49, -1, 7});
  const ops::Weight* table = rig.RandomWeight(rig.dtype(), {50, 200});
  const ops::LearnedPositions learned = {rig.RandomWeight(rig.dtype(), {8, 200}),
                                         rig.Integers({3}, {0, 1, 7})};
  return [=, &rig] { return ops::Embed(rig.stream(), out, tokens, *table, learned); };
}

template <ops::NormKind kKind>
Work NormCase(OperatorRig& rig) {
  const TensorView y = rig.Output(rig.dtype(), {3, 577});
  const TensorView x = rig.Random(rig.dtype(), {3, 577}, 4);
  ops::NormArgs norm = {kKind, rig.RandomWeight(rig.dtype(), {577})};
  if (kKind == ops::NormKind::kLayer) norm.bias = rig.RandomWeight(rig.dtype(), {577});
  return [=, &rig] { return ops::Norm(rig.stream(), y, x, norm); };
}

template <int64_t kRows, ops::WeightFormat kFormat = ops::WeightFormat::kPlain>
Work FusedLinearCase(OperatorRig& rig) {
  const DType dtype = rig.dtype();
  const TensorView x = rig.Random(dtype, {kRows, 320});
  const ops::Weight* weight = rig.RandomWeight(dtype, {72, 320}, 0.125F, kFormat);
  const ops::LinearOptions options = {{ops::NormKind::kRms, rig.RandomWeight(dtype, {320})},
                                      rig.RandomWeight(dtype, {72}),
                                      ops::Activation::kSilu,
                                      /*gated=*/true,
                                      rig.OutputFrom(rig.Random(dtype, {kRows, 36}))};
  return [=, &rig] { return ops::Linear(rig.stream(), options.residual, x, *weight, options); };
}

template <ops::WeightFormat kFormat>
Work DecodeWeightCase(OperatorRig& rig) {
  const TensorView out = rig.Output(rig.dtype(), {5, 288});
  const ops::Weight* weight = rig.RandomWeight(rig.dtype(), {5, 288}, 1, kFormat);
  return [=, &rig] { return ops::DecodeWeight(rig.stream(), out, *weight); };
}

// No value lies half-way between two codes, where devices could differ.
Work QuantiseCase(OperatorRig& rig) {
  const TensorView y = rig.Output(rig.dtype(), {3, 584});
  const TensorView scales = rig.Output(DType::kF32, {3});
  const TensorView x = rig.Random(rig.dtype(), {3, 584});
  const TensorView codes = rig.RandomCodes({3, 584});
  ops::QuantiseOptions options;
  options.static_scale = 3.0F / 256;
  return [=, &rig] {
    REPRISE_RETURN_IF_ERROR(ops::Quantise(rig.stream(), codes, scales, x, options));
    return ops::Dequantise(rig.stream(), y, codes, {scales});
  };
}

template <int64_t kRows>
Work Int8LinearCase(OperatorRig& rig) {
  const TensorView y = rig.Output(rig.dtype(), {kRows, 37});
  const TensorView x = rig.RandomCodes({kRows, 320});
  const ops::Weight* weight = rig.RandomWeight(DType::kI8, {37, 320});
  const ops::Int8Scaling scaling = {rig.Random(DType::kF32, {kRows}, 0x1p-7F),
                                    rig.RandomWeight(DType::kF32, {37}, 0x1p-7F),
                                    rig.RandomWeight(rig.dtype(), {37})};
  return [=, &rig] { return ops::Int8Linear(rig.stream(), y, x, *weight, scaling); };
}

// Some BLAS libraries replay a product of more than 65,536 outputs wrongly.
Work WideLinearCase(OperatorRig& rig) {
  constexpr int64_t kOutputs = 66000;
  const TensorView y = rig.Output(DType::kF32, {3, kOutputs});
  const TensorView x = rig.Random(rig.dtype(), {3, 16});
  const ops::Weight* weight = rig.RandomWeight(rig.dtype(), {kOutputs, 16});
  return [=, &rig] { return ops::Linear(rig.stream(), y, x, *weight); };
}

// New rows after a history that ends near the end of its second page.
template <int32_t kRows>
Work AttentionCase(OperatorRig& rig) {
  constexpr int64_t kHeadSize = 64;
  const DType dtype = rig.dtype();
  const TensorView out = rig.Output(dtype, {kRows, 2 * kHeadSize});
  ops::AttentionArgs args;
  args.qkv = rig.Random(dtype, {kRows, 4 * kHeadSize}, 2);
  args.positions = PositionsFrom(rig, 60, kRows);
  args.page_table = rig.Integers({1, 3}, {3, 0, 2});
  args.keys = rig.OutputFrom(rig.Random(dtype, {4, 1, 32, kHeadSize}, 4));
  args.values = rig.OutputFrom(rig.Random(dtype, {4, 1, 32, kHeadSize}));
  args.query_norm = rig.RandomWeight(dtype, {kHeadSize});
  args.key_norm = rig.RandomWeight(dtype, {kHeadSize});
  args.rope = rig.RandomWeight(DType::kF32, {96, kHeadSize});
  return [=, &rig] { return ops::PagedAttention(rig.stream(), out, args); };
}

Work SampleCase(OperatorRig& rig) {
  // Greedy, then a plain draw, top-k and top-p.
  const ops::SamplingSettings settings[] = {{}, {1, 0, 1, 1}, {2, 20, 0.7F, 1}, {3, 0, 1, 0.8F}};
  const ops::SampledToken history[4] = {};
  const ops::SampleArgs args = {rig.Random(DType::kF32, {4, 1001}, 8),
                                rig.Raw(settings, sizeof(settings)),
                                rig.OutputFrom(rig.Integers({4}, {0, 5, 6, 7})),
                                rig.Output(DType::kI32, {4}), rig.Raw(history, sizeof(history))};
  return [=, &rig] { return ops::Sample(rig.stream(), args); };
}

Work LogProbabilityCase(OperatorRig& rig) {
  const TensorView out = rig.Output(DType::kF32, {2});
  const TensorView logits = rig.Random(DType::kF32, {2, 5003}, 8);
  const TensorView tokens = rig.Integers({2}, {5002, 17});
  return [=, &rig] { return ops::LogProbability(rig.stream(), out, logits, tokens); };
}

Work ConvertCase(OperatorRig& rig) {
  const TensorView narrow = rig.Output(rig.dtype(), {33, 21});
  const TensorView wide = rig.Output(DType::kF32, {33, 21});
  const TensorView source = rig.Random(DType::kF32, {21, 33});
  return [=, &rig] {
    REPRISE_RETURN_IF_ERROR(ops::Convert(rig.stream(), narrow, source.Transpose(0, 1)));
    return ops::Convert(rig.stream(), wide, narrow);
  };
}

Work FillNormalCase(OperatorRig& rig) {
  const TensorView out = rig.Output(rig.dtype(), {1001});
  return [=, &rig] { return ops::FillNormal(rig.stream(), out, /*seed=*/7, 1, 2); };
}

Work ChecksumCase(OperatorRig& rig) {
  const TensorView out = rig.Output(DType::kI32, {1});
  const TensorView data = rig.Random(DType::kF32, {10004});
  return [=, &rig] { return ops::Checksum(rig.stream(), out, data.memory()); };
}

Work PenaltyCase(OperatorRig& rig) {
  ops::SamplingSettings settings;
  settings.repetition_penalty = settings.presence_penalty = settings.frequency_penalty = 2;
  const BufferView row_settings = rig.Raw(&settings, sizeof(settings));
  const TensorView logits = rig.OutputFrom(rig.Random(DType::kF32, {1, 301}));
  constexpr int64_t kWidth = ops::TokenCountsWidth(301);
  const ops::TokenCounts counts = {
      rig.OutputFrom(rig.Integers({1, kWidth}, std::vector<int32_t>(kWidth))), {}};
  const TensorView tokens = rig.Integers({1, 5}, {300, 7, -1, 7, 0});
  return [=, &rig] {
    REPRISE_RETURN_IF_ERROR(
        ops::CountTokens(rig.stream(), counts, tokens, ops::TokenSource::kGenerated));
    return ops::ApplyPenalties(rig.stream(), logits, row_settings, counts);
  };
}

// There are only 257 values, so it also shows whether ties keep their order.
template <int64_t kWidth, int64_t kKept>
Work TopKCase(OperatorRig& rig) {
  const TensorView values = rig.Output(rig.dtype(), {2, kKept});
  const TensorView indices = rig.Output(DType::kI32, {2, kKept});
  const TensorView x = rig.Random(rig.dtype(), {2, kWidth});
  return [=, &rig] { return ops::TopK(rig.stream(), values, indices, x); };
}

Work ArithmeticCase(OperatorRig& rig) {
  const TensorView y = rig.Output(rig.dtype(), {5, 72});
  const TensorView x = rig.Random(rig.dtype(), {5, 72}, 4);
  const TensorView row = rig.Random(rig.dtype(), {72});
  return [=, &rig] {
    REPRISE_RETURN_IF_ERROR(ops::ActivateGated(rig.stream(), y, x, x, ops::Activation::kGeluErf));
    return ops::Add(rig.stream(), y, y, row);
  };
}

Work RearrangeCase(OperatorRig& rig) {
  const TensorView joined = rig.Output(rig.dtype(), {5, 38});
  const TensorView chosen = rig.Output(rig.dtype(), {3, 38});
  const std::vector<TensorView> parts = {rig.Random(rig.dtype(), {5, 7}),
                                         rig.Random(rig.dtype(), {5, 31})};
  const TensorView rows = rig.Integers({3}, {4, 0, 4});
  return [=, &rig] {
    REPRISE_RETURN_IF_ERROR(ops::Concat(rig.stream(), joined, parts, 1));
    return ops::IndexSelect(rig.stream(), chosen, joined, rows, 0);
  };
}

Work ReductionCase(OperatorRig& rig) {
  const TensorView sums = rig.Output(rig.dtype(), {1031});
  const TensorView largest = rig.Output(DType::kI32, {9});
  const TensorView x = rig.Random(rig.dtype(), {9, 1031});
  return [=, &rig] {
    REPRISE_RETURN_IF_ERROR(ops::Sum(rig.stream(), sums, x, 0));
    return ops::ArgMax(rig.stream(), largest, x, 1);
  };
}

Work SoftmaxCase(OperatorRig& rig) {
  const TensorView y = rig.Output(rig.dtype(), {3, 1031});
  const TensorView x = rig.Random(rig.dtype(), {3, 1031}, 4);
  const ops::SoftmaxOptions options = {0.5F, rig.Random(rig.dtype(), {1031}), /*causal=*/true};
  return [=, &rig] { return ops::Softmax(rig.stream(), y, x, options); };
}

Work GroupNormCase(OperatorRig& rig) {
  const TensorView y = rig.Output(rig.dtype(), {2, 6, 35});
  const TensorView x = rig.Random(rig.dtype(), {2, 6, 35}, 4);
  const ops::NormArgs norm = {ops::NormKind::kLayer, rig.RandomWeight(rig.dtype(), {6})};
  return [=, &rig] { return ops::GroupNorm(rig.stream(), y, x, /*groups=*/2, norm); };
}

Work MatmulCase(OperatorRig& rig) {
  const TensorView c = rig.OutputFrom(rig.Random(rig.dtype(), {3, 19, 24}));
  const TensorView a = rig.Random(rig.dtype(), {3, 40, 19}).Transpose(1, 2);
  const TensorView b = rig.Random(rig.dtype(), {3, 40, 24});
  return [=, &rig] { return ops::Matmul(rig.stream(), c, a, b, {/*alpha=*/0.5F, /*beta=*/2}); };
}

Work Conv2dCase(OperatorRig& rig) {
  const TensorView y = rig.Output(rig.dtype(), {2, 8, 5, 9});
  const TensorView x = rig.Random(rig.dtype(), {2, 3, 9, 9});
  const ops::Weight* weight = rig.RandomWeight(rig.dtype(), {8, 3, 3, 3});
  const ops::Conv2dOptions options = {/*stride=*/{2, 1}, /*padding=*/{1, 1}};
  return [=, &rig] { return ops::Conv2d(rig.stream(), y, x, *weight, options); };
}

Work FlashAttentionCase(OperatorRig& rig) {
  const TensorView out = rig.Output(rig.dtype(), {21, 2, 64});
  ops::FlashAttentionArgs args = {rig.Random(rig.dtype(), {21, 2, 64}, 2),
                                  rig.Random(rig.dtype(), {90, 1, 64}, 4),
                                  rig.Random(rig.dtype(), {90, 1, 64}),
                                  rig.Integers({3}, {0, 4, 21}), rig.Integers({3}, {0, 7, 90})};
  args.causal = true;
  return [=, &rig] { return ops::FlashAttention(rig.stream(), out, args); };
}

// Rotates three keys, stores them with their values across two pages, and copies a page.
Work CacheCase(OperatorRig& rig) {
  const DType dtype = rig.dtype();
  const TensorView x = rig.Random(dtype, {3, 2, 24});
  const ops::Weight* table = rig.RandomWeight(DType::kF32, {8, 16});
  const TensorView pair = rig.Integers({1, 2}, {2, 1});
  ops::WriteCacheArgs args;
  args.new_keys = rig.Output(dtype, {3, 2, 24});
  args.new_values = x;
  args.positions = rig.Integers({3}, {3, 4, 5});
  args.page_table = rig.Integers({1, 2}, {0, 2});
  args.keys = rig.OutputFrom(rig.Random(dtype, {3, 2, 4, 24}));
  args.values = rig.OutputFrom(rig.Random(dtype, {3, 2, 4, 24}));
  return [=, &rig] {
    REPRISE_RETURN_IF_ERROR(ops::Rope(rig.stream(), args.new_keys, x, args.positions, *table));
    REPRISE_RETURN_IF_ERROR(ops::WriteCache(rig.stream(), args));
    return ops::CopyPages(rig.stream(), args.keys, pair);
  };
}

// Without a norm the router's logits are exact, so every dtype chooses the same experts.
template <int64_t kTokens>
Work MixtureCase(OperatorRig& rig) {
  const DType dtype = rig.dtype();
  const TensorView y = rig.Output(dtype, {kTokens, 64});
  ops::MixtureArgs args;
  args.residual = rig.Random(dtype, {kTokens, 64});
  args.router = rig.RandomWeight(dtype, {8, 64}, 0.25F);
  args.experts_per_token = 2;
  args.routing.renormalise = true;
  args.gate_up = rig.RandomWeight(dtype, {8, 32, 64}, 0.5F);
  args.down = rig.RandomWeight(dtype, {8, 64, 16});
  return [=, &rig] { return ops::MixtureOfExperts(rig.stream(), y, args.residual, args); };
}

// Rows that go on from a state, through the convolution.
template <int32_t kRows>
Work DeltaNetCase(OperatorRig& rig) {
  const DType dtype = rig.dtype();
  const TensorView out = rig.Output(dtype, {kRows, 64});
  ops::GatedDeltaNetArgs args;
  args.qkv = rig.Random(dtype, {kRows, 128});
  args.a = rig.Random(dtype, {kRows, 2});
  args.b = rig.Random(dtype, {kRows, 2});
  args.states = rig.OutputFrom(rig.Random(DType::kF32, {2, 2, 32, 32}));
  args.batch.positions = PositionsFrom(rig, 5, kRows);
  args.batch.slots = rig.Integers({1}, {1});
  args.a_log = rig.RandomWeight(DType::kF32, {2});
  args.dt_bias = rig.RandomWeight(DType::kF32, {2});
  args.conv = {rig.RandomWeight(dtype, {128, 4}), nullptr, ops::Activation::kSilu,
               rig.OutputFrom(rig.Random(DType::kF32, {2, 4, 128}))};
  args.norm = rig.RandomWeight(dtype, {32});
  args.norm_epsilon = 3e-4F;  // With less, the norm magnifies the rounding in a head near zero.
  return [=, &rig] { return ops::GatedDeltaNet(rig.stream(), out, args); };
}

}  // namespace

void AddOperatorChecks(std::vector<Check>& checks) {
  const auto add = [&](const char* name, OperatorCase make_case, DType dtype) {
    checks.push_back(
        {absl::StrCat("ops/", name, ", ", DTypeName(dtype)), [=](StreamView stream, Json& record) {
           return CheckOperator(stream, dtype, make_case, record);
         }});
  };
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBf16}) {
    add("Convert", ConvertCase, dtype);
    add("FillNormal", FillNormalCase, dtype);
    add("Embed", EmbedCase, dtype);
    add("Norm (RMS)", NormCase<ops::NormKind::kRms>, dtype);
    add("Norm (layer)", NormCase<ops::NormKind::kLayer>, dtype);
    add("Linear (decode)", FusedLinearCase<1>, dtype);
    add("Linear (prefill)", FusedLinearCase<9>, dtype);
    add("PagedAttention (decode)", AttentionCase<1>, dtype);
    add("PagedAttention (prefill)", AttentionCase<9>, dtype);
    add("FlashAttention", FlashAttentionCase, dtype);
    add("Rope, WriteCache and CopyPages", CacheCase, dtype);
    add("ActivateGated and Add", ArithmeticCase, dtype);
    add("Concat and IndexSelect", RearrangeCase, dtype);
    add("Sum and ArgMax", ReductionCase, dtype);
    add("Softmax", SoftmaxCase, dtype);
    add("GroupNorm", GroupNormCase, dtype);
    add("Matmul", MatmulCase, dtype);
    add("Conv2d", Conv2dCase, dtype);
    add("TopK (few)", TopKCase<9001, 20>, dtype);
    add("TopK (all)", TopKCase<1100, 1100>, dtype);
    add("MixtureOfExperts (decode)", MixtureCase<1>, dtype);
    add("MixtureOfExperts (prefill)", MixtureCase<19>, dtype);
    add("GatedDeltaNet (decode)", DeltaNetCase<1>, dtype);
    add("GatedDeltaNet (prefill)", DeltaNetCase<70>, dtype);
  }
  add("Linear (wide)", WideLinearCase, DType::kF16);
  add("Linear (packed decode)", FusedLinearCase<1, ops::WeightFormat::kPacked>, DType::kBf16);
  add("Linear (packed batch)", FusedLinearCase<9, ops::WeightFormat::kPacked>, DType::kBf16);
  add("Linear (int8 decode)", FusedLinearCase<1, ops::WeightFormat::kInt8>, DType::kBf16);
  add("Linear (int4 decode)", FusedLinearCase<1, ops::WeightFormat::kInt4>, DType::kF16);
  add("Linear (int4 batch)", FusedLinearCase<9, ops::WeightFormat::kInt4>, DType::kF16);
  add("DecodeWeight (packed)", DecodeWeightCase<ops::WeightFormat::kPacked>, DType::kBf16);
  add("DecodeWeight (int4)", DecodeWeightCase<ops::WeightFormat::kInt4>, DType::kF16);
  add("Quantise and Dequantise", QuantiseCase, DType::kF16);
  add("Int8Linear (decode)", Int8LinearCase<3>, DType::kF16);
  add("Int8Linear (prefill)", Int8LinearCase<35>, DType::kF16);
  add("Sample", SampleCase, DType::kF32);
  add("CountTokens and ApplyPenalties", PenaltyCase, DType::kF32);
  add("LogProbability", LogProbabilityCase, DType::kF32);
  add("Checksum", ChecksumCase, DType::kF32);
}

}  // namespace reprise::tool::doctor
