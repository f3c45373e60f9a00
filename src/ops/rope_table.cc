#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "ops/arguments.h"
#include "reprise/copy.h"
#include "reprise/ops/rope.h"

namespace reprise::ops {
namespace {

constexpr double kTwoPi = 6.283185307179586;

// Both return the share of a frequency that is kept. The rest is divided by the factor.

double Llama3KeptShare(const RopeConfig& rope, double frequency) {
  const double turns = rope.original_context * frequency / kTwoPi;
  if (turns >= rope.high_frequency_factor) return 1;  // Also where the two factors are equal.
  return std::clamp((turns - rope.low_frequency_factor) /
                        (rope.high_frequency_factor - rope.low_frequency_factor),
                    0.0, 1.0);
}

double YarnKeptShare(const RopeConfig& rope, double rotary_size, double pair) {
  const auto pair_that_turns = [&](double turns) {
    return rotary_size * std::log(rope.original_context / (turns * kTwoPi)) /
           (2 * std::log(rope.theta));
  };
  const double fast = pair_that_turns(rope.beta_fast);
  const double slow = pair_that_turns(rope.beta_slow);
  const double first = std::max(rope.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(rope.truncate ? std::ceil(slow) : slow, rotary_size - 1);
  return 1 - std::clamp((pair - first) / (first == last ? 0.001 : last - first), 0.0, 1.0);
}

float RopeFrequency(const RopeConfig& rope, int64_t rotary_size, int64_t pair) {
  const float exponent = static_cast<float>(2 * pair) / static_cast<float>(rotary_size);
  const float period = std::pow(static_cast<float>(rope.theta), exponent);
  const float frequency = 1 / period;
  double kept = 0;
  switch (rope.kind) {
    case RopeKind::kDefault:
      return frequency;
    case RopeKind::kLongRope:
      return 1 / (static_cast<float>(rope.pair_factors[pair]) * period);
    case RopeKind::kLinear:
      break;
    case RopeKind::kLlama3:
      kept = Llama3KeptShare(rope, frequency);
      break;
    case RopeKind::kYarn:
      kept = YarnKeptShare(rope, static_cast<double>(rotary_size), static_cast<double>(pair));
      break;
  }
  return static_cast<float>(frequency * (kept + (1 - kept) / rope.factor));
}

double RopeMagnitude(const RopeConfig& rope) {
  if (rope.attention_factor) return *rope.attention_factor;
  if (rope.factor <= 1) return 1;
  if (rope.kind == RopeKind::kLongRope) {
    return std::sqrt(1 + std::log(rope.factor) / std::log(rope.original_context));
  }
  if (rope.kind != RopeKind::kYarn) return 1;
  const auto yarn = [&](double mscale) { return 0.1 * mscale * std::log(rope.factor) + 1; };
  return rope.mscale != 0 && rope.mscale_all_dim != 0
             ? yarn(rope.mscale) / yarn(rope.mscale_all_dim)
             : yarn(1);
}

absl::Status CheckRopeSetting(const char* name, double value) {
  if (std::isfinite(value) && value > 0) return absl::OkStatus();
  return Invalid("RoPE's ", name, " is ", value, ", but must be finite and positive");
}

absl::Status CheckRopeConfig(const RopeConfig& rope, int64_t pairs) {
  REPRISE_RETURN_IF_ERROR(CheckRopeSetting("theta", rope.theta));
  REPRISE_RETURN_IF_ERROR(CheckRopeSetting("factor", rope.factor));
  if (rope.kind != RopeKind::kDefault && rope.kind != RopeKind::kLinear) {
    REPRISE_RETURN_IF_ERROR(CheckRopeSetting("original_context", rope.original_context));
  }
  if (rope.kind == RopeKind::kLlama3) {
    REPRISE_RETURN_IF_ERROR(CheckRopeSetting("low_frequency_factor", rope.low_frequency_factor));
    if (!(rope.high_frequency_factor >= rope.low_frequency_factor)) {
      return Invalid("RoPE's high_frequency_factor must be at least its low_frequency_factor");
    }
  } else if (rope.kind == RopeKind::kYarn) {
    REPRISE_RETURN_IF_ERROR(CheckRopeSetting("beta_fast", rope.beta_fast));
    REPRISE_RETURN_IF_ERROR(CheckRopeSetting("beta_slow", rope.beta_slow));
  } else if (rope.kind == RopeKind::kLongRope) {
    if (static_cast<int64_t>(rope.pair_factors.size()) != pairs) {
      return Invalid("RoPE has ", rope.pair_factors.size(), " pair_factors, but needs ", pairs,
                     ", one for each pair that rotates");
    }
    for (const double factor : rope.pair_factors) {
      REPRISE_RETURN_IF_ERROR(CheckRopeSetting("pair factor", factor));
    }
  }
  return CheckRopeSetting("attention_factor", RopeMagnitude(rope));
}

// In parts, so that the host never holds a long table.
absl::Status FillRopeTable(StreamView stream, const RopeConfig& config, const TensorView& table,
                           SourceLocation where) {
  const int64_t rotary_size = table.dim(1);
  const int64_t pairs = rotary_size / 2;
  std::vector<float> frequencies(pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    frequencies[pair] = RopeFrequency(config, rotary_size, pair);
    if (!std::isfinite(frequencies[pair] * static_cast<float>(table.dim(0)))) {
      return Invalid("RoPE's angles are not finite in f32; check its theta and factors");
    }
  }
  const auto magnitude = static_cast<float>(RopeMagnitude(config));
  const int64_t part_rows = std::clamp<int64_t>((1 << 20) / rotary_size, 1, table.dim(0));
  std::vector<float> part(part_rows * rotary_size);
  for (int64_t first = 0; first < table.dim(0); first += part_rows) {
    const int64_t rows = std::min(part_rows, table.dim(0) - first);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t pair = 0; pair < pairs; ++pair) {
        // The angle is rounded to f32 as in transformers, since models are trained with that error.
        const float angle = static_cast<float>(first + row) * frequencies[pair];
        part[row * rotary_size + pair] = std::cos(angle) * magnitude;
        part[row * rotary_size + pairs + pair] = std::sin(angle) * magnitude;
      }
    }
    REPRISE_RETURN_IF_ERROR(
        Upload(stream, table.Slice(0, first, rows).memory(), part.data(), where));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Weight> MakeRopeTable(StreamView stream, const RopeConfig& config, int64_t positions,
                                     int64_t rotary_size, SourceLocation where) {
  if (positions <= 0 || rotary_size <= 0 || rotary_size % 2 != 0) {
    return Invalid("a RoPE table of ", positions, " positions and rotary size ", rotary_size,
                   " was asked for, but both must be positive, and the size even");
  }
  REPRISE_RETURN_IF_ERROR(CheckRopeConfig(config, rotary_size / 2));
  const auto fill = [&](const TensorView& table) {
    return FillRopeTable(stream, config, table, where);
  };
  return Weight::Create(stream, DType::kF32, {positions, rotary_size}, fill, where);
}

}  // namespace reprise::ops
