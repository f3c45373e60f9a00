// Moore Threads' names for the shared BLAS code.
#ifndef REPRISE_MUSA_BLAS_DIALECT_H_
#define REPRISE_MUSA_BLAS_DIALECT_H_

#include <mublas.h>

#define REPRISE_BLAS(name) mublas##name
#define REPRISE_BLAS_CONSTANT(name) MUBLAS_##name
#define REPRISE_BLAS_TYPE(name) MUSA_R_##name
#define REPRISE_BLAS_PREFIX "mublas"

#endif  // REPRISE_MUSA_BLAS_DIALECT_H_
