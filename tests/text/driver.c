/* tokenizer_driver FOLDER LIMIT [lower] [spans | pairs | decode] [time] < texts > ids
 * Each text comes after its size, a uint32. The output is int32: the tokenizer's size, mask id and leading count, then
 *   for each text, whether it was cut, its count and its ids;
 *   with `spans`, its count and each token's id, start, end and word;
 *   with `pairs`, for each two texts, whether they were cut, the count, the ids and the types;
 *   with `decode`, a line of JSON for each token of the vocabulary.
 * With `time` it prints the best of several passes instead. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "text/tokenizer.h"

enum { TIMED_PASSES = 15 };

typedef struct {
  bd_tokenizer *tokenizer;
  bd_buffer input, scratch, spans;
  size_t read; /* bytes of the input */
  int32_t *ids, *types;
  int limit;
  bool lower, with_spans, pairs, decode, timed;
} driver;

static bd_status read_input(bd_buffer *input) {
  char block[1 << 16];
  for (size_t size; (size = fread(block, 1, sizeof block, stdin));) bd_buffer_append(input, block, size);
  return bd_buffer_status(input);
}

static bd_text next_text(driver *d) {
  uint32_t size;
  memcpy(&size, d->input.data + d->read, sizeof size);
  d->read += sizeof size + size;
  return (bd_text){d->input.data + d->read - size, size};
}

static bd_status write_ids(driver *d, bd_text text, FILE *out, int *count) {
  bool truncated;
  BD_CHECK(d->pairs ? bd_tokenize_pair(d->tokenizer, text, next_text(d), &d->scratch, d->ids, d->types, d->limit, count,
                                       &truncated)
                    : bd_tokenize(d->tokenizer, text, &d->scratch, d->ids, d->limit, count, &truncated));
  if (!out) return BD_OK;
  fwrite((int32_t[]){truncated, *count}, sizeof(int32_t), 2, out);
  fwrite(d->ids, sizeof(int32_t), *count, out);
  if (d->pairs) fwrite(d->types, sizeof(int32_t), *count, out);
  return BD_OK;
}

static bd_status write_spans(driver *d, bd_text text, FILE *out, int *count) {
  d->spans.size = 0;
  BD_CHECK(bd_tokenize_spans(d->tokenizer, text, &d->scratch, &d->spans));
  *count = d->spans.size / sizeof(bd_span);
  if (!out) return BD_OK;
  fwrite(count, sizeof *count, 1, out);
  if (*count) fwrite(d->spans.data, sizeof(bd_span), *count, out);
  return BD_OK;
}

/* `out` may be NULL. */
static bd_status tokenize_all(driver *d, FILE *out, int64_t *tokens) {
  *tokens = 0;
  for (d->read = 0; d->read < d->input.size;) {
    int count;
    BD_CHECK((d->with_spans ? write_spans : write_ids)(d, next_text(d), out, &count));
    *tokens += count;
  }
  return BD_OK;
}

static bd_status print_tokens(driver *d) {
  bd_buffer lines = {0};
  for (int32_t id = 0; id < bd_tokenizer_size(d->tokenizer); id++) {
    d->scratch.size = 0;
    bd_tokenizer_decode_token(d->tokenizer, id, &d->scratch);
    bd_json_append_string(&lines, (bd_text){d->scratch.data, d->scratch.size});
    bd_buffer_append(&lines, "\n", 1);
  }
  const bd_status status = bd_buffer_status(&lines);
  if (lines.size) fwrite(lines.data, 1, lines.size, stdout);
  bd_buffer_free(&lines);
  return status;
}

static bd_status print_times(driver *d, double open_seconds) {
  int64_t tokens;
  double best = INFINITY;
  for (int pass = 0; pass < TIMED_PASSES; pass++) {
    const double start = bd_now();
    BD_CHECK(tokenize_all(d, NULL, &tokens));
    best = fmin(best, bd_now() - start);
  }
  printf("{\"open_seconds\": %g, \"seconds\": %g, \"tokens\": %lld}\n", open_seconds, best, (long long)tokens);
  return BD_OK;
}

static bd_status run(driver *d, const char *folder) {
  BD_CHECK(read_input(&d->input));
  const double start = bd_now();
  BD_CHECK(bd_tokenizer_open(folder, &d->tokenizer));
  if (d->timed) return print_times(d, bd_now() - start);
  if (d->lower) bd_tokenizer_force_lower_case(d->tokenizer);
  const int32_t facts[] = {bd_tokenizer_size(d->tokenizer), bd_tokenizer_mask_id(d->tokenizer),
                           bd_tokenizer_frame(d->tokenizer, false)->before.count};
  fwrite(facts, sizeof facts, 1, stdout);
  if (d->decode) return print_tokens(d);
  int64_t tokens;
  return tokenize_all(d, stdout, &tokens);
}

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  driver d = {.limit = (int)strtol(argv[2], NULL, 10)};
  for (int i = 3; i < argc; i++) {
    d.lower |= strcmp(argv[i], "lower") == 0;
    d.with_spans |= strcmp(argv[i], "spans") == 0;
    d.pairs |= strcmp(argv[i], "pairs") == 0;
    d.decode |= strcmp(argv[i], "decode") == 0;
    d.timed |= strcmp(argv[i], "time") == 0;
  }
  d.ids = malloc(d.limit * sizeof *d.ids);
  d.types = malloc(d.limit * sizeof *d.types);
  const bd_status status = d.ids && d.types ? run(&d, argv[1]) : bd_fail(BD_ERR_MEMORY, "out of memory");
  if (status != BD_OK) fprintf(stderr, "%s\n", bd_error());
  bd_tokenizer_close(d.tokenizer);
  bd_buffer_free(&d.input);
  bd_buffer_free(&d.scratch);
  bd_buffer_free(&d.spans);
  free(d.ids);
  free(d.types);
  return status != BD_OK;
}
