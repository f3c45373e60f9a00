#include "decode/chat/budget.h"

#include <utility>

namespace reprise::decode::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

}  // namespace

Budget::Budget() { current_budget = this; }
Budget::~Budget() { current_budget = nullptr; }

void Budget::Spend(size_t steps) {
  if (steps > kMaxSteps - current_budget->steps_) {
    Fail("the work passes the limit of ", kMaxSteps, " steps");
  }
  current_budget->steps_ += steps;
}

int Budget::SetLine(int line) { return std::exchange(current_budget->line_, line); }

Lease::~Lease() { current_budget->live_bytes_ -= bytes_; }

void Lease::Add(size_t bytes) {
  Budget::SpendOnBytes(bytes);
  if (bytes > kMaxLiveBytes - current_budget->live_bytes_) {
    Fail("the values pass the limit of ", kMaxLiveBytes >> 20, " MiB of memory");
  }
  current_budget->live_bytes_ += bytes;
  bytes_ += bytes;
}

TextBuilder& TextBuilder::operator+=(absl::string_view text) {
  CheckStringBytes(text_.size() + text.size());
  lease_.Add(text.size());
  text_.append(text.data(), text.size());
  return *this;
}

void CheckStringBytes(size_t bytes) {
  if (bytes > kMaxStringBytes) Fail("a text passes the limit of ", kMaxStringBytes >> 20, " MiB");
}

void CheckListItems(size_t items) {
  if (items > kMaxListItems) Fail("a list passes the limit of ", kMaxListItems, " items");
}

Nesting::Nesting(int* depth, int limit, Code code) : depth_(depth) {
  if (*depth == limit) FailWith(code, "nesting passes the limit of ", limit, " levels");
  ++*depth;
}

}  // namespace reprise::decode::jinja
