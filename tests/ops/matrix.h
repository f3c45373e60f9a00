// Exact host arithmetic, and device matrices with canaries. It is light: GoogleTest is not
// included.
#ifndef REPRISE_TESTS_OPS_MATRIX_H_
#define REPRISE_TESTS_OPS_MATRIX_H_

#include <cstdint>
#include <limits>
#include <vector>

#include "reprise/ops/types.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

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

// Normalises each row of `x`. A row is as long as `weight`, and `bias` may be empty.
Numbers ReferenceNorm(ops::NormKind kind, Numbers x, const Numbers& weight, const Numbers& bias,
                      double epsilon);

double ReferenceActivation(ops::Activation activation, double x);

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
  // Of any rank. It starts `offset` elements after a 256-byte boundary.
  Matrix(StreamView stream, DType dtype, Dims shape, Dims strides, int64_t offset);

  const TensorView& view() const { return view_; }
  operator const TensorView&() const { return view_; }  // NOLINT(google-explicit-constructor)
  TensorView Vector() const { return view_.Reshape({view_.elements()}); }

  void Write(const Numbers& values) const;
  // Fails the test if a canary has changed.
  Numbers Read() const;
  // The same, left out of the digest that compares thread counts: for values that no contract
  // fixes, or that are read on several threads.
  Numbers Peek() const;

  // All the bytes, canaries included.
  std::vector<uint8_t> Save() const;
  void Restore(const std::vector<uint8_t>& bytes) const;

 private:
  // Calls `visit` with each element's offset in the buffer, in row-major order.
  template <class Visit>
  void ForEachOffset(const Visit& visit) const;

  StreamView stream_;
  size_t start_;
  Buffer buffer_;
  TensorView view_;
};

}  // namespace reprise::test

#endif  // REPRISE_TESTS_OPS_MATRIX_H_
