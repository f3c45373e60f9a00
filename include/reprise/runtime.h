// All of reprise::runtime.
#ifndef REPRISE_RUNTIME_H_
#define REPRISE_RUNTIME_H_

#include "reprise/buffer.h"
#include "reprise/copy.h"
#include "reprise/device.h"
#include "reprise/enqueue.h"
#include "reprise/event.h"
#include "reprise/graph.h"
#include "reprise/graph_cache.h"
#include "reprise/graph_key.h"
#include "reprise/pool.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

#endif  // REPRISE_RUNTIME_H_
