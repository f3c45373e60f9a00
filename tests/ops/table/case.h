// One seeded case of the table that runs every operator against a scalar reference.
//
//   REPRISE_CASES(Scale, 200) {  // The tests Scale.0 to Scale.199. `c` is the Case.
//     const DType dtype = c.FloatType();
//     const int64_t rows = c.Size("rows", 0, 9, 300);
//     const int64_t width = c.Width("width", 200, 5000);
//     const Operand& x = c.Input("x", dtype, {rows, width});
//     const Operand& y = c.Flag("in place") ? x : c.Output("y", dtype, {rows, width});
//     c.Run([&] { return ops::Scale(c.stream(), y, x, 3); });
//     Numbers expected = x.values;
//     for (double& value : expected) value *= 3;
//     c.Check(y, expected, Computed(dtype));
//   }
//
// A failure prints all that was picked, and --gtest_filter=Scale.17 runs that case alone.
#ifndef REPRISE_TESTS_OPS_TABLE_CASE_H_
#define REPRISE_TESTS_OPS_TABLE_CASE_H_

#include <cstdint>
#include <initializer_list>
#include <list>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ops/matrix.h"
#include "reprise/ops/weight.h"

namespace reprise::test {

class OpTest;

using Shape = std::vector<int64_t>;
int64_t CountOf(Dims shape);

// For a result that is computed in fp32 from a sum of `terms` terms, then rounded to `dtype`.
// `scale` is the typical size of the result and of its partial sums. Exact results take `{}`.
Tolerance Computed(DType dtype, int64_t terms = 1, double scale = 1);
// What to add for values that may be rounded to `dtype` on the way, and whose errors reach the
// result `gain` times as large.
Tolerance Intermediate(DType dtype, double gain = 1);
Tolerance operator+(Tolerance a, Tolerance b);

// The layouts that an operator accepts. The case picks among them, and fills gaps with canaries.
enum class Strides : uint8_t {
  kContiguous,  // Dense, though perhaps misaligned.
  kOuter,       // Also gaps between indices of the first axis.
  kRows,        // Also gaps in every axis but the last, which is contiguous.
  kAny,         // Also permuted axes, and gaps between elements.
};

// A device tensor. It converts to a TensorView.
struct Operand : Matrix {
  using Matrix::Matrix;
  std::string name;
  Numbers values;  // What it held at first, in row-major order. Empty for an Output.
};

struct WeightOperand : ops::Weight {
  Numbers values;
};

class Case {
 public:
  Case(OpTest& test, uint64_t seed, int number);

  StreamView stream() const;
  int number() const { return number_; }
  // A stand-in runs kernels on fibers, so its cases should take some 20 ms there. The others
  // should also reach the vectorised, split and tensor-core paths, with a reference as quick.
  bool on_standin() const { return on_standin_; }
  bool on_real_gpu() const { return on_real_gpu_; }

  // Pickers. Those with a name note their choice for the failure message.
  DType FloatType(const char* name = "dtype");
  // From `low` to `high`, favouring both ends, 1, small and odd values, and those round a power
  // of 2.
  int64_t Size(const char* name, int64_t low, int64_t high);
  int64_t Size(const char* name, int64_t low, int64_t standin_high, int64_t high);
  // A Size from 1 along a contiguous axis. In half of the cases all widths are multiples of 8.
  int64_t Width(const char* name, int64_t standin_high, int64_t high);
  bool Flag(const char* name, double chance = 0.5);
  template <class T>
  T OneOf(const char* name, std::initializer_list<T> choices) {
    const int64_t index = Integer(0, static_cast<int64_t>(choices.size()) - 1);
    const T& choice = choices.begin()[index];
    if constexpr (std::is_enum_v<T>) {
      Note(name, static_cast<int>(choice));
    } else if constexpr (std::is_constructible_v<absl::AlphaNum, T>) {
      Note(name, choice);
    } else {
      Note(name, absl::StrCat("choice ", index));
    }
    return choice;
  }
  void Note(const char* name, const absl::AlphaNum& value);
  int64_t Integer(int64_t low, int64_t high);  // Uniform, both ends included.
  double Uniform(double low = 0, double high = 1);

  // Host values that `dtype` holds exactly. Normal's lie within three deviations of the mean.
  Numbers Normal(DType dtype, int64_t count, double deviation = 1, double mean = 0);
  // The same, drawn from `levels` values only, so that many are equal.
  Numbers Tied(DType dtype, int64_t count, int64_t levels = 4, double deviation = 1);
  Numbers Integers(int64_t count, int64_t low, int64_t high);
  Numbers Permutation(int64_t count);

  // Operands, which live as long as the case. To work in place, pass an Input as the output and
  // Check it: one that is never checked must not change. `values` are rounded to the dtype.
  const Operand& Input(const char* name, DType dtype, Dims shape, Numbers values,
                       Strides strides = Strides::kRows);
  const Operand& Input(const char* name, DType dtype, Dims shape, Strides strides = Strides::kRows);
  // A contiguous i32 [values.size()].
  const Operand& Indices(const char* name, const Numbers& values);
  // It starts as NaN, or as -1 in i32, and must be checked.
  const Operand& Output(const char* name, DType dtype, Dims shape,
                        Strides strides = Strides::kRows);
  WeightOperand& WeightOf(DType dtype, Dims shape, Numbers values);
  const WeightOperand& Weight(DType dtype, Dims shape, double deviation = 1, double mean = 0);
  const WeightOperand& Keep(WeightOperand weight);
  // Absent, and without values.
  const WeightOperand& NoWeight();

  // Runs `body` eagerly, then puts every operand back and replays a capture of it, which must leave
  // the same bits. Any error fails the case, kUnsupported too, and silences its later checks.
  bool Run(absl::FunctionRef<absl::Status()> body);

  // Compares values in row-major order, and the canaries round them.
  void Check(const Operand& operand, const Numbers& expected, Tolerance tolerance = {});
  // For results that have more than one right answer: Read them, then Expect or Compare.
  Numbers Read(const Operand& operand);
  bool Expect(bool condition, absl::string_view otherwise);
  void Compare(absl::string_view what, const Numbers& actual, const Numbers& expected,
               Tolerance tolerance = {});

  // Runs the case's function, then checks what that left unchecked.
  void Perform(void (*function)(Case&));

 private:
  enum class Layouts : uint8_t { kAllDense, kAligned, kMixed };

  uint64_t Bits();
  int64_t FavouredSize(int64_t low, int64_t high);
  Operand& Place(const char* name, DType dtype, Dims shape, Strides strides);

  OpTest& test_;
  uint64_t seed_;
  uint64_t draws_ = 0;
  int number_;
  bool on_standin_, on_real_gpu_;
  // Picked for the whole case, since a fast path needs every operand to suit it.
  Layouts layouts_;
  bool round_widths_;
  bool ran_ = false, run_failed_ = false, checked_ = false;
  std::string notes_;
  std::list<Operand> operands_;
  std::list<WeightOperand> weights_;
  std::vector<const Operand*> unread_;
};

// Adds the tests <name>.0 and on. The name is the operator's, or that and "_" and a variant.
bool RegisterCases(const char* name, int count, void (*function)(Case&), const char* file,
                   int line);

}  // namespace reprise::test

#define REPRISE_CASES(name, count)                                                   \
  void name##Case(::reprise::test::Case& c);                                         \
  [[maybe_unused]] const bool k##name##Registered =                                  \
      ::reprise::test::RegisterCases(#name, count, &name##Case, __FILE__, __LINE__); \
  void name##Case(::reprise::test::Case& c)

#endif  // REPRISE_TESTS_OPS_TABLE_CASE_H_
