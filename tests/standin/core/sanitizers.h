// Which sanitizer this build has. GCC and clang say so in different ways.
#ifndef REPRISE_TESTS_STANDIN_CORE_SANITIZERS_H_
#define REPRISE_TESTS_STANDIN_CORE_SANITIZERS_H_

#ifdef __has_feature
#define STANDIN_HAS_FEATURE(name) __has_feature(name)
#else
#define STANDIN_HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || STANDIN_HAS_FEATURE(address_sanitizer)
#define STANDIN_ASAN
#include <sanitizer/asan_interface.h>
#endif

#if defined(__SANITIZE_THREAD__) || STANDIN_HAS_FEATURE(thread_sanitizer)
#define STANDIN_TSAN
#include <sanitizer/tsan_interface.h>
#endif

#endif  // REPRISE_TESTS_STANDIN_CORE_SANITIZERS_H_
