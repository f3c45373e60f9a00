// Linear: a norm, a matrix product and an epilogue. A few rows stream the weights through dot
// products; more are transposed into panels and multiplied block by block.
#if defined(REPRISE_CPU_KERNELS_LINEAR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_LINEAR_INL_H_
#undef REPRISE_CPU_KERNELS_LINEAR_INL_H_
#else
#define REPRISE_CPU_KERNELS_LINEAR_INL_H_
#endif

#include "cpu/kernels/epilogue-inl.h"
#include "cpu/kernels/weight_reader-inl.h"
#include "cpu/stream.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// The most columns of y whose sums are held at once while streaming.
constexpr int64_t kStreamedColumns = 256;

// A task of the blocked product makes kBlockRows by kBlockColumns of y, a tile's steps at a time so
// that its part of the panels stays in the second-level cache.
constexpr int64_t kBlockRows = kLanes == 16 ? 128 : 64;
constexpr int64_t kBlockColumns = 48;
// A task puts at most this much of kLanes rows of x into panels.
constexpr int64_t kPanelTaskSteps = 4096;
static_assert(kBlockColumns / 2 % kOuterRows == 0 && kBlockColumns % kLanes == 0);
static_assert(kBlockRows / 2 % kPanelWidth == 0);
static_assert(kTileLanes % kStepAlignment == 0);

struct BlockSize {
  int64_t rows = kBlockRows;
  int64_t columns = kBlockColumns;
};

// Whether the encoded copy is the one to read. Decoding costs more than it saves once the
// arithmetic, and not memory, sets the pace.
inline bool ReadsEncoded(const backend::MatmulParams& p) {
  return p.encoded.present() && (p.weight == nullptr || p.rows <= kDotInputs);
}

class LinearRun {
 public:
  // `bf16_pairs` is as for ChooseReader.
  LinearRun(const backend::LinearParams& p, void* scratch, bool bf16_pairs)
      : x_(p.matmul.x),
        norm_(p.norm),
        halves_(p.epilogue.gated ? 2 : 1),
        output_{p.matmul.dtype, p.matmul.y_dtype, p.matmul.rows, p.matmul.outputs / halves_,
                nullptr,        p.matmul.y,       p.epilogue},
        weight_(WeightOf(p.matmul)),
        reader_(&ChooseReader(output_.dtype, weight_, output_.rows, bf16_pairs)),
        steps_(reader_->StepsOf(weight_.inputs)),
        lanes_(static_cast<float*>(scratch)) {}

  size_t ScratchBytes(int threads) const {
    return output_.rows == 1 ? sizeof(float) * threads * OwnRoom() : LaneBytes();
  }

  Forecast Reads() const {
    if (!streams()) return {};
    return {weight_.data, StreamTasks(), TaskColumns() * weight_.row_bytes,
            (halves_ - 1) * output_.width * weight_.row_bytes};
  }

  void Run(Team& team) const {
    if (output_.rows == 1) return RunOneRow(team);
    if (streams()) {
      ForEach(team, output_.rows, weight_.inputs, [&](int64_t row) HWY_ATTR { PrepareRow(row); });
      return team.Run(StreamTasks(),
                      [&](int64_t begin, int64_t end, int) HWY_ATTR { Stream(begin, end); });
    }
    ForEach(team, PackTasks(), kLanes * weight_.inputs,
            [&](int64_t task) HWY_ATTR { PackRows(task); });
    // No sum depends on the size of a block, so that may follow the number of threads.
    BlockSize size;
    if (BlockTasks(size) < 8 * (team.size() - int64_t{1})) size.rows /= 2;
    if (BlockTasks(size) < 3 * (team.size() - int64_t{1})) size.columns /= 2;
    ForEach(team, BlockTasks(size), size.rows * weight_.inputs,
            [&](int64_t task) HWY_ATTR { MultiplyBlock(size, task); });
  }

  // The stages of Run, for callers that make one job of many products. A product that streams has
  // the first two, and any other the last two.
  bool streams() const { return output_.rows <= kMostStreamedRows; }

  // The room that they need for x.
  int64_t LaneBytes() const {
    return int64_t{sizeof(float)} * (streams() ? output_.rows * PaddedSteps()
                                               : RoundUp(output_.rows, kPanelWidth) * PanelLanes());
  }
  void UseLanes(void* room) { lanes_ = static_cast<float*>(room); }

  void PrepareRow(int64_t row) const {
    reader_->arrange(InputRow(row), output_.dtype, 0, steps_, lanes_ + row * PaddedSteps());
  }

  int64_t StreamTasks() const { return DivideUp(output_.width, TaskColumns()); }
  void Stream(int64_t begin, int64_t end) const {
    const int64_t stop = std::min(end * TaskColumns(), output_.width);
    for (int64_t column = begin * TaskColumns(); column < stop; column += kStreamedColumns) {
      StreamColumns(column, std::min(kStreamedColumns, stop - column));
    }
  }

  int64_t PackTasks() const {
    return DivideUp(output_.rows, kLanes) * DivideUp(steps_, kPanelTaskSteps);
  }
  void PackRows(int64_t task) const {
    constexpr int64_t kRun = 2 * kStepAlignment;
    const int64_t parts = DivideUp(steps_, kPanelTaskSteps);
    const int64_t first = task / parts * kLanes;
    const int64_t begin = task % parts * kPanelTaskSteps;
    const int64_t end = std::min(begin + kPanelTaskSteps, steps_);
    const auto run_bytes =
        static_cast<int64_t>(kRun * (reader_->paired ? 4 : SizeOf(output_.dtype)));
    const int64_t count = std::min(kLanes, output_.rows - first);
    NormedRow rows[kLanes];
    for (int64_t r = 0; r < count; ++r) rows[r] = InputRow(first + r);
    HWY_ALIGN float runs[kLanes][kRun];
    for (int64_t r = count; r < kLanes; ++r) std::fill_n(runs[r], kRun, 0.0F);
    for (int64_t step = begin; step < end; step += kRun) {
      const int64_t steps = std::min(kRun, end - step);
      for (int64_t r = 0; r < count; ++r) {
        for (int64_t at = 0; at < run_bytes; at += kCacheLine) {
          Prefetch(RowAt(output_.dtype, x_, first + r), (step / kRun + 1) * run_bytes + at);
        }
        reader_->arrange(rows[r], output_.dtype, step, steps, runs[r]);
      }
      reader_->to_panel(runs[0], kRun, steps, PanelAt(first, step));
    }
  }

  int64_t BlockTasks(BlockSize size) const {
    return DivideUp(output_.rows, size.rows) * DivideUp(output_.width, size.columns);
  }
  void MultiplyBlock(BlockSize size, int64_t task) const {
    const int64_t across = DivideUp(output_.width, size.columns);
    const int64_t row = task / across * size.rows;
    const int64_t column = task % across * size.columns;
    const int64_t rows = std::min(size.rows, output_.rows - row);
    const int64_t columns = std::min(size.columns, output_.width - column);
    HWY_ALIGN float sums[2][kBlockColumns][kBlockRows];
    const int64_t tile_steps = reader_->tile_steps;
    for (int64_t step = 0; step < steps_; step += tile_steps) {
      for (int64_t half = 0; half < halves_; ++half) {
        for (int64_t c = 0; c < columns; c += kOuterRows) {
          Tile next = {half * output_.width + column + c + kOuterRows, step};
          if (c + kOuterRows >= columns) {
            next = half + 1 < halves_           ? Tile{output_.width + column, step}
                   : step + tile_steps < steps_ ? Tile{column, step + tile_steps}
                                                : Tile{column + size.columns, 0};
          }
          AddTile(row, rows, {half * output_.width + column + c, step}, next, sums[half][c]);
        }
      }
    }
    // The transposes take whole squares.
    for (int64_t half = 0; half < halves_; ++half) {
      for (int64_t c = columns; c < RoundUp(columns, kLanes); ++c) {
        std::fill_n(sums[half][c], kBlockRows, 0.0F);
      }
    }
    HWY_ALIGN float by_row[2][kLanes][kBlockColumns];
    for (int64_t r = 0; r < rows; r += kLanes) {
      for (int64_t half = 0; half < halves_; ++half) {
        for (int64_t c = 0; c < columns; c += kLanes) {
          TransposeSquare(&sums[half][c][r], kBlockRows, &by_row[half][0][c], kBlockColumns);
        }
      }
      FinishBlock(output_, {row + r, std::min(kLanes, rows - r), column, columns, by_row[0][0],
                            by_row[1][0], kBlockColumns});
    }
  }

 private:
  // Up to `tile_steps` of kOuterRows weight rows.
  struct Tile {
    int64_t row, step;
  };

  static WeightRows WeightOf(const backend::MatmulParams& p) {
    if (ReadsEncoded(p)) {
      return {reinterpret_cast<const char*>(p.encoded.codes), p.encoded.row_bytes, p.inputs,
              p.encoded};
    }
    return {static_cast<const char*>(p.weight),
            p.inputs * static_cast<int64_t>(SizeOf(p.dtype)),
            p.inputs,
            {}};
  }

  int64_t PaddedSteps() const { return RoundUp(steps_, kLanes) * reader_->planes; }
  // Rounded far enough that a thread mostly finds its room where the last product's was.
  int64_t OwnRoom() const { return RoundUp(PaddedSteps(), 4096); }
  int64_t TaskColumns() const {
    return weight_.row_bytes >= 4096 ? 4 : weight_.row_bytes >= 2048 ? 8 : 16;
  }

  NormedRow InputRow(int64_t row) const {
    return NormedRow(output_.dtype, RowAt(output_.dtype, x_, row), weight_.inputs, norm_);
  }

  // Each thread prepares x for itself, which is quicker than to fetch it from another's cache.
  void RunOneRow(Team& team) const {
    team.Run(StreamTasks(), [*this](int64_t begin, int64_t end, int thread) HWY_ATTR {
      LinearRun own = *this;
      own.lanes_ += thread * OwnRoom();
      if (Team::InFirstRun()) {
        for (int64_t at = 0; at < kReadAhead; at += kCacheLine) {
          Prefetch(weight_.RowAt(begin * TaskColumns()), at);
        }
        own.PrepareRow(0);
      }
      own.Stream(begin, end);
    });
  }

  void StreamColumns(int64_t column, int64_t count) const {
    HWY_ALIGN float sums[2][kMostStreamedRows][kStreamedColumns];
    for (int64_t half = 0; half < halves_; ++half) {
      const int64_t first = half * output_.width + column;
      const DotTile tile = {weight_.RowAt(first), weight_.row_bytes, count,           lanes_,
                            PaddedSteps(),        sums[half][0],     kStreamedColumns};
      if (reader_->code_dots != nullptr) {
        reader_->code_dots(weight_, first, tile, output_.rows);
      } else if (output_.rows == 1) {
        reader_->stream(weight_, first, count, lanes_, sums[half][0]);
      } else if (weight_.encoded.present()) {
        DecodeAndDot(first, count, sums[half]);
      } else {
        reader_->dots(tile, output_.rows);
      }
    }
    FinishBlock(output_,
                {0, output_.rows, column, count, sums[0][0], sums[1][0], kStreamedColumns});
  }

  void DecodeAndDot(int64_t first, int64_t count, float (*sums)[kStreamedColumns]) const {
    constexpr int64_t kRun = 2 * kTileLanes;
    HWY_ALIGN float decoded[kDotRows * kRun];
    float part[kMostStreamedRows][kDotRows];
    for (int64_t c = 0; c < count; c += kDotRows) {
      const int64_t rows = std::min<int64_t>(kDotRows, count - c);
      for (int64_t step = 0; step < steps_; step += kRun) {
        const int64_t steps = std::min(kRun, steps_ - step);
        for (int64_t r = 0; r < rows; ++r) {
          reader_->decode(weight_, first + c + r, step, steps, kDotRows, decoded + r * steps);
        }
        reader_->dots({reinterpret_cast<const char*>(decoded), steps * int64_t{sizeof(float)}, rows,
                       lanes_ + step, PaddedSteps(), part[0], kDotRows},
                      output_.rows);
        for (int64_t i = 0; i < output_.rows; ++i) {
          for (int r = 0; r < kDotRows; ++r) {
            sums[i][c + r] = part[i][r] + (step == 0 ? 0 : sums[i][c + r]);
          }
        }
      }
    }
  }

  // Panels are [PanelLanes(), kPanelWidth], with a row of x in each column.
  int64_t PanelLanes() const { return DivideUp(steps_, kStepAlignment) * reader_->panel_lanes; }
  float* PanelAt(int64_t row, int64_t step) const {
    const int64_t lane = step / kStepAlignment * reader_->panel_lanes;
    return lanes_ + (row / kPanelWidth * PanelLanes() + lane) * kPanelWidth + row % kPanelWidth;
  }

  // Prefetches a tile's side words, and says where the rest of it is.
  UpcomingRows Announce(Tile tile) const {
    const backend::EncodedWeight& encoded = weight_.encoded;
    const bool packed = encoded.format == ops::WeightFormat::kPacked;
    const int64_t per_step = reader_->paired ? 2 : 1;
    const int64_t column = tile.step * per_step;
    const int64_t bits = !encoded.present() ? 8 * static_cast<int64_t>(SizeOf(output_.dtype))
                         : packed           ? 8
                                            : backend::CodeBits(encoded.format);
    for (int r = 0; r < kOuterRows && encoded.present(); ++r) {
      const int64_t word = packed ? 0 : column >> encoded.group_bits;
      Prefetch(encoded.side, ((tile.row + r) * encoded.side_words + word) * 4);
    }
    const char* const row = weight_.RowAt(tile.row);
    return {row + column * bits / 8, packed ? row + weight_.inputs + column / 2 : nullptr,
            weight_.row_bytes, UpcomingRows::kSteps * per_step * bits / 8};
  }

  // Adds a tile's products with `rows` rows of x to `sums`, and prefetches the next tile.
  void AddTile(int64_t row, int64_t rows, Tile at, Tile next, float* sums) const {
    const int64_t weight_rows = halves_ * output_.width;
    OuterTile tile{{},         sizeof(float), std::min(reader_->tile_steps, steps_ - at.step),
                   nullptr,    kPanelWidth,   nullptr,
                   kBlockRows, at.step > 0};
    HWY_ALIGN float decoded[kOuterRows][kDecodedLanes];
    if (reader_->decode == nullptr) {
      PointAtRows(weight_.data + at.step * sizeof(float), weight_.row_bytes, at.row, weight_rows,
                  tile.rows);
    } else {
      for (int r = 0; r < kOuterRows; ++r) {
        reader_->decode(weight_, std::min(at.row + r, weight_rows - 1), at.step, tile.steps, 0,
                        decoded[r]);
        tile.rows[r] = reinterpret_cast<const char*>(decoded[r]);
      }
    }
    const UpcomingRows upcoming = Announce({std::min(next.row, weight_rows - 1), next.step});
    tile.upcoming = &upcoming;
    for (int64_t r = 0; r < rows; r += kPanelWidth, tile.upcoming = nullptr) {
      tile.panel = PanelAt(row + r, at.step);
      tile.sums = sums + r;
      reader_->outer(tile, std::min(kPanelWidth, rows - r));
    }
  }

  const backend::Rows x_;
  const backend::NormSpec norm_;
  const int64_t halves_;  // Of the weight: the gate's rows, then the values'.
  const backend::EpilogueParams output_;
  const WeightRows weight_;
  const WeightReader* const reader_;
  const int64_t steps_;
  float* lanes_;
};

template <bool kBf16Pairs>
size_t LinearScratch(const backend::LinearParams& p, const DeviceProperties& device) {
  return LinearRun(p, nullptr, kBf16Pairs).ScratchBytes(device.multiprocessors);
}

// All choices are made here, so a replay makes none.
template <bool kBf16Pairs>
backend::Result LaunchLinear(const backend::LinearParams& p,
                             const backend::KernelContext& context) {
  const LinearRun run(p, context.scratch, kBf16Pairs);
  return Submit(
      context.stream, [run](Team& team) HWY_ATTR { run.Run(team); }, run.Reads());
}

template <bool kBf16Pairs>
size_t MatmulScratch(const backend::MatmulParams& p, const DeviceProperties& device) {
  return LinearScratch<kBf16Pairs>({p, {}, {}}, device);
}

template <bool kBf16Pairs>
backend::Result LaunchMatmul(const backend::MatmulParams& p,
                             const backend::KernelContext& context) {
  return LaunchLinear<kBf16Pairs>({p, {}, {}}, context);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_LINEAR_INL_H_
