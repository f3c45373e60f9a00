#include <vector>

#include "harness/suite.h"
#include "reprise/ops/penalties.h"
#include "reprise/ops/sample.h"
#include "reprise/ops/sort.h"

namespace reprise::benchmarks {
namespace {

constexpr int32_t kQwenVocabulary = 151936;
// The tokens that each penalised sequence has generated.
constexpr int64_t kHistoryLength = 1000;

BufferView SettingsFor(Operands& make, int64_t rows, const ops::SamplingSettings& each) {
  const std::vector<ops::SamplingSettings> settings(rows, each);
  return make.FromHost(DType::kI32, {rows, sizeof(each) / sizeof(int32_t)}, settings.data())
      .memory();
}

ops::TokenCounts CountsFor(Operands& make, int64_t rows, int32_t vocabulary) {
  const ops::TokenCounts counts = {
      make.Zeros(DType::kI32, {rows, ops::TokenCountsWidth(vocabulary)}), {}};
  make.Check(ops::CountTokens(make.stream(), counts,
                              make.RandomIntegers({rows, kHistoryLength}, vocabulary),
                              ops::TokenSource::kGenerated));
  return counts;
}

ops::SamplingSettings WithPenalties(ops::SamplingSettings settings) {
  settings.repetition_penalty = 1.1F;
  settings.presence_penalty = 0.5F;
  settings.frequency_penalty = 0.1F;
  return settings;
}

REPRISE_BENCHMARKS(TopK) {
  const auto add = [&](Kind kind, int64_t rows, int64_t width, int64_t k, DType dtype) {
    rows = suite.Fitted(kind, rows);
    suite.Add(kind, {{"rows", rows}, {"width", width}, {"k", k}, {"dtype", dtype}},
              [=](Operands& make) -> Call {
                const TensorView x = make.Random(dtype, {rows, width});
                const TensorView values = make.Zeros(dtype, {rows, k});
                const TensorView indices = make.Zeros(DType::kI32, {rows, k});
                return [=](StreamView stream) { return ops::TopK(stream, values, indices, x); };
              });
  };
  add(Kind::kDecode, 1, kQwenVocabulary, 50, DType::kF32);
  add(Kind::kDecode, 1, kQwenVocabulary, 2048, DType::kF32);
  add(Kind::kDecode, 8, kQwenVocabulary, 20, DType::kBf16);
  add(Kind::kDecode, 8, 128, 8, DType::kF32);
  add(Kind::kLarge, 256, kQwenVocabulary, 50, DType::kF32);
  add(Kind::kLarge, 128, kQwenVocabulary, 1024, DType::kBf16);
  add(Kind::kLarge, 32768, 256, 8, DType::kF32);
  add(Kind::kLarge, 8192, 4096, 32, DType::kBf16);
  add(Kind::kOdd, 3, 50257, 5001, DType::kF16);
  add(Kind::kOdd, 4099, 61, 5, DType::kF32);
  add(Kind::kOdd, 777, 1031, 1, DType::kF32);
  add(Kind::kOdd, 777, 1031, 3, DType::kF32);
}

REPRISE_BENCHMARKS(Argsort) {
  const auto add = [&](Kind kind, int64_t rows, int64_t width, DType dtype) {
    rows = suite.Fitted(kind, rows);
    suite.Add(kind, {{"rows", rows}, {"width", width}, {"dtype", dtype}},
              [=](Operands& make) -> Call {
                const TensorView x = make.Random(dtype, {rows, width});
                const TensorView indices = make.Zeros(DType::kI32, {rows, width});
                return [=](StreamView stream) { return ops::Argsort(stream, indices, x); };
              });
  };
  add(Kind::kDecode, 1, kQwenVocabulary, DType::kF32);
  add(Kind::kDecode, 1, kQwenVocabulary, DType::kBf16);
  add(Kind::kDecode, 8, 256, DType::kF32);
  add(Kind::kLarge, 64, kQwenVocabulary, DType::kF32);
  add(Kind::kLarge, 64, kQwenVocabulary, DType::kBf16);
  add(Kind::kLarge, 2048, 4096, DType::kF32);
  add(Kind::kLarge, 2048, 4096, DType::kBf16);
  add(Kind::kLarge, 65536, 128, DType::kF32);
  add(Kind::kOdd, 3, 128257, DType::kF16);
  add(Kind::kOdd, 1, 1000003, DType::kF32);
  add(Kind::kOdd, 777, 1031, DType::kF16);
}

REPRISE_BENCHMARKS(Sample) {
  // A deviation of 1 gives flat logits, the hard case for top-p.
  const auto add = [&](Kind kind, int64_t rows, int32_t vocabulary, float deviation,
                       const ops::SamplingSettings& settings) {
    rows = suite.Fitted(kind, rows);
    const bool penalised = settings.repetition_penalty != 1;
    suite.Add(kind,
              {{"rows", rows},
               {"vocabulary", vocabulary},
               {"deviation", deviation},
               {"temperature", settings.temperature},
               {"top_k", settings.top_k},
               {"top_p", settings.top_p},
               {"min_p", settings.min_p},
               {"penalised", penalised}},
              [=](Operands& make) -> Call {
                const ops::SampleArgs args = {
                    make.Random(DType::kF32, {rows, vocabulary}, deviation),
                    SettingsFor(make, rows, settings),
                    make.RandomIntegers({rows}, 1 << 20),
                    make.Zeros(DType::kI32, {rows}),
                    make.Zeros(DType::kI32, {rows, 2}).memory(),
                    penalised ? CountsFor(make, rows, vocabulary) : ops::TokenCounts{}};
                if (settings.temperature == 0) make.Moves(args.logits.memory().size());
                return [=](StreamView stream) { return ops::Sample(stream, args); };
              });
  };
  const ops::SamplingSettings usual = {1, 50, 0.7F, 0.9F};
  const ops::SamplingSettings nucleus = {1, 0, 1, 0.9F};
  add(Kind::kDecode, 1, kQwenVocabulary, 3, {});
  add(Kind::kDecode, 1, kQwenVocabulary, 3, {1, 0, 1});
  add(Kind::kDecode, 1, kQwenVocabulary, 3, usual);
  add(Kind::kDecode, 1, kQwenVocabulary, 3, WithPenalties(usual));
  add(Kind::kDecode, 1, kQwenVocabulary, 1, nucleus);
  add(Kind::kDecode, 1, kQwenVocabulary, 3, {1, 0, 1, 1, 0.05F});
  add(Kind::kDecode, 32, kQwenVocabulary, 3, usual);
  add(Kind::kLarge, 512, kQwenVocabulary, 3, {});
  add(Kind::kLarge, 128, kQwenVocabulary, 3, usual);
  add(Kind::kLarge, 128, kQwenVocabulary, 3, nucleus);
  add(Kind::kOdd, 3, 50257, 1, {1, 1025, 1, 0.95F});
}

REPRISE_BENCHMARKS(LogProbability) {
  const auto add = [&](Kind kind, int64_t rows, int32_t vocabulary, DType dtype) {
    rows = suite.Fitted(kind, rows);
    suite.Add(kind, {{"rows", rows}, {"vocabulary", vocabulary}, {"dtype", dtype}},
              [=](Operands& make) -> Call {
                const TensorView logits = make.Random(dtype, {rows, vocabulary}, 3);
                const TensorView tokens = make.RandomIntegers({rows}, vocabulary);
                const TensorView out = make.Zeros(DType::kF32, {rows});
                make.Moves(logits.memory().size());
                return [=](StreamView stream) {
                  return ops::LogProbability(stream, out, logits, tokens);
                };
              });
  };
  add(Kind::kDecode, 1, kQwenVocabulary, DType::kF32);
  add(Kind::kDecode, 32, 32000, DType::kF32);
  add(Kind::kLarge, 512, kQwenVocabulary, DType::kF32);
  add(Kind::kLarge, 1024, kQwenVocabulary, DType::kBf16);
  add(Kind::kOdd, 77, 50257, DType::kF16);
  add(Kind::kOdd, 4099, 1001, DType::kF32);
}

REPRISE_BENCHMARKS(ApplyPenalties) {
  const auto add = [&](Kind kind, int64_t rows, int32_t vocabulary, DType dtype) {
    rows = suite.Fitted(kind, rows);
    suite.Add(kind, {{"rows", rows}, {"vocabulary", vocabulary}, {"dtype", dtype}},
              [=](Operands& make) -> Call {
                const TensorView logits = make.Random(dtype, {rows, vocabulary});
                const BufferView settings = SettingsFor(make, rows, WithPenalties({}));
                const ops::TokenCounts counts = CountsFor(make, rows, vocabulary);
                // The marks, and the 32-byte sectors that a token's count and logit are read from
                // and its logit is written to.
                make.Moves(rows * (vocabulary / 8 + kHistoryLength * 3 * 32));
                return [=](StreamView stream) {
                  return ops::ApplyPenalties(stream, logits, settings, counts);
                };
              });
  };
  add(Kind::kDecode, 1, kQwenVocabulary, DType::kF32);
  add(Kind::kLarge, 256, kQwenVocabulary, DType::kF32);
  add(Kind::kOdd, 7, 50257, DType::kF16);
}

REPRISE_BENCHMARKS(CountTokens) {
  const auto add = [&](Kind kind, int64_t rows, int64_t length, int32_t vocabulary) {
    rows = suite.Fitted(kind, rows);
    suite.Add(kind, {{"rows", rows}, {"length", length}, {"vocabulary", vocabulary}},
              [=](Operands& make) -> Call {
                const ops::TokenCounts counts = {
                    make.Zeros(DType::kI32, {rows, ops::TokenCountsWidth(vocabulary)}), {}};
                const TensorView tokens = make.RandomIntegers({rows, length}, vocabulary);
                return [=](StreamView stream) {
                  return ops::CountTokens(stream, counts, tokens, ops::TokenSource::kGenerated);
                };
              });
  };
  add(Kind::kDecode, 32, 1, kQwenVocabulary);
  add(Kind::kLarge, 128, 8192, kQwenVocabulary);
  add(Kind::kOdd, 3, 1031, 50257);
}

}  // namespace
}  // namespace reprise::benchmarks
