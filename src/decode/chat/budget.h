// The limits on a template, and how the interpreter stops at one or at any other error.
#ifndef REPRISE_DECODE_CHAT_BUDGET_H_
#define REPRISE_DECODE_CHAT_BUDGET_H_

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"
#include "reprise/status.h"

namespace reprise::decode::jinja {

inline constexpr size_t kMaxTemplateBytes = size_t{256} << 10;
inline constexpr int kMaxSyntaxDepth = 64;  // Blocks and brackets within one another.
inline constexpr int kMaxRunDepth = 300;    // Statements and operations in progress, with macros'.
inline constexpr int kMaxValueDepth = 100;
inline constexpr size_t kMaxStringBytes = size_t{16} << 20;  // The output too.
inline constexpr size_t kMaxListItems = size_t{1} << 20;
inline constexpr size_t kMaxLiveBytes = size_t{256} << 20;
inline constexpr size_t kMaxSteps = 50'000'000;
inline constexpr size_t kBytesPerStep = 32;

// Nearly every operation of the interpreter can fail, so errors unwind to Budget::Run.
struct Failure {
  absl::Status status;
};

template <class... Parts>
[[noreturn]] void FailWith(Code code, const Parts&... parts) {
  throw Failure{Error(code, parts...)};
}

// Where Python would raise.
template <class... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  FailWith(Code::kInvalidArgument, parts...);
}

// Where Jinja may have an answer, and this interpreter has none.
template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  FailWith(Code::kUnsupported, parts..., " is not supported");
}

// The steps and memory of one piece of work on this thread.
class Budget {
 public:
  // Calls `work`, which returns a StatusOr. No Value or Lease may outlive it.
  template <class Work>
  static auto Run(const Work& work) -> decltype(work()) {
    Budget budget;
    try {
      return work();
    } catch (const Failure& failure) {
      if (budget.line_ == 0) return failure.status;
      return Annotate(failure.status, absl::StrCat("line ", budget.line_));
    }
  }

  static void Spend(size_t steps);
  static void SpendOnBytes(size_t bytes) { Spend(1 + bytes / kBytesPerStep); }

  // Sets the template's line that errors name, and returns the one before.
  static int SetLine(int line);

 private:
  friend class Lease;
  Budget();
  ~Budget();

  size_t steps_ = 0;
  size_t live_bytes_ = 0;
  int line_ = 0;
};

// Memory that counts against the budget while this lives.
class Lease {
 public:
  Lease() = default;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  void Add(size_t bytes);

 private:
  size_t bytes_ = 0;
};

// A string that grows within the budget.
class TextBuilder {
 public:
  TextBuilder& operator+=(absl::string_view text);
  std::string Take() { return std::move(text_); }

 private:
  std::string text_;
  Lease lease_;
};

void CheckStringBytes(size_t bytes);
void CheckListItems(size_t items);

// One level of recursion, counted in `*depth`.
class Nesting {
 public:
  Nesting(int* depth, int limit, Code code);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --*depth_; }

 private:
  int* depth_;
};

}  // namespace reprise::decode::jinja

#endif  // REPRISE_DECODE_CHAT_BUDGET_H_
