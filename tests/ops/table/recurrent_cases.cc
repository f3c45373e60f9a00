#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "ops/table/case.h"
#include "reprise/ops/recurrent.h"

namespace reprise::test {
namespace {

using ops::Activation;

// Sequences that start afresh or go on, with padding anywhere, and some without a slot.
class Sequences {
 public:
  struct Sequence {
    int64_t slot;               // -1 if it is out of range.
    std::vector<int64_t> rows;  // Those that are not padding.
    int64_t first_position;
  };

  // `longest` is 0 for a decode step.
  Sequences(Case& c, int64_t most, int64_t longest) {
    const int64_t count = c.Size("sequences", 1, most);
    const bool varied = longest > 0 && c.Flag("row starts");
    const int64_t equal = longest > 0 ? c.Size("length", 0, longest) : 1;
    slot_count_ = count + c.Integer(0, 2);
    Numbers slots = c.Permutation(slot_count_);
    slots.resize(count);
    Numbers starts;
    Numbers positions;
    const auto add_strays = [&] {
      if (varied && c.Uniform() < 0.3) positions.resize(positions.size() + c.Integer(1, 3), 5);
    };
    add_strays();
    for (double& slot : slots) {
      starts.push_back(static_cast<double>(positions.size()));
      const double strays[] = {-1, INT32_MIN, static_cast<double>(slot_count_), INT32_MAX};
      const bool lost = c.Uniform() < 0.1;
      if (lost) slot = strays[c.Integer(0, 3)];
      const int64_t firsts[] = {0, 0, 1, 2, c.Integer(3, 5000), 2000000000};
      sequences_.push_back({lost ? -1 : static_cast<int64_t>(slot), {}, firsts[c.Integer(0, 5)]});
      AddRows(c, varied ? c.Size("length", 0, longest) : equal, sequences_.back(), positions);
    }
    starts.push_back(static_cast<double>(positions.size()));
    add_strays();
    rows_ = static_cast<int64_t>(positions.size());
    batch_.positions = c.Indices("positions", positions);
    batch_.slots = c.Indices("slots", slots);
    if (varied) batch_.row_starts = c.Indices("row_starts", starts);
    // It holds, since only copies have written the states.
    batch_.history_is_settled = c.Flag("settled");
  }

  const ops::RecurrentBatch& batch() const { return batch_; }
  const std::vector<Sequence>& all() const { return sequences_; }
  int64_t rows() const { return rows_; }

  // An input with NaN in every row that must not count.
  const Operand& Input(Case& c, const char* name, DType dtype, int64_t width,
                       const Numbers& values) const {
    Numbers kept(values.size(), kNan);
    for (const Sequence& sequence : sequences_) {
      for (const int64_t row : sequence.rows) {
        std::copy_n(values.begin() + row * width, width, kept.begin() + row * width);
      }
    }
    return c.Input(name, dtype, {rows_, width}, std::move(kept));
  }

  // A pool with NaN in the slots that must not be read.
  const Operand& States(Case& c, const char* name, DType precision, Shape shape,
                        double deviation) const {
    const int64_t size = CountOf(shape);
    shape.insert(shape.begin(), slot_count_);
    Numbers values = c.Normal(precision, slot_count_ * size, deviation);
    for (const Sequence& sequence : sequences_) {
      if (sequence.slot < 0 || sequence.first_position != 0) continue;
      std::fill_n(values.begin() + sequence.slot * size, size, kNan);
    }
    return c.Input(name, DType::kF32, shape, std::move(values), Strides::kOuter);
  }

  // Zeros, with NaN in the rows of sequences without a slot.
  Numbers BlankOutput(int64_t width) const {
    Numbers blank(rows_ * width);
    for (const Sequence& sequence : sequences_) {
      if (sequence.slot >= 0) continue;
      for (const int64_t row : sequence.rows) std::fill_n(blank.begin() + row * width, width, kNan);
    }
    return blank;
  }

 private:
  static void AddRows(Case& c, int64_t length, Sequence& sequence, Numbers& positions) {
    const int64_t leading = c.Uniform() < 0.15 ? c.Integer(0, length) : 0;
    const int64_t trailing = c.Uniform() < 0.25 ? c.Integer(0, length) : 0;
    const double scattered = c.Uniform() < 0.2 ? c.Uniform() : 0;
    int64_t position = sequence.first_position;
    for (int64_t i = 0; i < length; ++i) {
      const bool padding = i < leading || i >= length - trailing || c.Uniform() < scattered;
      if (!padding) sequence.rows.push_back(static_cast<int64_t>(positions.size()));
      positions.push_back(static_cast<double>(padding ? -c.Integer(1, 3) : position++));
    }
  }

  ops::RecurrentBatch batch_;
  std::vector<Sequence> sequences_;
  int64_t rows_, slot_count_;
};

class Convolution {
 public:
  Convolution(Case& c, const Sequences& sequences, DType dtype, int64_t channels)
      : sequences_(sequences),
        channels_(channels),
        width_(c.OneOf<int64_t>("width", {4, 4, 4, 4, 1, 2, 3, 5, 8, 9, 19})),
        weight_(c.Weight(dtype, {channels, width_}, 1 / std::sqrt(width_))),
        bias_(c.Flag("bias") ? c.Weight(dtype, {channels}, 0.3) : c.NoWeight()),
        activation_(c.OneOf("activation", {Activation::kSilu, Activation::kSilu, Activation::kSilu,
                                           Activation::kNone, Activation::kNone,
                                           Activation::kGeluTanh, Activation::kGeluErf})),
        states_(sequences.States(c, "conv states", dtype, {width_, channels}, 1)) {}

  ops::CausalConv args() const { return {&weight_, &bias_, activation_, states_}; }
  const Operand& states() const { return states_; }

  // Checks the states and the output after a call on `x`.
  void Check(Case& c, const Numbers& x, const Operand& output) const {
    Numbers y = sequences_.BlankOutput(channels_);
    Numbers states = states_.values;
    for (const Sequences::Sequence& sequence : sequences_.all()) {
      if (sequence.slot < 0) continue;
      const int64_t first = sequence.first_position;
      const auto kept_at = [&](int64_t position, int64_t channel) {
        return (sequence.slot * width_ + position % width_) * channels_ + channel;
      };
      const auto input_at = [&](int64_t position, int64_t channel) {
        if (position >= first) return x[sequence.rows[position - first] * channels_ + channel];
        return position < 0 ? 0 : states_.values[kept_at(position, channel)];
      };
      int64_t position = first;
      for (const int64_t row : sequence.rows) {
        for (int64_t channel = 0; channel < channels_; ++channel) {
          double sum = bias_.present() ? bias_.values[channel] : 0;
          for (int64_t i = 0; i < width_; ++i) {
            sum += weight_.values[channel * width_ + i] *
                   input_at(position - (width_ - 1) + i, channel);
          }
          y[row * channels_ + channel] = ReferenceActivation(activation_, sum);
          states[kept_at(position, channel)] = input_at(position, channel);
        }
        ++position;
      }
    }
    c.Check(states_, states);
    c.Check(output, y, Computed(output.view().dtype(), width_));
  }

 private:
  const Sequences& sequences_;
  int64_t channels_, width_;
  const WeightOperand& weight_;
  const WeightOperand& bias_;
  Activation activation_;
  const Operand& states_;
};

void CheckCausalConv(Case& c, int64_t most_sequences, int64_t longest) {
  const DType dtype = c.FloatType();
  const int64_t channels = c.Width("channels", longest == 0 ? 1100 : 300, 1200);
  const Sequences sequences(c, most_sequences, longest);
  const Convolution conv(c, sequences, dtype, channels);
  const int64_t rows = sequences.rows();
  const Operand& x = sequences.Input(c, "x", dtype, channels, c.Normal(dtype, rows * channels));
  const Operand& y = c.Output("y", dtype, {rows, channels});
  c.Run([&] { return ops::CausalConv1d(c.stream(), y, x, conv.args(), sequences.batch()); });
  conv.Check(c, x.values, y);
}

REPRISE_CASES(CausalConv1d_Step, 120) { CheckCausalConv(c, c.on_standin() ? 4 : 20, 0); }
REPRISE_CASES(CausalConv1d, 240) { CheckCausalConv(c, 4, c.on_standin() ? 40 : 70); }
REPRISE_CASES(CausalConv1d_Long, 120) { CheckCausalConv(c, 2, 150); }

struct DeltaShape {
  int64_t key_heads, value_heads, key_size, value_size;

  int64_t keys() const { return key_heads * key_size; }
  int64_t values() const { return value_heads * value_size; }
  int64_t channels() const { return 2 * keys() + values(); }
};

double DotOf(const double* a, const double* b, int64_t size) {
  return std::inner_product(a, a + size, b, 0.0);
}

// The token-by-token recurrence, and the operands that only it needs.
class DeltaRule {
 public:
  DeltaRule(Case& c, const Sequences& sequences, DType dtype, const DeltaShape& shape,
            bool normalize)
      : sequences_(sequences),
        shape_(shape),
        normalize_(normalize),
        learned_(c.Flag("learned gates")),
        // The typical size of -g: a long memory, a short one, and none.
        forgetting_(c.OneOf("forgetting", {0.003, 0.1, 0.1, 2.0, 300.0})),
        scale_(c.OneOf("scale", {0.0F, 0.0F, 0.7F})),
        a_log_(learned_ ? c.Weight(DType::kF32, {shape.value_heads}, 0.5, std::log(forgetting_))
                        : c.NoWeight()),
        dt_bias_(learned_ ? c.Weight(DType::kF32, {shape.value_heads}) : c.NoWeight()),
        ab_dtype_(c.Flag("f32 gates", 0.3) ? DType::kF32 : dtype),
        a_(sequences.Input(c, "a", ab_dtype_, shape.value_heads, PickA(c))),
        b_(sequences.Input(c, "b", ab_dtype_, shape.value_heads, PickB(c))),
        states_(sequences.States(c, "states", DType::kF32,
                                 {shape.value_heads, shape.value_size, shape.key_size}, 0.5)) {}

  ops::GatedDeltaNetArgs args() const {
    ops::GatedDeltaNetArgs args;
    args.a = a_;
    args.b = b_;
    args.states = states_;
    args.batch = sequences_.batch();
    args.a_log = &a_log_;
    args.dt_bias = &dt_bias_;
    args.normalize_qk = normalize_;
    args.scale = scale_;
    return args;
  }

  double scale() const { return scale_ != 0 ? scale_ : 1 / std::sqrt(shape_.key_size); }

  // Checks the states after a call on `qkv`, and returns its output before the norm and the gate.
  Numbers CheckStates(Case& c, const Numbers& qkv, Tolerance tolerance) const {
    Numbers out = sequences_.BlankOutput(shape_.values());
    Numbers states = states_.values;
    const int64_t size = shape_.value_size * shape_.key_size;
    for (const Sequences::Sequence& sequence : sequences_.all()) {
      if (sequence.slot < 0 || sequence.rows.empty()) continue;
      for (int64_t head = 0; head < shape_.value_heads; ++head) {
        double* const state = &states[(sequence.slot * shape_.value_heads + head) * size];
        if (sequence.first_position == 0) std::fill_n(state, size, 0);
        for (const int64_t row : sequence.rows) {
          Step(&qkv[row * shape_.channels()], row, head, state,
               &out[row * shape_.values() + head * shape_.value_size]);
        }
      }
    }
    c.Check(states_, states, tolerance);
    return out;
  }

 private:
  Numbers PickA(Case& c) const {
    Numbers a = c.Normal(ab_dtype_, sequences_.rows() * shape_.value_heads);
    const bool wipes = c.Flag("sudden decay", 0.3);
    for (double& value : a) {
      if (!learned_) value = -forgetting_ * std::abs(value);
      if (wipes && c.Uniform() < 0.05) value = learned_ ? 30000 : -HUGE_VAL;
    }
    return a;
  }

  Numbers PickB(Case& c) const {
    const int64_t count = sequences_.rows() * shape_.value_heads;
    return learned_ ? c.Normal(ab_dtype_, count, 2) : c.Normal(ab_dtype_, count, 1.0 / 6, 0.5);
  }

  Numbers Scaled(const double* vector, double scale) const {
    if (normalize_) scale /= std::sqrt(DotOf(vector, vector, shape_.key_size) + 1e-6);
    Numbers scaled(vector, vector + shape_.key_size);
    for (double& element : scaled) element *= scale;
    return scaled;
  }

  void Step(const double* qkv, int64_t row, int64_t head, double* state, double* out) const {
    const int64_t size = shape_.key_size;
    const double* const query = qkv + head / (shape_.value_heads / shape_.key_heads) * size;
    const Numbers q = Scaled(query, scale());
    const Numbers k = Scaled(query + shape_.keys(), 1);
    const double* const v = qkv + 2 * shape_.keys() + head * shape_.value_size;
    double g = a_.values[row * shape_.value_heads + head];
    double beta = b_.values[row * shape_.value_heads + head];
    if (learned_) {
      const double x = g + dt_bias_.values[head];
      g = -std::exp(a_log_.values[head]) * (std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))));
      beta = 1 / (1 + std::exp(-beta));
    }
    const double decay = std::exp(g);
    for (int64_t i = 0; i < shape_.value_size; ++i, state += size) {
      for (int64_t j = 0; j < size; ++j) state[j] *= decay;
      const double change = beta * (v[i] - DotOf(state, k.data(), size));
      for (int64_t j = 0; j < size; ++j) state[j] += change * k[j];
      out[i] = DotOf(state, q.data(), size);
    }
  }

  const Sequences& sequences_;
  DeltaShape shape_;
  bool normalize_, learned_;
  double forgetting_;
  float scale_;
  const WeightOperand& a_log_;
  const WeightOperand& dt_bias_;
  DType ab_dtype_;
  const Operand& a_;
  const Operand& b_;
  const Operand& states_;
};

// Values of size 1. Keys are short enough to keep the rule stable without their norm; with it, each
// row's have a size of their own. `aligned` ones all point nearly one way.
Numbers PickQkv(Case& c, DType dtype, int64_t rows, const DeltaShape& shape, bool normalize,
                bool convolves, bool aligned) {
  const bool any_size = normalize && !convolves && c.Flag("keys of any size", 0.3);
  const double mean = aligned ? 3 : 0;
  Numbers qkv;
  for (int64_t row = 0; row < rows; ++row) {
    double size = normalize ? 1 : 1 / std::sqrt(9 * shape.key_size);
    if (any_size) size = std::pow(10, c.Uniform(-5, 3));
    size /= 1 + mean;
    for (const Numbers& part :
         {c.Normal(dtype, 2 * shape.keys(), size, mean * size), c.Normal(dtype, shape.values())}) {
      qkv.insert(qkv.end(), part.begin(), part.end());
    }
  }
  return qkv;
}

// Errors before the norm grow by its factor, so each result is compared at the size it had before.
void CheckDeltaOutput(Case& c, const Operand& out, Numbers expected, int64_t size,
                      const WeightOperand& norm, double epsilon, const Operand* gate,
                      Tolerance tolerance) {
  Numbers actual = c.Read(out);
  for (size_t head = 0; head < expected.size(); head += size) {
    double* const wanted = &expected[head];
    const double squares = DotOf(wanted, wanted, size) / static_cast<double>(size);
    const double root = norm.present() ? std::sqrt(squares + epsilon) : 1;
    for (int64_t i = 0; i < size; ++i) {
      const double given = gate == nullptr ? 0 : gate->values[head + i];
      if (std::isnan(given) || std::isnan(root)) continue;
      const double factor = (norm.present() ? norm.values[i] : 1) *
                            (gate == nullptr ? 1 : ReferenceActivation(Activation::kSilu, given));
      const double shrink = 1 / std::max(std::abs(factor), 1.0);
      wanted[i] *= factor * shrink;
      actual[head + i] *= root * shrink;
    }
  }
  c.Compare("out", actual, expected, tolerance);
}

void CheckGatedDeltaNet(Case& c, const DeltaShape& shape, int64_t most_sequences, int64_t longest) {
  const DType dtype = c.FloatType();
  const Sequences sequences(c, most_sequences, longest);
  const int64_t rows = sequences.rows();
  const bool convolves = c.Flag("convolution", 0.4);
  const bool normalize = convolves || c.Flag("normalize", 0.7);
  const DeltaRule rule(c, sequences, dtype, shape, normalize);
  ops::GatedDeltaNetArgs args = rule.args();
  // The fused convolution must equal one that runs alone, on a copy of the states. The reference
  // goes on from that one's output, since a short key's norm would magnify any difference.
  std::optional<Convolution> conv;
  const Operand* convolved = nullptr;
  const Operand* fused_states = nullptr;
  if (convolves) {
    args.conv = conv.emplace(c, sequences, dtype, shape.channels()).args();
    convolved = &c.Output("convolved", dtype, {rows, shape.channels()});
    fused_states = &c.Input("fused conv states", DType::kF32, conv->states().view().shape(),
                            conv->states().values, Strides::kOuter);
    args.conv.states = *fused_states;
  }
  const bool aligned = c.Flag("aligned keys", 0.3);
  const Operand& qkv =
      sequences.Input(c, "qkv", dtype, shape.channels(),
                      PickQkv(c, dtype, rows, shape, normalize, convolves, aligned));
  args.qkv = qkv;
  const WeightOperand& norm =
      c.Flag("norm") ? c.Weight(dtype, {shape.value_size}, 0.2, 1) : c.NoWeight();
  args.norm = &norm;
  args.norm_epsilon = c.OneOf("epsilon", {1e-6F, 1e-3F});
  const Operand* gate = nullptr;
  if (c.Flag("gate")) {
    gate = &sequences.Input(c, "gate", dtype, shape.values(),
                            c.Normal(dtype, rows * shape.values(), 2));
    args.gate = *gate;
  }
  const Operand& out = c.Output("out", dtype, {rows, shape.values()});
  c.Run([&] {
    if (conv) {
      REPRISE_RETURN_IF_ERROR(
          ops::CausalConv1d(c.stream(), *convolved, qkv, conv->args(), args.batch));
    }
    return ops::GatedDeltaNet(c.stream(), out, args);
  });

  if (conv) {
    conv->Check(c, qkv.values, *convolved);
    c.Check(*fused_states, c.Read(conv->states()));
  }
  const Numbers inputs = conv ? c.Read(*convolved) : qkv.values;
  // Tensor cores round the state where they read it.
  const double gain = longest > 0 && c.on_real_gpu() ? 4 : 0;
  const Tolerance of_state =
      Computed(DType::kF32, shape.key_size + longest) + Intermediate(dtype, gain);
  const Numbers raw = rule.CheckStates(c, inputs, of_state);
  Tolerance of_output = of_state + Computed(dtype, 1, 0);
  of_output.absolute *= rule.scale();
  of_output.relative += 2 * RoundingError(dtype);  // It may be stored before the norm too.
  CheckDeltaOutput(c, out, raw, shape.value_size, norm, args.norm_epsilon, gate, of_output);
}

// The widest heads come with few others, to keep the reference quick.
DeltaShape PickDeltaShape(Case& c, int64_t standin_size) {
  DeltaShape shape = {};
  const bool long_keys = c.Flag("long keys", 0.15);
  shape.key_size = c.Width("key size", long_keys ? 256 : standin_size, 256);
  if (long_keys && shape.key_size <= 128) c.Note("raised to", shape.key_size += 128);
  shape.value_size = c.Width("value size", standin_size, 256);
  const bool few = c.on_standin() || shape.key_size * shape.value_size > 4096;
  shape.key_heads = c.Size("key heads", 1, few ? 2 : 3);
  shape.value_heads = shape.key_heads * c.Size("group", 1, few ? 2 : 5);
  return shape;
}

REPRISE_CASES(GatedDeltaNet_Step, 250) {
  CheckGatedDeltaNet(c, PickDeltaShape(c, 256), c.on_standin() ? 2 : 9, 0);
}

REPRISE_CASES(GatedDeltaNet, 400) {
  CheckGatedDeltaNet(c, PickDeltaShape(c, 40), c.on_standin() ? 2 : 4, c.on_standin() ? 35 : 140);
}

// Qwen3.5's heads, over many chunks.
REPRISE_CASES(GatedDeltaNet_Long, 40) {
  const int64_t longest = c.on_real_gpu() ? 1100 : c.on_standin() ? 70 : 300;
  CheckGatedDeltaNet(c, {1, 2, 128, c.on_standin() ? 8 : 128}, 2, longest);
}

// More value heads for one key head than a block plans at once.
REPRISE_CASES(GatedDeltaNet_Group, 20) {
  const DeltaShape shape = {1, c.Size("group", 7, 19), c.OneOf<int64_t>("key size", {8, 136}), 8};
  CheckGatedDeltaNet(c, shape, 2, c.on_standin() ? 9 : 70);
}

}  // namespace
}  // namespace reprise::test
