#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "ops/sample_reference.h"
#include "ops/table/case.h"
#include "reprise/backend/kernel_math.h"
#include "reprise/copy.h"
#include "reprise/ops/penalties.h"
#include "reprise/ops/sample.h"
#include "reprise/ops/sort.h"

namespace reprise::test {
namespace {

using ops::SamplingSettings;
using ops::SortOrder;

const Operand& RowsToRank(Case& c, int64_t rows, int64_t width) {
  const DType dtype = c.FloatType();
  const int levels = c.OneOf("levels", {0, 0, 1, 3, 50});
  Numbers values = levels == 0
                       ? c.Normal(dtype, rows * width, c.OneOf("deviation", {1.0, 1e-6, 1e3}))
                       : c.Tied(dtype, rows * width, levels);
  if (c.Flag("sorted", 0.15)) std::sort(values.begin(), values.end());
  const double specials[] = {kNan, -kNan, kInfinity, -kInfinity, 0.0, -0.0};
  const double share = c.OneOf("share of special values", {0.0, 0.0, 0.002, 0.5});
  for (double& value : values) {
    if (share > 0 && c.Uniform() < share) value = specials[c.Integer(0, 5)];
  }
  return c.Input("x", dtype, {rows, width}, values);
}

// `values` may be null.
void CheckRanking(Case& c, const Operand& x, SortOrder order, const Operand& indices,
                  const Operand* values) {
  const int64_t width = x.view().dim(1);
  const auto less = [](double a, double b) { return a < b || (!std::isnan(a) && std::isnan(b)); };
  Numbers expected_indices;
  Numbers expected_values;
  for (int64_t row = 0; row < x.view().dim(0); ++row) {
    const double* const elements = x.values.data() + row * width;
    std::vector<int> ranked(width);
    std::iota(ranked.begin(), ranked.end(), 0);
    std::stable_sort(ranked.begin(), ranked.end(), [&](int a, int b) {
      return order == SortOrder::kAscending ? less(elements[a], elements[b])
                                            : less(elements[b], elements[a]);
    });
    for (int64_t i = 0; i < indices.view().dim(1); ++i) {
      expected_indices.push_back(ranked[i]);
      expected_values.push_back(elements[ranked[i]]);
    }
  }
  c.Check(indices, expected_indices);
  if (values != nullptr) c.Check(*values, expected_values);
}

void CheckTopK(Case& c, int64_t rows, int64_t width) {
  const int64_t most = c.OneOf<int64_t>("most", {1, 8, 64, 2500, width});
  const int64_t k = c.Flag("k is 0", 0.02) ? 0 : c.Size("k", 1, std::min(most, width));
  const SortOrder order = c.OneOf("order", {SortOrder::kDescending, SortOrder::kAscending});
  const Operand& x = RowsToRank(c, rows, width);
  const Operand& indices = c.Output("indices", DType::kI32, {rows, k});
  const Operand* values =
      c.Flag("values", 0.8) ? &c.Output("values", x.view().dtype(), {rows, k}) : nullptr;
  c.Run([&] {
    return ops::TopK(c.stream(), values == nullptr ? TensorView() : values->view(), indices, x,
                     order);
  });
  CheckRanking(c, x, order, indices, values);
}

void CheckArgsort(Case& c, int64_t rows, int64_t width) {
  const SortOrder order = c.OneOf("order", {SortOrder::kDescending, SortOrder::kAscending});
  const Operand& x = RowsToRank(c, rows, width);
  const Operand& indices = c.Output("indices", DType::kI32, {rows, width});
  c.Run([&] { return ops::Argsort(c.stream(), indices, x, order); });
  CheckRanking(c, x, order, indices, nullptr);
}

REPRISE_CASES(TopK, 200) {
  const int64_t rows = c.Size("rows", 0, 20, 280);
  CheckTopK(c, rows, c.Width("width", 700, 1100));
}

REPRISE_CASES(TopK_Wide, 120) {
  const int64_t rows = c.Size("rows", 1, 2, 3);
  CheckTopK(c, rows,
            c.Flag("a vocabulary", 0.3) ? c.Size("width", 60000, 70000, 152000)
                                        : c.Size("width", 2000, 20000));
}

REPRISE_CASES(Argsort, 120) {
  const int64_t rows = c.Size("rows", 0, 20, 200);
  CheckArgsort(c, rows, c.Size("width", 0, 700, 1100));
}

REPRISE_CASES(Argsort_Wide, 60) {
  const int64_t rows = c.Size("rows", 1, 2, 3);
  CheckArgsort(c, rows,
               c.Flag("a vocabulary", 0.3) ? c.Size("width", 60000, 70000, 152000)
                                           : c.Size("width", 1000, 20000));
}

// So many elements that a GPU's blocks each take several tiles of a row.
REPRISE_CASES(Argsort_Long, 6) {
  const int64_t width = c.on_standin() ? 50001 : 600001;
  CheckArgsort(c, 1, width + c.Size("extra width", 0, 5000));
}

// A table of counts with a few entries, and each row's slot in it. Some rows have none.
struct CaseCounts {
  CaseCounts(Case& c, int64_t rows, int64_t vocabulary, bool shared_slots)
      : width(vocabulary),
        stride(ops::TokenCountsWidth(vocabulary)),
        padded((vocabulary + 31) / 32 * 32) {
    const bool indirect = c.Flag("slots");
    const int64_t count = shared_slots && indirect ? 3 : rows + c.Size("spare slots", 0, 2);
    Numbers entries(count * stride, 0);
    const double share = c.OneOf("share counted", {0.01, 0.5});
    for (int64_t i = 0; i < count * padded; ++i) {
      if (c.Uniform() >= share) continue;
      Add(entries, i / padded * stride, i % padded, std::floor(c.Uniform(1, 9)));
    }
    table = &c.Input("table", DType::kI32, {count, stride}, entries);
    view.table = *table;
    Numbers slots(rows);
    std::iota(slots.begin(), slots.end(), 0);
    if (indirect) {
      slots = shared_slots ? c.Integers(rows, 0, count - 1) : c.Permutation(count);
      slots.resize(rows);
      const double strays[] = {-1, static_cast<double>(count), INT32_MAX};
      for (double& slot : slots) slot = c.Uniform() < 0.1 ? strays[c.Integer(0, 2)] : slot;
      view.slots = c.Indices("slots", slots);
    }
    for (const double slot : slots) {
      starts.push_back(slot >= 0 && slot < static_cast<double>(count)
                           ? static_cast<int64_t>(slot) * stride
                           : -1);
    }
  }

  // Raises a token's count in the slot at `start`, and marks it.
  void Add(Numbers& entries, int64_t start, int64_t token, double amount) const {
    entries[start + token] += amount;
    double& marks = entries[start + padded + token / 32];
    marks = static_cast<int32_t>(marks) | static_cast<int32_t>(1U << token % 32);
  }

  // Each step rounds to f32, so that the same logits tie.
  Numbers Penalised(Numbers logits, int64_t row, const SamplingSettings& s) const {
    if (s.repetition_penalty == 1 && s.presence_penalty == 0 && s.frequency_penalty == 0) {
      return logits;
    }
    if (starts[row] < 0) return Numbers(width, kNan);
    for (int64_t token = 0; token < width; ++token) {
      const double entry = table->values[starts[row] + token];
      double& logit = logits[token];
      if (entry == 0) continue;
      logit = RoundTo(DType::kF32,
                      logit < 0 ? logit * s.repetition_penalty : logit / s.repetition_penalty);
      if (entry < 2) continue;
      logit = RoundTo(DType::kF32, logit - std::floor(entry / 2) * s.frequency_penalty);
      logit = RoundTo(DType::kF32, logit - s.presence_penalty);
    }
    return logits;
  }

  int64_t width, stride, padded;
  const Operand* table;
  ops::TokenCounts view;
  std::vector<int64_t> starts;  // Of each row's slot in the table, or -1.
};

void PickPenalties(Case& c, SamplingSettings& settings) {
  settings.repetition_penalty = c.OneOf("repetition", {1.0F, 1.0F, 1.3F, 0.6F});
  settings.presence_penalty = c.OneOf("presence", {0.0F, 0.0F, 1.5F, -2.0F});
  settings.frequency_penalty = c.OneOf("frequency", {0.0F, 0.0F, 0.4F, -0.7F});
}

Buffer SettingsOnDevice(Case& c, const std::vector<SamplingSettings>& settings) {
  Buffer buffer = Buffer::Allocate(c.stream(), settings.size() * sizeof(SamplingSettings)).value();
  c.Expect(Upload(c.stream(), buffer, settings.data()).ok(), "the settings were not uploaded");
  return buffer;
}

// Some rows cannot be sampled.
const Operand& CaseLogits(Case& c, int64_t rows, int64_t vocabulary) {
  const DType dtype = c.FloatType();
  const double deviation = c.OneOf("deviation", {0.05, 1.0, 5.0});
  Numbers values = c.Flag("tied", 0.2) ? c.Tied(dtype, rows * vocabulary, 5, deviation)
                                       : c.Normal(dtype, rows * vocabulary, deviation,
                                                  c.OneOf("mean", {0, 0, -30}));
  const double masked = c.OneOf("share masked", {0.0, 0.0, 0.3, 0.995});
  for (double& value : values) value = masked > 0 && c.Uniform() < masked ? -kInfinity : value;
  if (rows > 0 && c.Flag("a bad logit", 0.1)) {
    values[c.Integer(0, rows * vocabulary - 1)] = c.Flag("NaN") ? kNan : kInfinity;
  }
  return c.Input("logits", dtype, {rows, vocabulary}, values);
}

Numbers RowOfLogits(const Operand& logits, int64_t row) {
  const int64_t width = logits.view().dim(1);
  return {logits.values.begin() + row * width, logits.values.begin() + (row + 1) * width};
}

bool CanBeSampled(const Numbers& logits) {
  return std::all_of(logits.begin(), logits.end(), [](double x) { return x < kInfinity; }) &&
         *std::max_element(logits.begin(), logits.end()) > -kInfinity;
}

// Rounding may move a cut by a hair, or swap two scores that are as close.
bool IsRightDraw(const Numbers& logits, const SamplingSettings& settings, int position, int token) {
  const auto likeliest = std::max_element(logits.begin(), logits.end());
  if (settings.temperature == 0) return token == likeliest - logits.begin();
  const auto cut_at = [&](float looseness) {
    SamplingSettings moved = settings;
    if (moved.top_p < 1) moved.top_p *= 1 + looseness;
    moved.min_p *= 1 - 10 * looseness;
    return ReferenceCut(logits, moved);
  };
  const auto score = [&](int of) {
    return (logits[of] - *likeliest) / settings.temperature +
           backend::GumbelNoise(backend::DrawKey(settings.seed, position), of);
  };
  const double tight = cut_at(-1e-5F);
  for (int other = 0; other < static_cast<int>(logits.size()); ++other) {
    if (logits[other] >= tight && score(other) > score(token) + 1e-4) return false;
  }
  return logits[token] > -kInfinity && logits[token] >= cut_at(1e-5F);
}

void CheckSample(Case& c, int64_t rows, int64_t vocabulary) {
  const Operand& logits = CaseLogits(c, rows, vocabulary);
  const CaseCounts counts(c, rows, vocabulary, false);
  const bool counting = c.Flag("counts", 0.6);
  std::vector<SamplingSettings> settings(rows);
  for (SamplingSettings& row : settings) {
    row = {static_cast<uint64_t>(c.Integer(0, INT32_MAX)),
           c.OneOf<int64_t>("top-k", {0, 0, 0, 0, 1, 5, 50, 256, 1025, vocabulary - 1}),
           c.OneOf("temperature", {0.0F, 0.6F, 1.0F, 1.0F, 3.0F}),
           c.OneOf("top-p", {1.0F, 1.0F, 0.95F, 0.5F, 0.02F, 0.9999999F, 0.0F}),
           c.OneOf("min-p", {0.0F, 0.0F, 0.0F, 0.05F, 0.9F, 1.0F})};
    if (c.Flag("penalties", counting ? 0.7 : 0.03)) PickPenalties(c, row);
  }
  const Buffer on_device = SettingsOnDevice(c, settings);
  const int64_t ring = c.Size("history slots", 1, 3);
  const Operand& positions = c.Indices("positions", c.Integers(rows, -1, 12));
  const Operand& tokens = c.Indices("tokens", Numbers(rows, -7));
  const Operand& history = c.Indices("history", Numbers(2 * rows * ring, -7));
  const bool ran = c.Run([&] {
    return ops::Sample(c.stream(), {logits, on_device, positions, tokens, history.view().memory(),
                                    counting ? counts.view : ops::TokenCounts{}});
  });
  if (!ran) return;

  const Numbers drawn = c.Read(tokens);
  const Numbers words = c.Read(history);
  Numbers expected_words = history.values;
  Numbers expected_positions = positions.values;
  Numbers expected_counts = counts.table->values;
  CaseCounts used = counts;
  if (!counting) used.starts.assign(rows, -1);
  for (int64_t row = 0; row < rows; ++row) {
    const auto position = static_cast<int>(positions.values[row]);
    const auto token = static_cast<int>(drawn[row]);
    const std::string label = absl::StrCat("row ", row, ", token ", token);
    if (position < 0) {
      c.Expect(token == -7, label + ": padding was written");
      continue;
    }
    const Numbers plain = RowOfLogits(logits, row);
    const Numbers penalised = used.Penalised(plain, row, settings[row]);
    const bool usable = CanBeSampled(plain) && CanBeSampled(penalised);
    const bool right = usable ? token >= 0 && token < vocabulary &&
                                    IsRightDraw(penalised, settings[row], position, token)
                              : token == ops::kFailedToken;
    if (!c.Expect(right, label + " is wrong")) continue;
    const int64_t slot = 2 * (row * ring + position % ring);
    c.Compare(label, {Decode(DType::kF32, static_cast<int32_t>(words[slot + 1]))},
              {usable ? ReferenceLogProbability(plain, token) : kNan}, kLogTolerance);
    expected_words[slot] = token;
    expected_words[slot + 1] = words[slot + 1];
    expected_positions[row] = usable ? position + 1 : -1;
    if (usable && used.starts[row] >= 0) used.Add(expected_counts, used.starts[row], token, 2);
  }
  c.Compare("history", words, expected_words);
  c.Check(positions, expected_positions);
  c.Check(*counts.table, expected_counts);
}

REPRISE_CASES(Sample, 250) {
  const int64_t rows = c.Size("rows", 0, 3, 16);
  CheckSample(c, rows, c.Width("vocabulary", 2500, 6000));
}

REPRISE_CASES(Sample_Wide, 50) {
  const int64_t rows = c.Size("rows", 1, 2, 3);
  CheckSample(c, rows, c.Size("vocabulary", 8000, 36000, 152000));
}

REPRISE_CASES(LogProbability, 100) {
  const bool wide = c.Flag("wide", 0.2);
  const int64_t rows = c.Size("rows", 0, wide ? 2 : 6, wide ? 3 : 60);
  const int64_t vocabulary =
      wide ? c.Width("vocabulary", 20000, 300000) : c.Width("vocabulary", 2500, 5000);
  const Operand& logits = CaseLogits(c, rows, vocabulary);
  Numbers ids = c.Integers(rows, 0, vocabulary - 1);
  for (double& id : ids) {
    id = c.Uniform() < 0.1 ? (c.Uniform() < 0.5 ? -1 : static_cast<double>(vocabulary)) : id;
  }
  const Operand& tokens = c.Indices("tokens", ids);
  const Operand& out = c.Output("out", DType::kF32, {rows});
  c.Run([&] { return ops::LogProbability(c.stream(), out, logits, tokens); });

  Numbers expected;
  for (int64_t row = 0; row < rows; ++row) {
    const Numbers values = RowOfLogits(logits, row);
    const auto token = static_cast<int64_t>(ids[row]);
    const bool valid = CanBeSampled(values) && token >= 0 && token < vocabulary;
    expected.push_back(valid ? ReferenceLogProbability(values, token) : kNan);
  }
  c.Check(out, expected, kLogTolerance);
}

REPRISE_CASES(ApplyPenalties, 100) {
  const int64_t rows = c.Size("rows", 0, 5, 12);
  const int64_t vocabulary = c.Width("vocabulary", 5000, 20000);
  const Operand& logits = CaseLogits(c, rows, vocabulary);
  const CaseCounts counts(c, rows, vocabulary, true);
  std::vector<SamplingSettings> settings(rows);
  for (SamplingSettings& row : settings) PickPenalties(c, row);
  const Buffer on_device = SettingsOnDevice(c, settings);
  c.Run([&] { return ops::ApplyPenalties(c.stream(), logits, on_device, counts.view); });

  Numbers expected;
  for (int64_t row = 0; row < rows; ++row) {
    for (const double logit : counts.Penalised(RowOfLogits(logits, row), row, settings[row])) {
      expected.push_back(RoundTo(logits.view().dtype(), logit));
    }
  }
  c.Check(logits, expected);
}

REPRISE_CASES(CountTokens, 60) {
  const int64_t rows = c.Size("rows", 0, 20, 100);
  const int64_t length = c.Size("length", 0, 100, 1000);
  const int64_t vocabulary = c.Size("vocabulary", 1, 300);
  const bool prompt = c.Flag("prompt");
  const CaseCounts counts(c, rows, vocabulary, true);
  const Operand& tokens =
      c.Input("tokens", DType::kI32, {rows, length}, c.Integers(rows * length, -1, counts.padded));
  c.Run([&] {
    return ops::CountTokens(c.stream(), counts.view, tokens,
                            prompt ? ops::TokenSource::kPrompt : ops::TokenSource::kGenerated);
  });

  Numbers expected = counts.table->values;
  for (int64_t i = 0; i < rows * length; ++i) {
    const auto token = static_cast<int64_t>(tokens.values[i]);
    const int64_t start = counts.starts[i / length];
    if (start < 0 || token < 0 || token >= counts.padded) continue;
    counts.Add(expected, start, token, prompt ? 1 - std::fmod(expected[start + token], 2) : 2);
  }
  c.Check(*counts.table, expected);
}

}  // namespace
}  // namespace reprise::test
