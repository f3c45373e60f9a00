// Shapes of any rank for the table's cases, and plain ways to walk them.
#ifndef TESTS_OPS_TABLE_SHAPES_H_
#define TESTS_OPS_TABLE_SHAPES_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/table/case.h"

namespace reprise::test {

// Up to `scale` times some thousands of elements on a stand-in, and a hundred thousand elsewhere.
// Low ranks are the likeliest, so that axes are often long.
inline Shape AnyShape(Case& c, int lowest_rank, int highest_rank, int64_t scale = 1) {
  const int64_t rank = c.Uniform() < 0.5 ? c.Integer(std::max(lowest_rank, 1), 3)
                                         : c.Integer(lowest_rank, highest_rank);
  const bool round = c.Uniform() < 0.5;
  double room = static_cast<double>(scale * (c.on_standin() ? 10000 : 100000)) *
                std::pow(c.Uniform(0.02, 1), 2);
  Shape shape(rank);
  int64_t left = rank;
  for (const double axis : c.Permutation(rank)) {
    const double share =
        --left == 0 ? c.Uniform(0.8, 1) : c.Uniform(0, 1.5 / static_cast<double>(left + 1));
    auto size = static_cast<int64_t>(std::pow(std::max(room, 1.0), share));
    if (round && size >= 6) size = (size + 4) / 8 * 8;
    room /= static_cast<double>(size);
    shape[static_cast<size_t>(axis)] = size;
  }
  if (rank > 0 && c.Uniform() < 0.08) shape[c.Integer(0, rank - 1)] = c.Integer(0, 1);
  return shape;
}

// Often `shape` itself. Otherwise it has some axes of size 1, and may lack the first ones.
inline Shape BroadcastableTo(Case& c, Shape shape) {
  if (c.Uniform() < 0.5) return shape;
  for (int64_t& size : shape) size = c.Uniform() < 0.3 ? 1 : size;
  if (c.Uniform() < 0.5) {
    shape.erase(shape.begin(), shape.begin() + c.Integer(0, static_cast<int64_t>(shape.size())));
  }
  return shape;
}

// In row-major order.
template <class Visit>
void ForEachIndex(const Shape& shape, const Visit& visit) {
  Shape index(shape.size());
  for (int64_t left = CountOf(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];) index[axis] = 0;
  }
}

// The row-major position of `index` in `shape`, which broadcasts to it.
inline int64_t PositionOf(const Shape& index, const Shape& shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    position =
        position * shape[axis] + (shape[axis] == 1 ? 0 : index[index.size() - shape.size() + axis]);
  }
  return position;
}

inline Numbers Repeated(const Numbers& values, const Shape& from, const Shape& to) {
  Numbers repeated;
  ForEachIndex(to,
               [&](const Shape& index) { repeated.push_back(values[PositionOf(index, from)]); });
  return repeated;
}

// Overwrites a few of `values` with some of `choices`.
inline void Sprinkle(Case& c, Numbers& values, const Numbers& choices) {
  const auto count = static_cast<int64_t>(values.size());
  for (int64_t left = std::min(count, c.Integer(1, 12)); left > 0; --left) {
    const int64_t choice = c.Integer(0, static_cast<int64_t>(choices.size()) - 1);
    values[c.Integer(0, count - 1)] = choices[choice];
  }
}

}  // namespace reprise::test

#endif  // TESTS_OPS_TABLE_SHAPES_H_
