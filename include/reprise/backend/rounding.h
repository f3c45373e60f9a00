// Integer division that rounds up, for values that are not negative.
#ifndef REPRISE_BACKEND_ROUNDING_H_
#define REPRISE_BACKEND_ROUNDING_H_

#include "reprise/host_device.h"

namespace reprise {

template <class T, class Divisor>
REPRISE_HOST_DEVICE constexpr auto DivideUp(T value, Divisor divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T, class Step>
REPRISE_HOST_DEVICE constexpr auto RoundUp(T value, Step step) {
  return DivideUp(value, step) * step;
}

}  // namespace reprise

#endif  // REPRISE_BACKEND_ROUNDING_H_
