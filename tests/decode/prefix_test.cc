// The page pool and its prefix cache.
#include <vector>

#include "decode/engine/page_pool.h"
#include "decode/tiny_model.h"

namespace reprise::test {
namespace {

using decode::kPageTokens;
using decode::kShortRopeRoot;
using decode::PagePool;

// Takes, publishes and releases the pages of `tokens`, as a request does.
Ids CachePages(PagePool& pool, const Ids& tokens) {
  Ids pages;
  decode::PrefixId prefix = kShortRopeRoot;
  for (size_t first = 0; first < tokens.size(); first += kPageTokens) {
    pages.push_back(pool.Take());
    prefix = pool.Publish(pages.back(), prefix, absl::MakeConstSpan(tokens).subspan(first));
  }
  for (auto page = pages.rbegin(); page != pages.rend(); ++page) pool.Release(*page);
  return pages;
}

TEST(PagePool, AHitComparesTokensEvenIfEveryHashCollides) {
  const PagePool::Hash colliding = [](const PagePool::Key&) { return size_t{7}; };
  for (const PagePool::Hash hash : {PagePool::Hash{PagePool::HashKey}, colliding}) {
    PagePool pool(8, hash);
    const Ids tokens = Counting(2 * kPageTokens, 1);
    const Ids pages = CachePages(pool, tokens);
    EXPECT_EQ(pool.Find(kShortRopeRoot, tokens).pages, pages);
    EXPECT_THAT(pool.Find(decode::kLongRopeRoot, tokens).pages, testing::IsEmpty());

    Ids other = tokens;
    other.back() = 250;
    EXPECT_EQ(pool.Find(kShortRopeRoot, other).pages, FirstOf(pages, 1));
    other = tokens;
    other[kPageTokens - 1] = 250;
    EXPECT_THAT(pool.Find(kShortRopeRoot, other).pages, testing::IsEmpty());
    // Its second page has the same tokens, after another first.
    const Ids other_pages = CachePages(pool, other);
    EXPECT_EQ(pool.Find(kShortRopeRoot, other).pages, other_pages);
    EXPECT_EQ(pool.cached_pages(), 4);
  }
}

TEST(PagePool, EvictsTheOldestPrefixFromItsEndAndNeverAHeldPage) {
  PagePool pool(4);
  const Ids older = Counting(2 * kPageTokens, 1);
  const Ids newer = Counting(2 * kPageTokens, 2);
  const Ids older_pages = CachePages(pool, older);
  const Ids newer_pages = CachePages(pool, newer);
  EXPECT_EQ(pool.Take(), older_pages[1]);
  EXPECT_EQ(pool.Find(kShortRopeRoot, older).pages, FirstOf(older_pages, 1));
  pool.Share(older_pages[0]);
  EXPECT_EQ(pool.available(), 2);
  EXPECT_EQ(pool.Take(), newer_pages[1]);
}

TEST(PagePool, AFreedPageIsUsedAgainBeforeAFreshOne) {
  PagePool pool(int64_t{1} << 30);
  const Ids tokens = Counting(kPageTokens, 1);
  CachePages(pool, tokens);
  const Ids duplicate = CachePages(pool, tokens);
  EXPECT_EQ(pool.cached_pages(), 1);
  EXPECT_EQ(pool.Take(), duplicate[0]);
}

TEST(PrefixCache, TheNextTurnReusesWhatWasGenerated) {
  const TinyModel tiny("llama");
  decode::Engine engine = tiny.Open(Limits(1), decode::EngineOptions{ReplayIfPossible()});
  Ids text = Counting(30, 1);
  const Ids answer = Complete(engine, Ask(text, 4)).token_ids;
  text.insert(text.end(), answer.begin(), answer.end());
  decode::Engine uncached = tiny.Open(Limits(1));
  ExpectClose(Complete(engine, Ask(text, 2)), Complete(uncached, Ask(text, 2)));
  EXPECT_EQ(engine.stats().cached_tokens, kPageTokens);
}

TEST(PrefixCache, AFailedRequestLeavesNoPages) {
  const TinyModel tiny("llama_overflow");
  tiny.PoisonToken(258);
  decode::Engine engine = tiny.Open(Limits(1), decode::EngineOptions{ReplayIfPossible()});
  Ids prompt = Counting(kPageTokens + 1, 1);
  prompt.back() = 258;
  EXPECT_ERROR(Complete(engine, Ask(prompt, 2)).error, Code::kNonFinite, "non-finite");
  EXPECT_EQ(engine.stats().cached_pages + engine.stats().used_pages, 0);
}

TEST(PrefixCache, LongRopeKeepsLongPromptsApart) {
  const TinyModel tiny("llama_longrope");
  tiny.Change("config.json", {{"original_max_position_embeddings", 34}});
  decode::Engine engine = tiny.Open(Limits(1), decode::EngineOptions{ReplayIfPossible()});
  decode::Engine uncached = tiny.Open(Limits(1));
  for (const size_t length : {33, 35, 36}) {
    const decode::Request request = Ask(Counting(length, 1), 1);
    ExpectClose(Complete(engine, request), Complete(uncached, request));
  }
  EXPECT_EQ(engine.stats().cached_tokens, kPageTokens);
}

}  // namespace
}  // namespace reprise::test
