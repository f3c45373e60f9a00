// For the header that a program shares with its own kernels. It needs no vendor SDK and no abseil.
#ifndef REPRISE_KERNEL_EXPORT_H_
#define REPRISE_KERNEL_EXPORT_H_

#include "reprise/backend/result.h"

// C linkage only keeps the name plain. Both sides are C++, so a function may return a Result.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wreturn-type-c-linkage"
#endif

// Marks a host function in a source of reprise_add_kernels as one that REPRISE_FIND_KERNEL finds.
#define REPRISE_KERNEL_EXPORT extern "C" __attribute__((visibility("default")))

#endif  // REPRISE_KERNEL_EXPORT_H_
