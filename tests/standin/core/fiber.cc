#include "core/fiber.h"

#include <boost/context/protected_fixedsize_stack.hpp>
#include <utility>

#include "core/sanitizers.h"

namespace reprise::standin {
namespace {

using boost::context::protected_fixedsize_stack;
using boost::context::detail::transfer_t;

constexpr size_t kStackBytes = 256 << 10;

}  // namespace

Fiber::Fiber() {
#ifdef STANDIN_TSAN
  sanitizer_state_ = __tsan_get_current_fiber();
#endif
}

Fiber::Fiber(std::function<void()> body, size_t number)
    : body_(std::move(body)), stack_(protected_fixedsize_stack(kStackBytes).allocate()) {
  char* top = static_cast<char*>(stack_.sp);
  size_ = stack_.size;
  bottom_ = top - size_;
  const size_t offset = number * 448 % 4096;
  context_ = boost::context::detail::make_fcontext(top - offset, size_ - offset, &Start);
#ifdef STANDIN_TSAN
  sanitizer_state_ = __tsan_create_fiber(0);
#endif
}

Fiber::~Fiber() {
  if (!body_) return;
#ifdef STANDIN_ASAN
  __asan_unpoison_memory_region(bottom_, size_);
#endif
#ifdef STANDIN_TSAN
  __tsan_destroy_fiber(sanitizer_state_);
#endif
  protected_fixedsize_stack(kStackBytes).deallocate(stack_);
}

void Fiber::SwitchTo(Fiber* next) {
  next->previous_ = this;
  const boost::context::detail::fcontext_t target = next->context_;
#ifdef STANDIN_ASAN
  __sanitizer_start_switch_fiber(&sanitizer_state_, next->bottom_, next->size_);
#endif
#ifdef STANDIN_TSAN
  __tsan_switch_to_fiber(next->sanitizer_state_, 0);
#endif
  Arrive(boost::context::detail::jump_fcontext(target, next));
}

void Fiber::Start(transfer_t transfer) {
  auto* self = static_cast<Fiber*>(transfer.data);
  self->Arrive(transfer);
  self->body_();
}

void Fiber::Arrive(transfer_t transfer) {
#ifdef STANDIN_ASAN
  __sanitizer_finish_switch_fiber(sanitizer_state_, &previous_->bottom_, &previous_->size_);
#endif
  previous_->context_ = transfer.fctx;
}

}  // namespace reprise::standin
