#include "ops/attention_rig.h"

namespace reprise::test {
namespace {

using AttentionTest = OpTest;

// `count` positions from each of `starts`.
AttentionCall Spans(const Numbers& starts, int count) {
  AttentionCall call;
  for (const double start : starts) {
    for (int i = 0; i < count; ++i) call.positions.push_back(start + i);
  }
  return call;
}

AttentionSetup Heads(DType dtype, int64_t heads, int64_t kv_heads, int64_t head_size) {
  AttentionSetup setup;
  setup.dtype = dtype;
  setup.heads = heads;
  setup.kv_heads = kv_heads;
  setup.head_size = head_size;
  return setup;
}

TEST_F(AttentionTest, PrefillThenDecodeAtEveryHeadSize) {
  for (const DType dtype : kFloatTypes) {
    for (const int64_t head_size : {2, 6, 16, 32, 64, 80, 100, 128, 256}) {
      for (const int extras : {0, 1, 2, 3}) {
        AttentionSetup setup = Heads(dtype, 2, 1, head_size);
        setup.norm = extras % 2 == 1;
        setup.rope_rows = extras / 2 == 1 ? 48 : 0;
        AttentionRig(*this, setup).Check({Spans({0}, 15), {{15}}, {{16}}, Spans({17}, 2)});
      }
    }
  }
}

TEST_F(AttentionTest, GroupedHeads) {
  const int64_t groups[][2] = {{1, 1},  {3, 3}, {9, 3},  {8, 2}, {5, 1},
                               {14, 2}, {8, 1}, {16, 1}, {27, 1}};
  int turn = 0;
  for (const auto& [heads, kv_heads] : groups) {
    for (const int64_t head_size : {64, 128}) {
      AttentionSetup setup = Heads(kFloatTypes[++turn % 3], heads, kv_heads, head_size);
      setup.rope_rows = 48;
      AttentionRig rig(*this, setup);
      rig.Preload(0, 20);
      rig.Check({{{20}}, Spans({21}, 5), {{26}}});
    }
  }
}

TEST_F(AttentionTest, SeveralSequencesInEveryLayoutAndPageSize) {
  int turn = 0;
  for (const DType dtype : kFloatTypes) {
    for (const int64_t page_size : {1, 4, 16, 64}) {
      AttentionSetup setup = Heads(dtype, 4, 2, 64);
      setup.sequences = 3;
      setup.page_size = page_size;
      setup.table_width = 128 / page_size;
      setup.layout = kLayouts[++turn % 3];
      setup.norm = true;
      setup.rope_rows = 128;
      setup.scale = 0.1F;
      AttentionRig rig(*this, setup);
      rig.Preload(1, 60);
      rig.Preload(2, 118);
      rig.Check({Spans({0, 60, 118}, 9), {{9, 69, 127}}});
    }
  }
}

TEST_F(AttentionTest, LongPrefill) {
  for (const DType dtype : kFloatTypes) {
    AttentionSetup setup = Heads(dtype, 3, 1, dtype == DType::kF32 ? 20 : 64);
    setup.table_width = 9;
    setup.rope_rows = 144;
    AttentionRig(*this, setup).Check({Spans({0}, 70), Spans({70}, 61)});
  }
}

TEST_F(AttentionTest, PrefillOfSeveralSequencesAcrossTiles) {
  for (const DType dtype : {DType::kF16, DType::kBf16}) {
    AttentionSetup setup = Heads(dtype, 2, 1, 128);
    setup.sequences = 2;
    setup.table_width = 14;
    setup.norm = dtype == DType::kBf16;
    setup.rope_rows = 224;
    setup.layout = kStrided;
    AttentionRig rig(*this, setup);
    rig.Preload(1, 127);
    rig.Check({Spans({0, 127}, 66)});
  }
}

TEST_F(AttentionTest, LongContexts) {
  for (const DType dtype : kFloatTypes) {
    for (const int64_t head_size : {6, 64, 128}) {
      AttentionSetup setup = Heads(dtype, 2, 1, head_size);
      setup.sequences = 3;
      setup.table_width = 80;
      setup.settled = head_size == 128;
      AttentionRig rig(*this, setup);
      rig.Preload(0, 1151);
      rig.Preload(1, 255);
      rig.Check({{{1151, 255, 0}}, {{1152, 256, 1}}, Spans({1153, 257, 2}, 8)});
    }
  }
}

// Around the lengths where a GPU kernel takes on a second block, and past where it has no more.
TEST_F(AttentionTest, ContextsThatAreSplitOverBlocks) {
  for (const int64_t head_size : {64, 128}) {
    const int tile = 12288 / static_cast<int>(head_size);
    for (const auto& [heads, start] : {std::pair(7, tile - 1), std::pair(2, 17 * tile + 3)}) {
      AttentionSetup setup = Heads(heads == 7 ? DType::kF16 : DType::kBf16, heads, 1, head_size);
      setup.table_width = start / setup.page_size + 2;
      setup.settled = setup.replay = heads == 7;
      AttentionRig rig(*this, setup);
      rig.Preload(0, start);
      rig.Check({Spans({start + 0.0}, 1), Spans({start + 1.0}, 1)});
    }
  }
}

TEST_F(AttentionTest, RowsInAnyOrderAndPaddingRowsOfNan) {
  for (const DType dtype : kFloatTypes) {
    AttentionSetup setup = Heads(dtype, 4, 2, 64);
    setup.sequences = 2;
    setup.norm = true;
    setup.rope_rows = 48;
    AttentionRig(*this, setup)
        .Check({{{3, -1, 0, 2, 1, 4, -7, 5, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1}},
                {{-1, 0}},
                {{6, INT32_MIN}},
                {{-1, -1}},
                {{8, 7, 1, -1}}});
  }
}

TEST_F(AttentionTest, NanInALaterRowLeavesEarlierRowsAlone) {
  for (const DType dtype : kFloatTypes) {
    for (const int rows : {3, 20}) {
      AttentionRig rig(*this, Heads(dtype, 2, 1, 64));
      AttentionCall call = Spans({0}, rows);
      call.qkv = Random(dtype, (rows - 1) * rig.qkv_width());
      call.qkv.resize(rows * rig.qkv_width(), kNan);
      rig.Check({call});
    }
  }
}

TEST_F(AttentionTest, PagesOutOfRangeGiveNan) {
  for (const DType dtype : kFloatTypes) {
    for (const int32_t page : {-1, 7, INT32_MAX, INT32_MIN}) {
      AttentionSetup setup = Heads(dtype, 2, 1, 64);
      setup.sequences = 2;
      AttentionRig rig(*this, setup);
      ASSERT_EQ(rig.page_count(), 7);
      rig.Preload(0, 10);
      rig.Preload(1, 10);
      rig.SetPage(0, 1, page);
      rig.SetPage(1, 2, page);  // Never needed.
      // The last call's own page is valid, and an earlier one is not.
      rig.Check({Spans({10, 10}, 9), {{19, 19}}, {{32, 20}}});
    }
  }
}

TEST_F(AttentionTest, PositionsOutOfRangeGiveNan) {
  for (const DType dtype : kFloatTypes) {
    for (const int rope_rows : {0, 40}) {
      AttentionSetup setup = Heads(dtype, 2, 1, 64);
      setup.rope_rows = rope_rows;
      const int limit = rope_rows > 0 ? rope_rows : 48;
      AttentionRig rig(*this, setup);
      rig.Preload(0, limit - 6);
      rig.Check(
          {Spans({limit - 6.0}, 9), {{limit + 0.0}}, {{INT32_MAX}}, {{1 << 30, limit - 1.0}}});
    }
  }
}

TEST_F(AttentionTest, SettledHistoryAndReplay) {
  for (const DType dtype : kFloatTypes) {
    for (const int64_t head_size : {64, 80, 128}) {
      for (const bool settled : {false, true}) {
        AttentionSetup setup = Heads(dtype, 4, 2, head_size);
        setup.norm = head_size == 128;
        setup.rope_rows = 48;
        setup.settled = settled;
        setup.replay = true;
        AttentionRig rig(*this, setup);
        rig.Preload(0, 6);
        rig.Check({Spans({6}, 8), {{14}}, {{15}}, {{16}}, {{17}}});
      }
    }
  }
}

TEST_F(AttentionTest, Fp16DotProductsDoNotOverflow) {
  for (const int rows : {1, 2, 17}) {
    AttentionRig rig(*this, Heads(DType::kF16, 1, 1, 64));
    std::vector<AttentionCall> calls = {Spans({0}, rows), {{rows + 0.0}}};
    for (AttentionCall& call : calls) {
      for (const double position : call.positions) {
        // Products of 64 * 128 * 128, which differ by enough to give unequal weights.
        Numbers row(128, 128);
        row[0] = 1;
        row[64] = 2 * position;
        const Numbers value = Random(DType::kF16, 64);
        call.qkv.insert(call.qkv.end(), row.begin(), row.end());
        call.qkv.insert(call.qkv.end(), value.begin(), value.end());
      }
    }
    rig.Check(calls);
  }
}

TEST_F(AttentionTest, AcceptsZeroRowsAndRefusesBadArguments) {
  AttentionSetup setup = Heads(DType::kF32, 4, 2, 8);
  setup.sequences = 2;
  setup.norm = true;
  const AttentionRig rig(*this, setup);
  const Matrix qkv(stream(), DType::kF32, 2, rig.qkv_width());
  const Matrix positions = Integers({0, 0});
  const Matrix out = MatrixOf(DType::kF32, 2, Numbers(64, 7));
  const auto with = [&](auto change, int64_t rows = 2) {
    ops::AttentionArgs args = rig.Arguments();
    args.qkv = qkv.view().Slice(0, 0, rows);
    args.positions = positions.Vector().Slice(0, 0, rows);
    change(args);
    return ops::PagedAttention(stream(), out.view().Slice(0, 0, rows), args);
  };
  const auto narrow_cache = [](int axis, int64_t size) {
    return [=](ops::AttentionArgs& args) {
      args.keys = args.keys.Slice(axis, 0, size);
      args.values = args.values.Slice(axis, 0, size);
    };
  };
  EXPECT_OK(with([](auto&) {}, 0));
  EXPECT_INVALID(with([](auto&) {}, 1), "divides the 1 rows");
  EXPECT_INVALID(with(narrow_cache(2, 12)), "power of two");
  EXPECT_INVALID(with(narrow_cache(3, 7)), "even head size");
  EXPECT_INVALID(with(narrow_cache(2, 8)), "contiguous");
  EXPECT_INVALID(with([](auto& args) { args.values = args.keys; }), "overlaps");
  EXPECT_INVALID(with([](auto& args) { args.qkv = args.qkv.Slice(1, 0, 56); }), "qkv is");
  EXPECT_INVALID(with([](auto& args) { args.positions = {}; }), "positions is");
  EXPECT_INVALID(with([](auto& args) { args.key_norm = nullptr; }), "both");
  EXPECT_INVALID(with([](auto& args) { args.rope = args.key_norm; }), "rope is");
  EXPECT_INVALID(with([](auto& args) { args.scale = static_cast<float>(kNan); }), "finite");
  EXPECT_INVALID(with([](auto& args) { args.window = -1; }), "window is");
  EXPECT_INVALID(with([](auto& args) { args.row_starts = args.positions; }), "row_starts is");
  EXPECT_INVALID(with([](auto& args) { args.gate = args.qkv; }), "gate is");
  EXPECT_INVALID(with([&](auto& args) { args.gate = out; }), "overlaps");
  const ops::Weight wide = WeightOf(DType::kF32, {1, 10}, Numbers(10));
  EXPECT_INVALID(with([&](auto& args) { args.rope = &wide; }), "at most the head size");
  EXPECT_TRUE(Matches(out.Read(), Numbers(64, 7)));
}

}  // namespace
}  // namespace reprise::test
