#include <algorithm>
#include <cmath>
#include <map>

#include "ops/table/case.h"
#include "reprise/ops/linear.h"

namespace reprise::test {
namespace {

using ops::Activation;
using ops::NormKind;

// The parameters and options of one Linear call, whose sums are about 1 in size.
class LinearLayer {
 public:
  // A `bare` layer has no option at all, which leaves it to the matrix product alone.
  LinearLayer(Case& c, DType dtype, int64_t inputs, int64_t width, bool bare)
      : dtype_(dtype), inputs_(inputs), width_(width) {
    bias_ = scale_ = shift_ = &c.NoWeight();
    if (!bare) PickOptions(c);
    options_.bias = bias_;
    options_.norm.weight = scale_;
    options_.norm.bias = shift_;
    weight_ = &c.Weight(dtype, {outputs(), inputs}, 1 / std::sqrt(inputs));
  }

  bool normalises() const { return options_.norm.kind != NormKind::kNone; }

  absl::Status Run(StreamView stream, const TensorView& y, const TensorView& x,
                   const TensorView& residual = {}) const {
    ops::LinearOptions options = options_;
    options.residual = residual;
    return ops::Linear(stream, y, x, *weight_, options);
  }

  // Equal rows of x are worked out once. `residual` may be empty.
  Numbers Reference(const Numbers& x, const Numbers& residual = {}) const {
    std::map<Numbers, Numbers> known;
    Numbers y;
    for (auto row = x.begin(); row != x.end(); row += inputs_) {
      const auto [entry, is_new] = known.try_emplace(Numbers(row, row + inputs_));
      if (is_new) entry->second = ReferenceRow(entry->first);
      y.insert(y.end(), entry->second.begin(), entry->second.end());
    }
    for (size_t i = 0; i < residual.size(); ++i) y[i] += residual[i];
    return y;
  }

  // Sums are fp32 and y is rounded once. A norm's result may be rounded to the dtype as well, and
  // a gate magnifies every error.
  Tolerance ToleranceFor(DType y_dtype) const {
    const double gain = options_.gated ? 3 : 1;
    return Computed(y_dtype, inputs_, 2 * gain) + Intermediate(dtype_, normalises() ? 4 * gain : 0);
  }

 private:
  int64_t outputs() const { return options_.gated ? 2 * width_ : width_; }

  void PickOptions(Case& c) {
    options_.gated = c.Flag("gated", 0.35);
    options_.activation =
        c.OneOf("activation", {Activation::kNone, Activation::kNone, Activation::kSilu,
                               Activation::kGeluTanh, Activation::kGeluErf});
    if (c.Flag("bias")) bias_ = &c.Weight(dtype_, {outputs()}, 0.5);
    ops::NormArgs& norm = options_.norm;
    norm.kind = c.OneOf("norm", {NormKind::kNone, NormKind::kNone, NormKind::kRms, NormKind::kRms,
                                 NormKind::kLayer});
    if (!normalises()) return;
    norm.epsilon = 0.05F;  // Large enough to show if it is left out.
    norm.weight_offset = c.OneOf("weight offset", {0.0F, 1.0F});
    scale_ = &c.Weight(dtype_, {inputs_}, 0.3, 1 - norm.weight_offset);
    if (norm.kind == NormKind::kLayer && c.Flag("norm bias")) {
      shift_ = &c.Weight(dtype_, {inputs_}, 0.3);
    }
  }

  Numbers ReferenceRow(const Numbers& x) const {
    Numbers scale = scale_->values;
    for (double& value : scale) value += options_.norm.weight_offset;
    const Numbers normed =
        ReferenceNorm(options_.norm.kind, x, scale, shift_->values, options_.norm.epsilon);
    const auto sum = [&](int64_t output) {
      double total = bias_->present() ? bias_->values[output] : 0;
      const double* weights = &weight_->values[output * inputs_];
      for (int64_t i = 0; i < inputs_; ++i) total += normed[i] * weights[i];
      return total;
    };
    Numbers y(width_);
    for (int64_t j = 0; j < width_; ++j) {
      y[j] = ReferenceActivation(options_.activation, sum(j));
      if (options_.gated) y[j] *= sum(width_ + j);
    }
    return y;
  }

  DType dtype_;
  int64_t inputs_, width_;
  ops::LinearOptions options_;
  const WeightOperand *weight_, *bias_, *scale_, *shift_;
};

// Where the reference would take too long, rows are drawn at random from a few. Every result is
// still checked, and a row that takes another's place most likely shows.
Numbers LinearInput(Case& c, DType dtype, int64_t rows, int64_t inputs, int64_t width,
                    double deviation) {
  const int64_t distinct = std::max<int64_t>(4000000 / (inputs * width), 5);
  Numbers choices = c.Normal(dtype, std::min(rows, distinct) * inputs, deviation, 0.25);
  if (rows <= distinct) return choices;
  Numbers x;
  for (int64_t row = 0; row < rows; ++row) {
    const auto first = choices.begin() + c.Integer(0, distinct - 1) * inputs;
    x.insert(x.end(), first, first + inputs);
  }
  return x;
}

void CheckLinear(Case& c, int64_t rows, int64_t inputs, int64_t width) {
  const DType dtype = c.FloatType();
  const bool bare = c.Flag("bare", 0.15);
  const LinearLayer layer(c, dtype, inputs, width, bare);
  const Operand& x =
      c.Input("x", dtype, {rows, inputs},
              LinearInput(c, dtype, rows, inputs, width, layer.normalises() ? 2 : 1));
  const Operand* residual =
      !bare && c.Flag("residual") ? &c.Input("residual", dtype, {rows, width}) : nullptr;
  const Operand& y =
      residual != nullptr && c.Flag("in place")
          ? *residual
          : c.Output("y", c.Flag("f32 output", 0.3) ? DType::kF32 : dtype, {rows, width});
  c.Run([&] {
    return layer.Run(c.stream(), y, x, residual != nullptr ? residual->view() : TensorView());
  });
  c.Check(y, layer.Reference(x.values, residual != nullptr ? residual->values : Numbers()),
          layer.ToleranceFor(y.view().dtype()));
}

REPRISE_CASES(Linear, 300) {
  const int64_t rows = c.Size("rows", 0, 40, 140);
  const int64_t inputs = c.Width("inputs", 300, 700);
  CheckLinear(c, rows, inputs, c.Width("width", 70, 300));
}

// Kernels choose their paths by the length of a row, so these are the lengths that models have.
REPRISE_CASES(Linear_Decode, 250) {
  const int64_t rows = c.OneOf("rows", {1, 1, 1, 2, 2, 3, 4, 5, 8, 17});
  const int64_t inputs = c.OneOf(
      "inputs", {8, 66, 576, 768, 1024, 1536, 2048, 2560, 3072, 4096, 8192, 14336, 18944, 40000});
  CheckLinear(c, rows, inputs, c.Width("width", 18, std::min<int64_t>(4000, 1000000 / inputs)));
}

// Several tiles of rows, outputs and inputs, whole and ragged.
REPRISE_CASES(Linear_Tiles, 250) {
  const int64_t rows = c.Size("rows", 3, 150, c.on_real_gpu() ? 600 : 200);
  const int64_t weights = c.on_real_gpu() ? 2500000 : 400000;
  const int64_t inputs = c.Width("inputs", 100, 5000);
  // Width favours small values, which fill few tiles, so whole vectors are added to it.
  const int64_t widest = std::min<int64_t>(4200, weights / inputs);
  const int64_t added = c.on_standin() ? 0 : 8 * c.Integer(0, widest * 3 / 32);
  c.Note("added to the width", added);
  CheckLinear(c, rows, inputs, c.Width("width", 140, widest / 4) + added);
}

// Kernels may overlap their neighbours, so each link reads what the last one wrote and overwrites
// what that read. A chain that waits after every call is checked link by link, and gives the bits
// to expect.
REPRISE_CASES(Linear_Chain, 60) {
  constexpr int kLinks = 4;
  const DType dtype = c.FloatType();
  const int64_t rows = c.OneOf("rows", {1, 1, 2, 3, 17, c.on_standin() ? 33 : 130});
  const int64_t hidden_size = c.Width("hidden", 64, 512);
  const int64_t inner_size = c.Width("inner", 96, 512);
  const LinearLayer up(c, dtype, hidden_size, inner_size, /*bare=*/false);
  const LinearLayer down(c, dtype, inner_size, hidden_size, /*bare=*/true);
  const Operand& hidden =
      c.Input("hidden", dtype, {rows, hidden_size}, c.Normal(dtype, rows * hidden_size, 0.1));
  const Operand& inner = c.Input("inner", dtype, {rows, inner_size});
  const auto run = [&](int link) {
    return link % 2 == 0 ? up.Run(c.stream(), inner, hidden)
                         : down.Run(c.stream(), hidden, inner, hidden);
  };
  for (int link = 0; link < kLinks; ++link) {
    const Numbers hidden_before = hidden.Read();
    const Numbers inner_before = inner.Read();
    c.Run([&] { return run(link); });
    if (link % 2 == 0) {
      c.Check(inner, up.Reference(hidden_before), up.ToleranceFor(dtype));
    } else {
      c.Check(hidden, down.Reference(inner_before, hidden_before), down.ToleranceFor(dtype));
    }
  }
  const Numbers stepped = hidden.Read();
  hidden.Write(hidden.values);
  inner.Write(inner.values);
  c.Run([&] {
    for (int link = 0; link < kLinks; ++link) REPRISE_RETURN_IF_ERROR(run(link));
    return absl::OkStatus();
  });
  c.Check(hidden, stepped);
}

}  // namespace
}  // namespace reprise::test
