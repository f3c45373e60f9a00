// What the operator tests share: exact host arithmetic, matrices with canaries, and comparisons.
#ifndef REPRISE_TESTS_OPS_HARNESS_H_
#define REPRISE_TESTS_OPS_HARNESS_H_

#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "reprise/copy.h"
#include "reprise/graph.h"
#include "reprise/ops.h"
#include "support/test_support.h"

#define EXPECT_INVALID(result, text) EXPECT_ERROR(result, ::reprise::Code::kInvalidArgument, text)

namespace reprise::test {

using Numbers = std::vector<double>;

inline constexpr DType kFloatTypes[] = {DType::kF32, DType::kF16, DType::kBf16};
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The nearest value that `dtype` holds, ties to even.
double RoundTo(DType dtype, double value);
// The value of an element's bits.
double Decode(DType dtype, uint32_t bits);
// The largest relative error of RoundTo: 2^-24, 2^-11 and 2^-8.
double RoundingError(DType dtype);

// A value may be off by absolute + relative * |expected|. NaN and infinity must match.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};
testing::AssertionResult Matches(const Numbers& actual, const Numbers& expected,
                                 Tolerance tolerance = {});

// Normalises each row of `x`. A row is as long as `weight`, and `bias` may be empty.
Numbers ReferenceNorm(ops::NormKind kind, Numbers x, const Numbers& weight, const Numbers& bias,
                      double epsilon);

// Where a matrix lies, in elements.
struct Layout {
  int64_t gap = 0;     // Between rows.
  int64_t offset = 0;  // From a 256-byte boundary.
};
inline constexpr Layout kDense;
inline constexpr Layout kStrided{24, 0};    // Rows stay as aligned as dense ones, up to 16 bytes.
inline constexpr Layout kMisaligned{3, 1};  // Rows are aligned to their elements only.
inline constexpr Layout kLayouts[] = {kDense, kStrided, kMisaligned};

// A device matrix with canaries before, between and after its rows. Canaries and unwritten elements
// are NaN in every floating-point dtype, so reading one spoils the result too.
class Matrix {
 public:
  Matrix(StreamView stream, DType dtype, int64_t rows, int64_t columns, Layout layout = kDense);

  const TensorView& view() const { return view_; }
  operator const TensorView&() const { return view_; }  // NOLINT(google-explicit-constructor)
  TensorView Vector() const { return view_.Reshape({view_.elements()}); }

  void Write(const Numbers& values) const;
  // Fails the test if a canary has changed.
  Numbers Read() const;

  // All the bytes, canaries included.
  std::vector<uint8_t> Save() const;
  void Restore(const std::vector<uint8_t>& bytes) const;

 private:
  size_t OffsetOf(int64_t index) const;

  StreamView stream_;
  size_t start_;
  Buffer buffer_;
  TensorView view_;
};

class OpTest : public testing::Test {
 public:
  StreamView stream() const { return stream_; }

  // Normal values that `dtype` holds exactly.
  Numbers Random(DType dtype, int64_t count, double deviation = 1, double mean = 0);
  Matrix MatrixOf(DType dtype, int64_t rows, const Numbers& values, Layout layout = kDense) const;
  Matrix Integers(const Numbers& values) const { return MatrixOf(DType::kI32, 1, values); }
  // Absent if `values` is empty.
  ops::Weight WeightOf(DType dtype, Dims shape, const Numbers& values) const;

  // Runs `body`, then puts `written` back as it was and replays a capture of `body`, which must
  // leave the same bits. On a device without graphs it only runs `body`.
  void RunAndReplay(const std::vector<const Matrix*>& written, Graph::Body body) const;

 private:
  Stream stream_ = ValueOf(Stream::Create(TestDevice()));
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): the same cases each run.
};

}  // namespace reprise::test

#endif  // REPRISE_TESTS_OPS_HARNESS_H_
