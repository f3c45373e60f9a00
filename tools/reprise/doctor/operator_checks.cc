// A case for each path through each operator. Sizes are small, and odd where they may be.
#include <cstdint>
#include <utility>

#include "doctor/checks.h"
#include "doctor/operator_rig.h"

namespace reprise::tool::doctor {
namespace {

using Work = OperatorRig::Work;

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

template <int64_t kRows>
Work FusedLinearCase(OperatorRig& rig) {
  const DType dtype = rig.dtype();
  const TensorView x = rig.Random(dtype, {kRows, 320});
  const ops::Weight* weight = rig.RandomWeight(dtype, {72, 320}, 0.125F);
  const ops::LinearOptions options = {{ops::NormKind::kRms, rig.RandomWeight(dtype, {320})},
                                      rig.RandomWeight(dtype, {72}),
                                      ops::Activation::kSilu,
                                      /*gated=*/true,
                                      rig.OutputFrom(rig.Random(dtype, {kRows, 36}))};
  return [=, &rig] { return ops::Linear(rig.stream(), options.residual, x, *weight, options); };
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
  std::vector<int32_t> positions(kRows);
  for (int32_t row = 0; row < kRows; ++row) positions[row] = 60 + row;
  const TensorView out = rig.Output(dtype, {kRows, 2 * kHeadSize});
  ops::AttentionArgs args;
  args.qkv = rig.Random(dtype, {kRows, 4 * kHeadSize}, 2);
  args.positions = rig.Integers({kRows}, positions);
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
  }
  add("Linear (wide)", WideLinearCase, DType::kF16);
  add("Sample", SampleCase, DType::kF32);
  add("LogProbability", LogProbabilityCase, DType::kF32);
  add("Checksum", ChecksumCase, DType::kF32);
}

}  // namespace reprise::tool::doctor
