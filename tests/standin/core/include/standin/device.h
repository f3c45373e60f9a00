// What a kernel sees of the stand-in. Each vendor's headers give these their own names.
#ifndef REPRISE_TESTS_STANDIN_CORE_INCLUDE_STANDIN_DEVICE_H_
#define REPRISE_TESTS_STANDIN_CORE_INCLUDE_STANDIN_DEVICE_H_

#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>
#include <utility>

namespace reprise::standin {

struct Index3 {
  unsigned x, y, z;
};

struct Position {
  Index3 thread, block, block_size, grid_size;
};

// Kernels read this in their inner loops, so it is reached without a call.
extern __thread Position current_position __attribute__((tls_model("initial-exec")));
inline const Position& Here() { return current_position; }

// A kernel with its arguments. `address` names it when it fails.
struct Kernel {
  std::function<void()> run_thread;
  const void* address;
};

// Copies the values that `args` points to.
template <class... Params, size_t... kIndex>
Kernel Bind(void (*kernel)(Params...), [[maybe_unused]] void** args,
            std::index_sequence<kIndex...>) {
  static_assert((sizeof(Params) + ... + 0) <= 4096, "kernel parameters are limited to 4 KiB");
  std::tuple<Params...> values(*static_cast<const Params*>(args[kIndex])...);
  return {[kernel, values] { std::apply(kernel, values); }, reinterpret_cast<const void*>(kernel)};
}

// Fails the kernel unless every thread of the block arrives.
void SyncBlock(const char* file, int line);
[[noreturn]] void Trap();

enum class WarpOp { kSync, kBallot, kIndex, kUp, kDown, kXor };

// Waits for the lanes in `mask`, and fails the kernel unless all that exist arrive. In a warp wider
// than 32, the mask repeats every 32 lanes, and the call spans max(width, 32) lanes. A shuffle from
// a lane that takes no part gives all ones.
uint64_t MeetLanes(WarpOp op, unsigned mask, uint64_t value, int operand, int width);

template <class To, class From>
To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));  // NOLINT(bugprone-sizeof-expression)
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof(to));  // NOLINT(bugprone-sizeof-expression)
  return to;
}

template <class T>
T Shuffle(WarpOp op, unsigned mask, T value, int operand, int width) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(value));
  bits = MeetLanes(op, mask, bits, operand, width);
  std::memcpy(static_cast<void*>(&value), &bits, sizeof(value));
  return value;
}

// Stores update(old) and returns old. Kernels on different streams do run at the same time.
template <class T, class Update>
T AtomicUpdate(T* address, Update update) {
  T old = __atomic_load_n(address, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(address, &old, update(old), true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED)) {
  }
  return old;
}

}  // namespace reprise::standin

#endif  // REPRISE_TESTS_STANDIN_CORE_INCLUDE_STANDIN_DEVICE_H_
