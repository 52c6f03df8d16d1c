#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/e4m3.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/random.h"
#include "tests/unit.h"

static bd_text text_of(const char *text) { return (bd_text){text, strlen(text)}; }

TEST(shards_hold_whole_units) {
  static const struct {
    const char *name;
    int size, unit, ranks, rank, begin, count;
  } cases[] = {
      {"even", 768, 1, 2, 1, 384, 384},
      {"uneven vocabulary", 30522, 1, 4, 3, 22892, 7630},
      {"12 heads over 5 ranks", 768, 64, 5, 2, 384, 128},
      {"12 heads over 8 ranks", 768, 64, 8, 7, 704, 64},
  };
  for (size_t i = 0; i < BD_COUNT(cases); i++) {
    const bd_range got = bd_shard(cases[i].size, cases[i].unit, cases[i].ranks, cases[i].rank);
    if (got.begin != cases[i].begin || got.count != cases[i].count)
      FAIL("%s: got %ld+%ld", cases[i].name, (long)got.begin, (long)got.count);
  }
}

static float widened(uint16_t bits, bd_dtype dtype) {
  float value;
  bd_convert(&value, BD_F32, &bits, dtype, 1);
  return value;
}

static uint16_t narrowed(float value, bd_dtype dtype) {
  uint16_t bits = 0;
  bd_convert(&bits, dtype, &value, BD_F32, 1);
  return bits;
}

TEST(every_16_bit_value_returns_and_ties_go_to_even) {
  for (bd_dtype dtype = BD_F16; dtype <= BD_BF16; dtype++) {
    for (unsigned bits = 0; bits < 0xffff; bits++) {
      const float value = widened(bits, dtype), next = widened(bits + 1, dtype);
      if (isnan(value)) assert_true(isnan(widened(narrowed(value, dtype), dtype)));
      if (!isnan(value)) assert_int_equal(narrowed(value, dtype), bits);
      if (!isfinite(value) || !isfinite(next)) continue;
      const float tie = (float)(((double)value + next) / 2);
      assert_int_equal(narrowed(tie, dtype), bits + bits % 2);
      assert_int_equal(narrowed(nextafterf(tie, next), dtype), bits + 1);
    }
  }
  assert_true(widened(0x0001, BD_F16) == 0x1p-24f && widened(0x7bff, BD_F16) == 65504);
  assert_int_equal(narrowed(-1e9f, BD_F16), 0xfc00);
}

TEST(every_e4m3_value_returns_and_ties_go_to_even) {
  for (unsigned sign = 0; sign <= 0x80; sign += 0x80) {
    for (unsigned bits = sign; bits < sign + 0x7e; bits++) {
      const int exponent = (int)(bits >> 3 & 15), steps = (int)(bits & 7) + (exponent ? 8 : 0);
      const float value = widened(bits, BD_E4M3), next = widened(bits + 1, BD_E4M3), tie = (value + next) / 2;
      assert_true(value == ldexpf(sign ? -steps : steps, (int)bd_max(exponent, 1) - 10));
      assert_int_equal(narrowed(value, BD_E4M3), bits);
      assert_int_equal(narrowed(tie, BD_E4M3), bits + bits % 2);
      assert_int_equal(narrowed(nextafterf(tie, value), BD_E4M3), bits);
      assert_int_equal(narrowed(nextafterf(tie, next), BD_E4M3), bits + 1);
    }
  }
  assert_true(widened(narrowed(1e9f, BD_E4M3), BD_E4M3) == BD_E4M3_LARGEST);
  assert_true(isnan(widened(narrowed(NAN, BD_E4M3), BD_E4M3)));
}

TEST(a_quantised_row_keeps_its_peak_and_hides_no_fault) {
  static const struct {
    const char *name;
    float given[3], wanted[3];
  } cases[] = {
      {"beyond fp16", {-448e3f, 17.5e3f, 0.5f}, {-448e3f, 18e3f, 0}},
      {"zeros", {0, 0, 0}, {0, 0, 0}},
      {"infinity", {1, INFINITY, 2}, {NAN, NAN, NAN}},
      {"NaN", {1, NAN, 2}, {NAN, NAN, NAN}},
  };
  float storage[5], got[3];
  const bd_tensor matrix = {storage, BD_E4M3, .dims = 2, .shape = {1, 3}};
  assert_int_equal(bd_bytes(&matrix), sizeof storage);
  for (size_t i = 0; i < BD_COUNT(cases); i++) {
    memset(storage, -1, sizeof storage);
    bd_quantise_row(&matrix, 0, cases[i].given);
    bd_dequantise_row(got, &matrix, 0);
    assert_memory_equal(bd_e4m3_row(&matrix, 0) + 3, (char[13]){0}, 13);
    for (int at = 0; at < 3; at++)
      if (isnan(cases[i].wanted[at]) ? !isnan(got[at]) : got[at] != cases[i].wanted[at])
        FAIL("%s: value %d is %g", cases[i].name, at, got[at]);
  }
}

TEST(json_keeps_what_python_writes) {
  bd_arena arena = {0};
  const bd_json *root;
  assert_ok(bd_json_parse(&arena,
                          text_of("{\"big\": 1000000000000000019884624838656 , \"nan\": NaN, \"s\": \"a\\u0000b\","
                                  " \"lone\": \"\\ud83d\", \"list\": [null, true, {}], \"n\": 1, \"n\": 2}"),
                          &root));
  assert_true(bd_json_member(root, "big")->number == 1e30);
  assert_int_equal(bd_json_member(root, "big")->source.size, 31);
  assert_true(isnan(bd_json_member(root, "nan")->number));
  assert_memory_equal(bd_json_member(root, "s")->string.data, "a\0b", 4);
  assert_int_equal(bd_json_member(root, "lone")->type, BD_JSON_BROKEN_STRING);
  assert_int_equal(bd_json_member(root, "list")->count, 3);
  assert_true(bd_json_member(root, "n")->number == 2);
  bd_arena_free(&arena);
}

TEST(numbers_beyond_a_double_read_as_in_python) {
  static const struct {
    const char *list;
    double first;
  } cases[] = {
      {"[1e999,2]", INFINITY}, {"[-0.5E+999 ,2]", -INFINITY}, {"[1e-999,2]", 0}, {"[1e-99999999999999999999,2]", 0}};
  bd_arena arena = {0};
  const bd_json *root;
  for (size_t i = 0; i < BD_COUNT(cases); i++)
    if (bd_json_parse(&arena, text_of(cases[i].list), &root) != BD_OK || root->first->number != cases[i].first ||
        root->first->next->number != 2)
      FAIL("misread %s", cases[i].list);
  bd_arena_free(&arena);
}

TEST(broken_json_is_refused) {
  static const char *const cases[] = {
      "",           "{",   "{\"a\":}",  "{\"a\":1} x", "{}{}",   "1,2",    "1],[2",   "[1,]",   "007",
      "{\"a\" 1}",  "nul", "{\"a\":,}", "\"open",      "{a:1}",  "[1 2]",  "[,1]",    "1]",     "[\"a\":1]",
      "{\"a\":1,}", "][",  "01e999",    "1.e999",      ".1e999", "+1e999", "--1e999", "1e999e", "1e",
      "0x1p9999",   "inf", "[1, ]",     "[01]",        "[1,,2]", "[[1,2]", "[1,2",    "[1]2"};
  bd_arena arena = {0};
  const bd_json *root;
  for (size_t i = 0; i < BD_COUNT(cases); i++)
    if (bd_json_parse(&arena, text_of(cases[i]), &root) != BD_ERR_INPUT ||
        bd_json_parse_packed(&arena, text_of(cases[i]), &root) != BD_ERR_INPUT)
      FAIL("accepted %s", cases[i]);
  assert_fails(bd_json_parse(&arena, text_of("\"\xff\""), &root), "UTF-8");
  char deep[4000];
  memset(deep, '[', sizeof deep / 2);
  memset(deep + sizeof deep / 2, ']', sizeof deep / 2);
  assert_fails(bd_json_parse(&arena, (bd_text){deep, sizeof deep}, &root), "nested");
  bd_arena_free(&arena);
}

TEST(written_json_reads_back) {
  bd_arena arena = {0};
  bd_buffer buffer = {0};
  const bd_json *root;
  const bd_text awkward = {"\"\\\n\0é", 6};
  bd_json_append_string(&buffer, awkward);
  assert_ok(bd_json_parse(&arena, (bd_text){buffer.data, buffer.size}, &root));
  assert_memory_equal(root->string.data, awkward.data, awkward.size + 1);
  for (int i = 0; i < 1000; i++) {
    const float value = ldexpf(bd_random_uniform(1, i), i % 200 - 100);
    buffer.size = 0;
    bd_json_append_float(&buffer, value);
    assert_ok(bd_json_parse(&arena, (bd_text){buffer.data, buffer.size}, &root));
    assert_true((float)root->number == value);
  }
  bd_buffer_free(&buffer);
  bd_arena_free(&arena);
}

TEST(only_plain_ids_are_packed) {
  static const struct {
    const char *list;
    bool packed;
    int count, last;
  } cases[] = {
      {"[0]", true, 1, 0},
      {"[1, 20,9999999]", true, 3, 9999999},
      {"[1,10000000]", false, 2, 10000000},
      {"[1,-2]", false, 2, -2},
      {"[1,2.0]", false, 2, 2},
      {"[1,2e1]", false, 2, 20},
      {"[1 ,2]", false, 2, 2},
      {"[1,  2]", false, 2, 2},
      {"[\"]\",2]", false, 2, 2},
  };
  bd_arena arena = {0};
  for (size_t i = 0; i < BD_COUNT(cases); i++) {
    const bd_json *list;
    assert_ok(bd_json_parse_packed(&arena, text_of(cases[i].list), &list));
    double last = list->ids ? list->ids[list->count - 1] : NAN;
    BD_JSON_EACH (item, list) last = item->number;
    if (!list->ids == cases[i].packed || list->count != (size_t)cases[i].count || last != cases[i].last)
      FAIL("%s: %zu values, the last %g", cases[i].list, list->count, last);
  }
  bd_arena_free(&arena);
}

TEST(ids_are_read_and_written_wherever_a_block_ends) {
  bd_arena arena = {0};
  bd_buffer text = {0};
  int32_t ids[150];
  for (int seed = 0; seed < 500; seed++) {
    const size_t count = 1 + seed % BD_COUNT(ids);
    text.size = 0;
    for (size_t i = 0; i < count; i++) {
      const uint64_t bits = bd_random_bits(seed, i);
      ids[i] = (int32_t)(bits % 10000000) >> (bits >> 32) % 24;
      bd_buffer_printf(&text, "%s%d%s", !i ? "[" : bits >> 63 ? ", " : ",", ids[i], i + 1 < count ? "" : "]");
    }
    const bd_json *list;
    assert_ok(bd_json_parse_packed(&arena, (bd_text){text.data, text.size}, &list));
    if (!list->ids || list->count != count || memcmp(list->ids, ids, count * sizeof *ids) != 0)
      FAIL("%s was read wrongly", text.data);
    text.size = 0;
    bd_json_append_ids(&text, ids, count);
    assert_ok(bd_json_parse_packed(&arena, (bd_text){text.data, text.size}, &list));
    assert_memory_equal(list->ids, ids, count * sizeof *ids);
  }
  bd_buffer_free(&text);
  bd_arena_free(&arena);
}

TEST(ids_are_written_as_printf_does_and_read_back) {
  bd_arena arena = {0};
  bd_buffer ours = {0};
  for (int i = 0; i < 100000; i++) {
    const int32_t id = (int32_t)bd_random_bits(2, i) >> i % 32, ids[] = {i, id};
    char expected[32];
    const bd_json *list;
    ours.size = 0;
    bd_json_append_ids(&ours, ids, 2);
    const size_t size = snprintf(expected, sizeof expected, "[%d,%d]", i, id);
    if (ours.size != size || memcmp(ours.data, expected, size) != 0) FAIL("%s was written wrongly", expected);
    bd_arena_reset(&arena);
    assert_ok(bd_json_parse_packed(&arena, text_of(expected), &list));
    const bool packs = id >= 0 && id < 10000000;
    if (!list->ids == packs || (list->ids && memcmp(list->ids, ids, sizeof ids) != 0))
      FAIL("%s was read wrongly", expected);
  }
  bd_buffer_free(&ours);
  bd_arena_free(&arena);
}

TEST(any_bytes_become_one_printable_line) {
  static const struct {
    const char *name, *bytes, *shown;
  } cases[] = {
      {"text", "東京 \\ é", "東京 \\ é"},
      {"controls", "\t\033\xc2\x85", "\\u0009\\u001b\\u0085"},
      {"a cut character", "a\xe6\x9d", "a\\xe6\\x9d"},
      {"an overlong ESC", "\xc0\x9b", "\\xc0\\x9b"},
      {"a surrogate", "\xed\xa0\x80", "\\xed\\xa0\\x80"},
  };
  for (size_t i = 0; i < BD_COUNT(cases); i++) {
    const bd_printable_text got = bd_printable(cases[i].bytes);
    if (strcmp(got.text, cases[i].shown) != 0) FAIL("%s: got %s", cases[i].name, got.text);
  }
  char escapes[sizeof(bd_printable_text)] = "";
  memset(escapes, '\033', sizeof escapes - 1);
  assert_int_equal(strlen(bd_printable(escapes).text), (sizeof escapes - 1) / 6 * 6);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(shards_hold_whole_units),
      cmocka_unit_test(every_16_bit_value_returns_and_ties_go_to_even),
      cmocka_unit_test(every_e4m3_value_returns_and_ties_go_to_even),
      cmocka_unit_test(a_quantised_row_keeps_its_peak_and_hides_no_fault),
      cmocka_unit_test(json_keeps_what_python_writes),
      cmocka_unit_test(broken_json_is_refused),
      cmocka_unit_test(numbers_beyond_a_double_read_as_in_python),
      cmocka_unit_test(written_json_reads_back),
      cmocka_unit_test(any_bytes_become_one_printable_line),
      cmocka_unit_test(only_plain_ids_are_packed),
      cmocka_unit_test(ids_are_read_and_written_wherever_a_block_ends),
      cmocka_unit_test(ids_are_written_as_printf_does_and_read_back),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
