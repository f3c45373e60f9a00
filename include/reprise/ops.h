// All of reprise::ops.
//
// An operator checks its arguments and only enqueues: it never waits and never reads device data on
// the host, so every one can be captured. It may be called from any thread, and takes its scratch
// from the stream's pool. Sums are fp32, and zero rows is a no-op. Unless stated, the
// floating-point arguments share one dtype, rows are contiguous with any stride between them, and
// an output must not overlap an input.
#ifndef REPRISE_OPS_H_
#define REPRISE_OPS_H_

#include "reprise/ops/activation.h"
#include "reprise/ops/arithmetic.h"
#include "reprise/ops/attention.h"
#include "reprise/ops/checksum.h"
#include "reprise/ops/convert.h"
#include "reprise/ops/embed.h"
#include "reprise/ops/fill_normal.h"
#include "reprise/ops/gather.h"
#include "reprise/ops/inventory.h"
#include "reprise/ops/linear.h"
#include "reprise/ops/norm.h"
#include "reprise/ops/reduce.h"
#include "reprise/ops/sample.h"
#include "reprise/ops/softmax.h"
#include "reprise/ops/weight.h"

#endif  // REPRISE_OPS_H_
