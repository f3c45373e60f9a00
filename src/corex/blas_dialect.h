// Iluvatar CoreX's BLAS has cuBLAS's names.
#ifndef REPRISE_COREX_BLAS_DIALECT_H_
#define REPRISE_COREX_BLAS_DIALECT_H_

#include "gpu/cublas_names.h"

#endif  // REPRISE_COREX_BLAS_DIALECT_H_
