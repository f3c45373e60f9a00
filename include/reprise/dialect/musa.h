// Moore Threads' names. Include reprise/gpu_call.h instead of this.
#ifndef REPRISE_DIALECT_MUSA_H_
#define REPRISE_DIALECT_MUSA_H_

#include <musa_runtime.h>

#define REPRISE_GPU(name) musa##name
#define REPRISE_GPU_PREFIX "musa"
#define REPRISE_GPU_HALF_HEADER <musa_fp16.h>

#endif  // REPRISE_DIALECT_MUSA_H_
