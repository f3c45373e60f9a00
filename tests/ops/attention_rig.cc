#include "ops/attention_rig.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace reprise::test {
namespace {

constexpr float kHeadNormEpsilon = 0.05F;

// One call's arguments and result on the device.
struct StagedCall {
  Matrix positions, tokens, qkv, out;
  ops::Weight table;
};

}  // namespace

std::string AttentionSetup::ToString() const {
  return absl::StrCat(DTypeName(dtype), ", ", heads, "/", kv_heads, " heads of ", head_size, ", ",
                      sequences, " sequences, pages of ", page_size, ", gap ", layout.gap,
                      norm ? ", norm" : "", rope_rows > 0 ? ", rope" : "",
                      settled ? ", settled" : "");
}

AttentionRig::AttentionRig(OpTest& test, const AttentionSetup& setup)
    : test_(test),
      s_(setup),
      page_elements_(s_.kv_heads * s_.page_size * s_.head_size),
      table_(page_count()),
      keys_(page_count() * page_elements_, kNan),
      values_(keys_),
      query_norm_(test.Random(s_.dtype, s_.norm ? s_.head_size : 0, 0.3, 1.5)),
      key_norm_(test.Random(s_.dtype, s_.norm ? s_.head_size : 0, 0.3, 1)),
      device_table_(test.stream(), DType::kI32, s_.sequences, s_.table_width),
      device_keys_(test.stream(), s_.dtype, page_count(), page_elements_, s_.layout),
      device_values_(test.stream(), s_.dtype, page_count(), page_elements_, s_.layout) {
  std::iota(table_.begin(), table_.end(), 0);
  std::shuffle(table_.begin(), table_.end(), std::mt19937_64(page_count()));
  table_.pop_back();
  const int64_t half = s_.head_size / 2;
  for (int64_t position = 0; position < s_.rope_rows; ++position) {
    for (int64_t i = 0; i < s_.head_size; ++i) {
      const double angle =
          static_cast<double>(position) *
          std::pow(100.0, -static_cast<double>(i % half) / static_cast<double>(half));
      rope_.push_back(RoundTo(DType::kF32, i < half ? std::cos(angle) : std::sin(angle)));
    }
  }
  device_query_norm_ = test.WeightOf(s_.dtype, {s_.head_size}, query_norm_);
  device_key_norm_ = test.WeightOf(s_.dtype, {s_.head_size}, key_norm_);
  device_rope_ = test.WeightOf(DType::kF32, {s_.rope_rows, s_.head_size}, rope_);
}

void AttentionRig::Preload(int64_t sequence, int64_t length) {
  for (int64_t position = 0; position < length; ++position) {
    Store(test_.Random(s_.dtype, qkv_width()).data(), sequence, position);
  }
}

void AttentionRig::SetPage(int64_t sequence, int64_t index, int32_t page) {
  table_[sequence * s_.table_width + index] = page;
}

ops::AttentionArgs AttentionRig::Arguments() const {
  const auto pages = [&](const TensorView& flat) {
    return TensorView(flat.memory(), s_.dtype,
                      {page_count(), s_.kv_heads, s_.page_size, s_.head_size},
                      {flat.stride(0), s_.page_size * s_.head_size, s_.head_size, 1});
  };
  ops::AttentionArgs args;
  args.page_table = device_table_;
  args.keys = pages(device_keys_);
  args.values = pages(device_values_);
  args.query_norm = &device_query_norm_;
  args.key_norm = &device_key_norm_;
  args.norm_epsilon = kHeadNormEpsilon;
  args.rope = &device_rope_;
  args.scale = s_.scale;
  args.history_is_settled = s_.settled;
  return args;
}

int64_t AttentionRig::EntryOf(int64_t sequence, int64_t kv_head, int64_t position) const {
  if (position < 0 || position >= s_.table_width * s_.page_size ||
      (s_.rope_rows > 0 && position >= s_.rope_rows)) {
    return -1;
  }
  const auto page =
      static_cast<int64_t>(table_[sequence * s_.table_width + position / s_.page_size]);
  if (page < 0 || page >= page_count()) return -1;
  return page * page_elements_ + (kv_head * s_.page_size + position % s_.page_size) * s_.head_size;
}

Numbers AttentionRig::Prepare(const double* head, const Numbers& norm, int64_t position) const {
  Numbers x = ReferenceNorm(s_.norm ? ops::NormKind::kRms : ops::NormKind::kNone,
                            Numbers(head, head + s_.head_size), norm, {}, kHeadNormEpsilon);
  const int64_t half = s_.head_size / 2;
  for (int64_t i = 0; i < half && s_.rope_rows > 0; ++i) {
    const double cosine = rope_[position * s_.head_size + i];
    const double sine = rope_[position * s_.head_size + half + i];
    const double low = std::exchange(x[i], x[i] * cosine - x[half + i] * sine);
    x[half + i] = x[half + i] * cosine + low * sine;
  }
  return x;
}

void AttentionRig::Store(const double* qkv, int64_t sequence, int64_t position) {
  for (int64_t head = 0; head < s_.kv_heads; ++head) {
    const int64_t entry = EntryOf(sequence, head, position);
    if (entry < 0) return;
    const Numbers key = Prepare(qkv + (s_.heads + head) * s_.head_size, key_norm_, position);
    for (int64_t i = 0; i < s_.head_size; ++i) {
      keys_[entry + i] = RoundTo(s_.dtype, key[i]);
      values_[entry + i] = qkv[(s_.heads + s_.kv_heads + head) * s_.head_size + i];
    }
  }
}

Numbers AttentionRig::Attend(const double* qkv, int64_t sequence, int64_t head,
                             int64_t position) const {
  Numbers out(s_.head_size, 0);
  if (position < 0) return out;
  std::vector<int64_t> entries;
  for (int64_t at = 0; at <= position; ++at) {
    entries.push_back(EntryOf(sequence, head / (s_.heads / s_.kv_heads), at));
    if (entries.back() < 0) return Numbers(s_.head_size, kNan);
  }
  const Numbers query = Prepare(qkv + head * s_.head_size, query_norm_, position);
  const double scale = s_.scale != 0 ? s_.scale : 1 / std::sqrt(s_.head_size);
  Numbers weights(entries.size());
  for (size_t k = 0; k < entries.size(); ++k) {
    weights[k] = scale * std::inner_product(query.begin(), query.end(), &keys_[entries[k]], 0.0);
  }
  const double peak = *std::max_element(weights.begin(), weights.end());
  for (double& weight : weights) weight = std::exp(weight - peak);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t k = 0; k < entries.size(); ++k) {
    for (int64_t i = 0; i < s_.head_size; ++i) {
      out[i] += weights[k] / total * values_[entries[k] + i];
    }
  }
  return out;
}

Numbers AttentionRig::Reference(const AttentionCall& call) {
  const auto rows = static_cast<int64_t>(call.positions.size());
  const std::vector<int64_t> positions(call.positions.begin(), call.positions.end());
  for (int64_t row = 0; row < rows; ++row) {
    Store(&call.qkv[row * qkv_width()], row * s_.sequences / rows, positions[row]);
  }
  Numbers out;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t head = 0; head < s_.heads; ++head) {
      const Numbers part =
          Attend(&call.qkv[row * qkv_width()], row * s_.sequences / rows, head, positions[row]);
      out.insert(out.end(), part.begin(), part.end());
    }
  }
  return out;
}

void AttentionRig::Check(std::vector<AttentionCall> calls) {
  SCOPED_TRACE(s_.ToString());
  device_table_.Write(table_);
  device_keys_.Write(keys_);
  device_values_.Write(values_);
  std::vector<StagedCall> staged;
  for (AttentionCall& call : calls) {
    const auto rows = static_cast<int64_t>(call.positions.size());
    if (call.qkv.empty()) {
      call.qkv = test_.Random(s_.dtype, rows * qkv_width());
      for (int64_t i = 0; i < rows * qkv_width(); ++i) {
        // Large queries single out a few keys, so that a long context does not average out.
        if (i % qkv_width() < s_.heads * s_.head_size) call.qkv[i] *= 2;
        if (call.positions[i / qkv_width()] < 0) call.qkv[i] = kNan;
      }
    }
    Numbers tokens(rows);
    std::iota(tokens.begin(), tokens.end(), 0);
    staged.push_back(
        {test_.Integers(call.positions), test_.Integers(tokens),
         test_.MatrixOf(s_.dtype, rows, s_.settled ? Numbers(call.qkv.size(), kNan) : call.qkv,
                        s_.layout),
         test_.MatrixOf(s_.dtype, rows, Numbers(rows * s_.heads * s_.head_size, 7), s_.layout),
         test_.WeightOf(s_.dtype, {rows, qkv_width()}, call.qkv)});
  }
  const auto run = [&] {
    for (const StagedCall& call : staged) {
      if (s_.settled) {
        REPRISE_RETURN_IF_ERROR(
            ops::Embed(test_.stream(), call.qkv, call.tokens.Vector(), call.table));
      }
      ops::AttentionArgs args = Arguments();
      args.qkv = call.qkv;
      args.positions = call.positions.Vector();
      REPRISE_RETURN_IF_ERROR(ops::PagedAttention(test_.stream(), call.out, args));
    }
    return absl::OkStatus();
  };
  if (s_.replay) {
    std::vector<const Matrix*> written = {&device_keys_, &device_values_};
    for (const StagedCall& call : staged) written.push_back(&call.out);
    test_.RunAndReplay(written, run);
  } else {
    ASSERT_OK(run());
  }
  // Besides the result, a kernel may round the queries and the weights to the dtype.
  const double slack = 2e-5 + 4 * RoundingError(s_.dtype);
  for (size_t i = 0; i < calls.size(); ++i) {
    EXPECT_TRUE(Matches(staged[i].out.Read(), Reference(calls[i]), {slack, slack}))
        << "call " << i << ", of " << calls[i].positions.size() << " rows";
  }
  EXPECT_TRUE(Matches(device_keys_.Read(), keys_, {slack, slack})) << "the keys";
  EXPECT_TRUE(Matches(device_values_.Read(), values_)) << "the values";
}

}  // namespace reprise::test
