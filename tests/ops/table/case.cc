#include "ops/table/case.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "ops/harness.h"
#include "reprise/backend/kernel_math.h"

namespace reprise::test {
namespace {

class TableTest : public OpTest {
 public:
  TableTest(uint64_t seed, int number, void (*function)(Case&))
      : seed_(seed), number_(number), function_(function) {}

  void TestBody() override { Case(*this, seed_, number_).Perform(function_); }

 private:
  uint64_t seed_;
  int number_;
  void (*function_)(Case&);
};

}  // namespace

bool RegisterCases(const char* name, int count, void (*function)(Case&), const char* file,
                   int line) {
  uint64_t key = 0;
  for (const char letter : absl::string_view(name)) key = backend::RandomBits(key, letter);
  for (int number = 0; number < count; ++number) {
    testing::RegisterTest(name, absl::StrCat(number).c_str(), nullptr, nullptr, file, line, [=] {
      return new TableTest(backend::RandomBits(key, number), number, function);
    });
  }
  return true;
}

int64_t CountOf(Dims shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

Tolerance Computed(DType dtype, int64_t terms, double scale) {
  const double slack = 16 * RoundingError(DType::kF32) * (1 + std::sqrt(terms));
  const double underflow = dtype == DType::kF16 ? 0x1p-25 : 0;
  return {slack * scale + underflow, slack + RoundingError(dtype)};
}

Tolerance Intermediate(DType dtype, double gain) {
  return {gain * RoundingError(dtype), gain * RoundingError(dtype)};
}

Tolerance operator+(Tolerance a, Tolerance b) {
  return {a.absolute + b.absolute, a.relative + b.relative};
}

Case::Case(OpTest& test, uint64_t seed, int number)
    : test_(test),
      seed_(seed),
      number_(number),
      on_standin_(absl::StrContains(stream().device().properties().name, "stand-in")),
      on_real_gpu_(!on_standin_ && stream().device().backend() != "cpu"),
      layouts_(static_cast<Layouts>(Integer(0, 2))),
      round_widths_(Integer(0, 1) == 1) {}

StreamView Case::stream() const { return test_.stream(); }

uint64_t Case::Bits() { return backend::RandomBits(seed_, draws_++); }

int64_t Case::Integer(int64_t low, int64_t high) {
  if (low > high) CheckOk(Error(Code::kInvalidArgument, "nothing from ", low, " to ", high));
  return low + static_cast<int64_t>(Bits() % static_cast<uint64_t>(high - low + 1));
}

double Case::Uniform(double low, double high) {
  return low + (high - low) * static_cast<double>(Bits() >> 11) * 0x1p-53;
}

void Case::Note(const char* name, const absl::AlphaNum& value) {
  absl::StrAppend(&notes_, notes_.empty() ? "" : "; ", name, " ", value);
}

DType Case::FloatType(const char* name) {
  const DType dtype = kFloatTypes[Integer(0, 2)];
  Note(name, DTypeName(dtype));
  return dtype;
}

int64_t Case::FavouredSize(int64_t low, int64_t high) {
  const int64_t kind = Integer(0, 19);
  if (kind == 0) return low;
  if (kind == 1) return high;
  if (kind < 6) return Integer(low, high);
  // Each power of two is as likely as the next.
  const double power = Uniform(std::log2(std::max<int64_t>(low, 1)), std::log2(high + 1));
  int64_t size = static_cast<int64_t>(std::exp2(power));
  if (kind == 6) size = 1;
  if (kind >= 10) size |= 1;
  if (kind >= 15) {
    size = std::max<int64_t>((int64_t{1} << std::lround(power)) + Integer(-1, 1), 1);
  }
  return std::clamp(size, low, high);
}

int64_t Case::Size(const char* name, int64_t low, int64_t high) {
  const int64_t size = FavouredSize(low, high);
  Note(name, size);
  return size;
}

int64_t Case::Size(const char* name, int64_t low, int64_t standin_high, int64_t high) {
  return Size(name, low, on_standin_ ? standin_high : high);
}

int64_t Case::Width(const char* name, int64_t standin_high, int64_t high) {
  const int64_t limit = on_standin_ ? standin_high : high;
  int64_t step = round_widths_ && limit >= 8 ? 8 : 1;
  if (step == 8 && limit >= 128 && Integer(0, 1) == 1) step = 64;
  const int64_t width = step * FavouredSize(1, limit / step);
  Note(name, width);
  return width;
}

bool Case::Flag(const char* name, double chance) {
  const bool flag = Uniform() < chance;
  Note(name, flag ? "yes" : "no");
  return flag;
}

Numbers Case::Normal(DType dtype, int64_t count, double deviation, double mean) {
  constexpr uint64_t kMask = (1 << 21) - 1;
  Numbers values(count);
  for (double& value : values) {
    // A sum of three uniform numbers is near enough, quick, and the same in every C++ library.
    const uint64_t bits = Bits();
    const auto sum = static_cast<double>((bits & kMask) + (bits >> 21 & kMask) + (bits >> 43));
    value = RoundTo(dtype, mean + deviation * (sum * (2.0 / kMask) - 3));
  }
  return values;
}

Numbers Case::Tied(DType dtype, int64_t count, int64_t levels, double deviation) {
  const Numbers choices = Normal(dtype, levels, deviation);
  Numbers values(count);
  for (double& value : values) value = choices[Integer(0, levels - 1)];
  return values;
}

Numbers Case::Integers(int64_t count, int64_t low, int64_t high) {
  Numbers values(count);
  for (double& value : values) value = static_cast<double>(Integer(low, high));
  return values;
}

Numbers Case::Permutation(int64_t count) {
  Numbers values(count);
  std::iota(values.begin(), values.end(), 0);
  for (int64_t i = 1; i < count; ++i) std::swap(values[i], values[Integer(0, i)]);
  return values;
}

Operand& Case::Place(const char* name, DType dtype, Dims shape, Strides strides) {
  const auto rank = static_cast<int64_t>(shape.size());
  const bool plain = layouts_ == Layouts::kAllDense || Integer(0, 3) == 0;
  const bool ragged = !plain && layouts_ == Layouts::kMixed;
  const bool free = !plain && strides == Strides::kAny;
  // The axes from the outermost in memory.
  Numbers order = Permutation(rank);
  if (!free || Integer(0, 2) == 0) std::sort(order.begin(), order.end());
  Shape steps(rank);
  int64_t step = free && ragged && Integer(0, 2) == 0 ? Integer(2, 3) : 1;
  for (int64_t i = rank - 1; i >= 0; --i) {
    const auto axis = static_cast<size_t>(order[i]);
    steps[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
    const bool may_pad = strides >= Strides::kRows || (strides == Strides::kOuter && i == 1);
    if (!plain && may_pad && (i == 1 || Integer(0, 1) == 1)) {
      step += ragged ? Integer(0, 5) : 8 * Integer(1, 3);
    }
  }
  const int64_t offset = plain ? 0 : ragged ? Integer(0, 7) : 8 * Integer(0, 3);
  Operand& operand = operands_.emplace_back(stream(), dtype, shape, steps, offset);
  operand.name = name;
  unread_.push_back(&operand);
  Note(name, plain ? operand.view().ToString()
                   : absl::StrCat(operand.view().ToString(), " strides [",
                                  absl::StrJoin(steps, ", "), "] offset ", offset));
  return operand;
}

const Operand& Case::Input(const char* name, DType dtype, Dims shape, Numbers values,
                           Strides strides) {
  Operand& operand = Place(name, dtype, shape, strides);
  for (double& value : values) value = RoundTo(dtype, value);
  operand.Write(values);
  operand.values = std::move(values);
  return operand;
}

const Operand& Case::Input(const char* name, DType dtype, Dims shape, Strides strides) {
  const int64_t count = CountOf(shape);
  return Input(name, dtype, shape,
               IsFloat(dtype) ? Normal(dtype, count) : Integers(count, -100, 100), strides);
}

const Operand& Case::Indices(const char* name, const Numbers& values) {
  return Input(name, DType::kI32, {static_cast<int64_t>(values.size())}, values,
               Strides::kContiguous);
}

const Operand& Case::Output(const char* name, DType dtype, Dims shape, Strides strides) {
  return Place(name, dtype, shape, strides);
}

WeightOperand& Case::WeightOf(DType dtype, Dims shape, Numbers values) {
  for (double& value : values) value = RoundTo(dtype, value);
  ops::Weight weight = values.empty()
                           ? ValueOf(ops::Weight::FromHost(stream(), dtype, shape, &values))
                           : test_.WeightOf(dtype, shape, values);
  return weights_.emplace_back(WeightOperand{std::move(weight), std::move(values)});
}

const WeightOperand& Case::Weight(DType dtype, Dims shape, double deviation, double mean) {
  return WeightOf(dtype, shape, Normal(dtype, CountOf(shape), deviation, mean));
}

const WeightOperand& Case::Keep(WeightOperand weight) {
  return weights_.emplace_back(std::move(weight));
}

const WeightOperand& Case::NoWeight() { return weights_.emplace_back(); }

bool Case::Run(absl::FunctionRef<absl::Status()> body) {
  std::vector<const Matrix*> all;
  for (const Operand& operand : operands_) all.push_back(&operand);
  if (!run_failed_) test_.RunAndReplay(all, body);
  ran_ = true;
  run_failed_ = testing::Test::HasFatalFailure();
  return !run_failed_;
}

Numbers Case::Read(const Operand& operand) {
  unread_.erase(std::remove(unread_.begin(), unread_.end(), &operand), unread_.end());
  return operand.Read();
}

bool Case::Expect(bool condition, absl::string_view otherwise) {
  checked_ = true;
  if (!condition && !run_failed_) ADD_FAILURE() << otherwise;
  return condition;
}

void Case::Compare(absl::string_view what, const Numbers& actual, const Numbers& expected,
                   Tolerance tolerance) {
  const testing::AssertionResult result = Matches(actual, expected, tolerance);
  Expect(static_cast<bool>(result), absl::StrCat(what, ": ", result.message()));
}

void Case::Check(const Operand& operand, const Numbers& expected, Tolerance tolerance) {
  Compare(operand.name, Read(operand), expected, tolerance);
}

void Case::Perform(void (*function)(Case&)) {
  function(*this);
  Expect(ran_ && checked_, "a case must Run an operator and check its result");
  for (const Operand* operand : unread_) {
    Compare(
        absl::StrCat(operand->name, ", which was not checked and so must be an unchanged input"),
        operand->Read(), operand->values);
  }
  if (!testing::Test::HasFailure()) return;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  ADD_FAILURE_AT(test.file(), test.line())
      << "--gtest_filter=" << test.test_suite_name() << "." << number_ << " picked: " << notes_;
}

}  // namespace reprise::test
