#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "ops/table/case.h"
#include "ops/table/shapes.h"
#include "reprise/ops/conv2d.h"
#include "reprise/ops/gemm.h"

namespace reprise::test {
namespace {

// A batch of [rows, columns], which may be stored transposed.
struct ProductOperand {
  ProductOperand(Case& c, const char* name, DType dtype, Shape batch_shape, int64_t rows,
                 int64_t columns, Strides strides, bool poisoned)
      : batch(std::move(batch_shape)),
        height(rows),
        width(columns),
        transposed(c.Flag("transposed")) {
    Shape shape = batch;
    shape.push_back(transposed ? columns : rows);
    shape.push_back(transposed ? rows : columns);
    const int64_t count = CountOf(shape);
    stored = &c.Input(name, dtype, shape, poisoned ? Numbers(count, kNan) : c.Normal(dtype, count),
                      strides);
  }

  TensorView View() const {
    const TensorView& view = *stored;
    return transposed ? view.Transpose(view.rank() - 2, view.rank() - 1) : view;
  }

  int64_t IndexOf(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * height * width + (transposed ? column * height + row : row * width + column);
  }

  // Which of its matrices is broadcast to matrix `index` of `whole`.
  int64_t MatrixFor(const Shape& whole, int64_t index) const {
    int64_t matrix = 0;
    int64_t step = 1;
    for (size_t back = 1; back <= batch.size(); ++back) {
      const int64_t size = batch[batch.size() - back];
      matrix += index % whole[whole.size() - back] % size * step;
      index /= whole[whole.size() - back];
      step *= size;
    }
    return matrix;
  }

  Shape batch;
  int64_t height, width;
  bool transposed;
  const Operand* stored;
};

void CheckMatmul(Case& c, const Shape& batch, int64_t m, int64_t n, int64_t k) {
  const DType dtype = c.FloatType();
  const DType c_dtype = c.Flag("f32 output", 0.3) ? DType::kF32 : dtype;
  ops::MatmulOptions options;
  if (c.Flag("scaled")) {
    options = {c.OneOf("alpha", {1.0F, 0.125F, -1.7F, 0.0F}), c.OneOf("beta", {0.0F, 1.0F, -0.3F})};
  }
  const Strides strides = c.Flag("any strides", 0.25) ? Strides::kAny : Strides::kRows;
  const ProductOperand a(c, "a", dtype, BroadcastableTo(c, batch), m, k, strides,
                         options.alpha == 0);
  const ProductOperand b(c, "b", dtype, BroadcastableTo(c, batch), k, n, strides,
                         options.alpha == 0);
  const ProductOperand out(c, "c", c_dtype, batch, m, n, Strides::kRows, options.beta == 0);
  c.Run([&] { return ops::Matmul(c.stream(), out.View(), a.View(), b.View(), options); });

  Numbers expected = out.stored->values;
  for (int64_t matrix = 0; matrix < CountOf(batch); ++matrix) {
    const int64_t of_a = a.MatrixFor(batch, matrix);
    const int64_t of_b = b.MatrixFor(batch, matrix);
    for (int64_t i = 0; i < m * n; ++i) {
      double sum = 0;
      for (int64_t step = 0; options.alpha != 0 && step < k; ++step) {
        sum += a.stored->values[a.IndexOf(of_a, i / n, step)] *
               b.stored->values[b.IndexOf(of_b, step, i % n)];
      }
      double& result = expected[out.IndexOf(matrix, i / n, i % n)];
      result = options.alpha * sum + (options.beta == 0 ? 0 : options.beta * result);
    }
  }
  c.Check(*out.stored, expected,
          Computed(c_dtype, k + 1, 1 + std::abs(options.alpha) * std::sqrt(k)));
}

REPRISE_CASES(Matmul, 250) {
  const int64_t m = c.Size("m", 0, 70, 200);
  const int64_t n = c.Width("n", 80, 270);
  CheckMatmul(c, {}, m, n, c.Flag("no terms", 0.03) ? 0 : c.Width("k", 70, 280));
}

REPRISE_CASES(Matmul_Vector, 100) {
  const int64_t few = c.Size("few", 1, 3);
  const int64_t many = c.Width("many", 40, 300);
  const int64_t k = c.Width("k", 300, 2500);
  const bool columns = c.Flag("few columns", 0.3);
  CheckMatmul(c, {}, columns ? many : few, columns ? few : many, k);
}

REPRISE_CASES(Matmul_Batched, 250) {
  Shape batch(c.Size("batch axes", 1, 4));
  for (int64_t& size : batch) size = c.Size("batch", 1, batch.size() > 2 ? 3 : 5);
  if (c.Flag("empty batch", 0.03)) batch[0] = 0;
  const int64_t m = c.Size("m", 1, 9, 40);
  const int64_t n = c.Width("n", 24, 72);
  CheckMatmul(c, batch, m, n, c.Flag("no terms", 0.03) ? 0 : c.Width("k", 40, 72));
}

REPRISE_CASES(Conv2d, 250) {
  const DType dtype = c.FloatType();
  ops::Conv2dOptions options;
  options.groups = c.OneOf<int64_t>("groups", {1, 1, 2, 5});
  const int64_t images = c.Size("images", 0, 2, 4);
  const int64_t group_inputs = c.Size("channels a group", 1, 3, 8);
  const int64_t group_outputs = c.Size("outputs a group", 1, 9, 16);
  int64_t taps[2];
  int64_t in[2];
  int64_t out[2];
  for (int axis = 0; axis < 2; ++axis) {
    taps[axis] = c.Size("taps", 1, 4);
    options.stride[axis] = c.Size("stride", 1, 3);
    options.padding[axis] = c.Size("padding", 0, 3);
    options.dilation[axis] = c.Size("dilation", 1, 3);
    const int64_t least = options.dilation[axis] * (taps[axis] - 1) + 1 - 2 * options.padding[axis];
    in[axis] = std::max<int64_t>(least, 1) + c.Size("slack", 0, 8, 20);
    out[axis] = (in[axis] - least) / options.stride[axis] + 1;
  }
  const int64_t channels = options.groups * group_inputs;
  const int64_t outputs = options.groups * group_outputs;
  const int64_t terms = group_inputs * taps[0] * taps[1];
  const Operand& x = c.Input("x", dtype, {images, channels, in[0], in[1]}, Strides::kAny);
  const WeightOperand& weight = c.Weight(dtype, {outputs, group_inputs, taps[0], taps[1]});
  const WeightOperand& bias = c.Flag("bias") ? c.Weight(dtype, {outputs}) : c.NoWeight();
  options.bias = &bias;
  const bool channels_last = c.Flag("channels last", 0.3);
  const Operand& y = c.Output("y", dtype,
                              channels_last ? Shape{images, out[0], out[1], outputs}
                                            : Shape{images, outputs, out[0], out[1]},
                              Strides::kOuter);
  const TensorView view = channels_last ? y.view().Transpose(1, 3).Transpose(2, 3) : y.view();
  c.Run([&] { return ops::Conv2d(c.stream(), view, x, weight, options); });

  const int64_t pixels = out[0] * out[1];
  Numbers expected(images * outputs * pixels);
  for (int64_t i = 0; i < images * outputs * pixels; ++i) {
    const int64_t image = i / pixels / outputs;
    const int64_t output = i / pixels % outputs;
    const int64_t top = i % pixels / out[1] * options.stride[0] - options.padding[0];
    const int64_t left = i % out[1] * options.stride[1] - options.padding[1];
    double sum = bias.present() ? bias.values[output] : 0;
    const double* tap = &weight.values[output * terms];
    for (int64_t channel = 0; channel < group_inputs; ++channel) {
      const int64_t plane = image * channels + output / group_outputs * group_inputs + channel;
      for (int64_t down = 0; down < taps[0]; ++down) {
        for (int64_t across = 0; across < taps[1]; ++across, ++tap) {
          const int64_t row = top + down * options.dilation[0];
          const int64_t column = left + across * options.dilation[1];
          if (row < 0 || row >= in[0] || column < 0 || column >= in[1]) continue;
          sum += *tap * x.values[(plane * in[0] + row) * in[1] + column];
        }
      }
    }
    expected[channels_last ? (image * pixels + i % pixels) * outputs + output : i] = sum;
  }
  c.Check(y, expected, Computed(dtype, terms + 1, std::sqrt(terms + 1)));
}

}  // namespace
}  // namespace reprise::test
