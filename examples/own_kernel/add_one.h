// What the program and its kernels share. It names no vendor.
#ifndef REPRISE_EXAMPLES_OWN_KERNEL_ADD_ONE_H_
#define REPRISE_EXAMPLES_OWN_KERNEL_ADD_ONE_H_

#include "reprise/kernel_export.h"

REPRISE_KERNEL_EXPORT reprise::backend::Result LaunchAddOne(void* stream, float* values, int count);

#endif  // REPRISE_EXAMPLES_OWN_KERNEL_ADD_ONE_H_
