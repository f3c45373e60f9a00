// Denglin QY's BLAS has cuBLAS's names.
#ifndef REPRISE_QY_BLAS_DIALECT_H_
#define REPRISE_QY_BLAS_DIALECT_H_

#include "gpu/cublas_names.h"

#endif  // REPRISE_QY_BLAS_DIALECT_H_
