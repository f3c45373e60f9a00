#include "ops/harness.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string_view>
#include <utility>

#include "absl/base/casts.h"
#include "absl/strings/match.h"

namespace reprise::test {
namespace {

constexpr uint8_t kCanary = 0xff;
constexpr size_t kMarginBytes = 256;

struct FloatFormat {
  int fraction_bits;
  int bias;
};

FloatFormat FormatOf(DType dtype) {
  if (dtype == DType::kF16) return {10, 15};
  return {dtype == DType::kBf16 ? 7 : 23, 127};
}

// These two stand for ldexp and ilogb, which would take most of the time of a large case.
double PowerOfTwo(int exponent) {
  return absl::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

int ExponentOf(double value) {
  return static_cast<int>(absl::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023;
}

// The exponent of the last place of `value`, which is finite.
int LastPlace(FloatFormat format, double value) {
  return std::max(ExponentOf(value), 1 - format.bias) - format.fraction_bits;
}

uint32_t Encode(DType dtype, double exact) {
  if (!IsFloat(dtype)) return static_cast<uint32_t>(static_cast<int32_t>(exact));
  const FloatFormat format = FormatOf(dtype);
  const double size = std::abs(RoundTo(dtype, exact));
  const uint32_t sign = std::signbit(exact) ? 1U << (8 * SizeOf(dtype) - 1) : 0;
  const uint32_t infinity = (2U * format.bias + 1) << format.fraction_bits;
  if (std::isnan(size)) return infinity | 1U << (format.fraction_bits - 1);
  if (std::isinf(size)) return sign | infinity;
  // The leading bit of a normal value carries into the exponent.
  const int place = LastPlace(format, size);
  const uint32_t exponent = place + format.fraction_bits + format.bias - 1;
  return sign |
         ((exponent << format.fraction_bits) + static_cast<uint32_t>(size * PowerOfTwo(-place)));
}

void EncodeAt(DType dtype, double value, uint8_t* bytes) {
  const uint32_t bits = Encode(dtype, value);
  std::memcpy(bytes, &bits, SizeOf(dtype));
}

size_t results_digest = 0;

class OpEnvironment : public testing::Environment {
  void SetUp() override {
    const Stream stream = ValueOf(Stream::Create(TestDevice()));
    const Matrix probe(stream, DType::kF32, 1, 1);
    const absl::Status status = ops::FillNormal(stream, probe, 0, 0, 1);
    if (CodeOf(status) == Code::kUnsupported &&
        absl::StrContains(status.message(), "REPRISE_CPU_ISA")) {
      std::cerr << "SKIPPED: " << status.message() << "\n";
      std::_Exit(77);
    }
    CheckOk(status);
  }

  // For thread_counts.cmake.
  void TearDown() override { std::cout << "Digest of all results: " << results_digest << "\n"; }
};

testing::Environment* const kOpEnvironment = testing::AddGlobalTestEnvironment(new OpEnvironment);

}  // namespace

double RoundTo(DType dtype, double value) {
  if (!IsFloat(dtype) || !std::isfinite(value)) return value;
  const FloatFormat format = FormatOf(dtype);
  if (ExponentOf(value) > format.bias) return std::copysign(kInfinity, value);
  // A sum with this number has the same last place as the dtype.
  const double shift = PowerOfTwo(LastPlace(format, value) + 52);
  const double size = std::abs(value) + shift - shift;
  return std::copysign(ExponentOf(size) > format.bias ? kInfinity : size, value);
}

double Decode(DType dtype, uint32_t bits) {
  if (dtype == DType::kI32) return static_cast<int32_t>(bits);
  if (dtype == DType::kI8) return static_cast<int8_t>(bits);
  const FloatFormat format = FormatOf(dtype);
  const uint32_t one = 1U << format.fraction_bits;
  const uint32_t fraction = bits & (one - 1);
  const auto exponent = static_cast<int>(bits >> format.fraction_bits) & (2 * format.bias + 1);
  double size = (exponent == 0 ? fraction : one + fraction) *
                PowerOfTwo(std::max(exponent, 1) - format.bias - format.fraction_bits);
  if (exponent == 2 * format.bias + 1) size = fraction == 0 ? kInfinity : kNan;
  return bits >> (8 * SizeOf(dtype) - 1) != 0 ? -size : size;
}

double RoundingError(DType dtype) { return std::ldexp(1.0, -FormatOf(dtype).fraction_bits - 1); }

testing::AssertionResult Matches(const Numbers& actual, const Numbers& expected,
                                 Tolerance tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  std::vector<size_t> wrong;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double allowed = tolerance.absolute + tolerance.relative * std::abs(expected[i]);
    const bool same =
        actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
    const bool close = std::isfinite(expected[i]) && std::abs(actual[i] - expected[i]) <= allowed;
    if (!same && !close) wrong.push_back(i);
  }
  if (wrong.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << wrong.size() << " of " << actual.size() << " values are wrong; the first, at "
         << wrong[0] << ", is " << actual[wrong[0]] << " and not " << expected[wrong[0]];
}

Numbers ReferenceNorm(ops::NormKind kind, Numbers x, const Numbers& weight, const Numbers& bias,
                      double epsilon) {
  const size_t width = weight.size();
  for (size_t start = 0; kind != ops::NormKind::kNone && start < x.size(); start += width) {
    double* const row = &x[start];
    double mean = 0;
    double variance = 0;
    for (size_t i = 0; i < width && kind == ops::NormKind::kLayer; ++i) mean += row[i];
    mean /= static_cast<double>(width);
    for (size_t i = 0; i < width; ++i) variance += (row[i] - mean) * (row[i] - mean);
    const double deviation = std::sqrt(variance / static_cast<double>(width) + epsilon);
    for (size_t i = 0; i < width; ++i) {
      row[i] = (row[i] - mean) / deviation * weight[i] + (bias.empty() ? 0 : bias[i]);
    }
  }
  return x;
}

double ReferenceActivation(ops::Activation activation, double x) {
  switch (activation) {
    case ops::Activation::kSilu:
      return x / (1 + std::exp(-x));
    case ops::Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case ops::Activation::kGeluErf:
      return x / 2 * (1 + std::erf(x / std::sqrt(2.0)));
    case ops::Activation::kNone:
      break;
  }
  return x;
}

Matrix::Matrix(StreamView stream, DType dtype, int64_t rows, int64_t columns, Layout layout)
    : Matrix(stream, dtype, {rows, columns}, {columns + layout.gap, 1}, layout.offset) {}

Matrix::Matrix(StreamView stream, DType dtype, Dims shape, Dims strides, int64_t offset)
    : stream_(stream), start_(kMarginBytes + offset * SizeOf(dtype)) {
  int64_t span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    span += std::max<int64_t>(shape[axis] - 1, 0) * strides[axis];
  }
  const size_t bytes = span * SizeOf(dtype);
  buffer_ = ValueOf(Buffer::Allocate(stream, start_ + bytes + kMarginBytes));
  view_ = TensorView(buffer_.Slice(start_, bytes), dtype, shape, strides);
  CheckOk(Fill(stream, buffer_, kCanary));
}

template <class Visit>
void Matrix::ForEachOffset(const Visit& visit) const {
  int64_t index[TensorView::kMaxRank] = {};
  int64_t offset = 0;
  for (int64_t left = view_.elements(); left > 0; --left) {
    visit(start_ + offset * SizeOf(view_.dtype()));
    for (int axis = view_.rank() - 1; axis >= 0; --axis) {
      offset += view_.stride(axis);
      if (++index[axis] < view_.dim(axis)) break;
      offset -= std::exchange(index[axis], 0) * view_.stride(axis);
    }
  }
}

void Matrix::Write(const Numbers& values) const {
  ASSERT_EQ(static_cast<int64_t>(values.size()), view_.elements());
  std::vector<uint8_t> bytes(buffer_.size(), kCanary);
  int64_t index = 0;
  ForEachOffset([&](size_t offset) { EncodeAt(view_.dtype(), values[index++], &bytes[offset]); });
  Restore(bytes);
}

Numbers Matrix::Read() const {
  Numbers values = Peek();
  results_digest = results_digest * 31 +
                   std::hash<std::string_view>()({reinterpret_cast<const char*>(values.data()),
                                                  values.size() * sizeof(values[0])});
  return values;
}

Numbers Matrix::Peek() const {
  std::vector<uint8_t> bytes = Save();
  Numbers values(view_.elements());
  int64_t index = 0;
  ForEachOffset([&](size_t offset) {
    uint8_t* const element = &bytes[offset];
    uint32_t bits = 0;
    std::memcpy(&bits, element, SizeOf(view_.dtype()));
    std::memset(element, kCanary, SizeOf(view_.dtype()));
    values[index++] = Decode(view_.dtype(), bits);
  });
  EXPECT_TRUE(bytes == std::vector<uint8_t>(bytes.size(), kCanary))
      << "a canary of " << view_.ToString() << " was overwritten";
  return values;
}

std::vector<uint8_t> Matrix::Save() const {
  std::vector<uint8_t> bytes(buffer_.size());
  CheckOk(Download(stream_, bytes.data(), buffer_));
  return bytes;
}

void Matrix::Restore(const std::vector<uint8_t>& bytes) const {
  CheckOk(Upload(stream_, buffer_, bytes.data()));
}

Numbers OpTest::Random(DType dtype, int64_t count, double deviation, double mean) {
  std::normal_distribution<double> normal(mean, deviation);
  Numbers values(count);
  for (double& value : values) value = RoundTo(dtype, normal(random_));
  return values;
}

Matrix OpTest::MatrixOf(DType dtype, int64_t rows, const Numbers& values, Layout layout) const {
  Matrix matrix(stream_, dtype, rows, static_cast<int64_t>(values.size()) / rows, layout);
  matrix.Write(values);
  return matrix;
}

ops::Weight OpTest::WeightOf(DType dtype, Dims shape, const Numbers& values) const {
  if (values.empty()) return {};
  std::vector<uint8_t> bytes(ValueOf(ByteSize(dtype, shape)));
  for (size_t i = 0; i < values.size(); ++i) {
    EncodeAt(dtype, values[i], &bytes.at(i * SizeOf(dtype)));
  }
  return ValueOf(ops::Weight::FromHost(stream_, dtype, shape, bytes.data()));
}

void OpTest::RunAndReplay(const std::vector<const Matrix*>& written, Graph::Body body) const {
  const auto save = [&] {
    std::vector<std::vector<uint8_t>> saved(written.size());
    for (size_t i = 0; i < written.size(); ++i) saved[i] = written[i]->Save();
    return saved;
  };
  const auto before = save();
  ASSERT_OK(body());
  if (!TestDevice().Supports(Feature::kGraphs)) return;
  const auto eager = save();
  for (size_t i = 0; i < written.size(); ++i) written[i]->Restore(before[i]);
  const absl::StatusOr<Graph> graph = Graph::Capture(stream_, body);
  ASSERT_OK(graph);
  EXPECT_TRUE(save() == before) << "capturing ran the work";
  ASSERT_OK(graph->Launch(stream_));
  EXPECT_TRUE(save() == eager) << "the replay differs from the eager run";
}

}  // namespace reprise::test
