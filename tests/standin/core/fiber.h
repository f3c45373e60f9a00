// A stack to run on. Built on fcontext itself, because boost::context::fiber tells the sanitizers
// about a switch only in its much slower ucontext form.
#ifndef REPRISE_TESTS_STANDIN_CORE_FIBER_H_
#define REPRISE_TESTS_STANDIN_CORE_FIBER_H_

#include <boost/context/detail/fcontext.hpp>
#include <boost/context/stack_context.hpp>
#include <cstddef>
#include <functional>

namespace reprise::standin {

class Fiber {
 public:
  // Stands for the calling thread's own stack.
  Fiber();
  // `body` starts at the first switch to this fiber, and must never return. Fibers of different
  // `number` start at different offsets, so that their hot frames do not share cache sets.
  Fiber(std::function<void()> body, size_t number);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  // Drops the stack without unwinding it.
  ~Fiber();

  // Call on the running fiber. Returns when something switches back, maybe on another thread.
  void SwitchTo(Fiber* next);

 private:
  static void Start(boost::context::detail::transfer_t transfer);
  void Arrive(boost::context::detail::transfer_t transfer);

  std::function<void()> body_;
  boost::context::stack_context stack_;
  boost::context::detail::fcontext_t context_ = nullptr;
  Fiber* previous_ = nullptr;
  // For the sanitizers.
  const void* bottom_ = nullptr;
  size_t size_ = 0;
  __attribute__((unused)) void* sanitizer_state_ = nullptr;
};

}  // namespace reprise::standin

#endif  // REPRISE_TESTS_STANDIN_CORE_FIBER_H_
