/* tag and answer, whose results are stretches of a text. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/random.h"
#include "launch/tasks/tasks.h"
#include "text/unicode.h"

enum { LONGEST_ANSWER_TOKENS = 15, CANDIDATES_PER_WINDOW = 12 };

typedef struct {
  float score;
  int32_t start, end;
} stretch;

/* A place in a UTF-8 text, in both characters and bytes. */
typedef struct {
  bd_text text;
  int32_t character;
  size_t byte;
} place;

static size_t move_to(place *p, int32_t character) {
  if (character < p->character) *p = (place){.text = p->text};
  for (; p->character < character && p->byte < p->text.size; p->character++)
    for (p->byte++; p->byte < p->text.size && (p->text.data[p->byte] & 0xc0) == 0x80;) p->byte++;
  return p->byte;
}

/* "text","start":0,"end":4,"score":0.9 */
static void append_span(bd_buffer *line, place *p, stretch span) {
  const size_t first = move_to(p, span.start), end = move_to(p, bd_max(span.start, span.end));
  bd_json_append_string(line, (bd_text){p->text.data + first, end - first});
  bd_buffer_printf(line, ",\"start\":%d,\"end\":%d,\"score\":", span.start, span.end);
  bd_json_append_float(line, span.score);
}

typedef struct {
  const char *label, *kind; /* "B-PER" and "PER" */
  float score;
} tag;

static tag best_tag(const bd_model *model, const bd_outcome *outcome, int token) {
  float *scores = outcome->values + token * outcome->width;
  bd_score(BD_SOFTMAX, scores, outcome->width, 1);
  int best = 0;
  for (int label = 1; label < outcome->width; label++) best = scores[label] > scores[best] ? label : best;
  const char *label = model->checkpoint->config.label_names[best];
  const bool has_prefix = (label[0] == 'B' || label[0] == 'I') && label[1] == '-';
  return (tag){label, has_prefix ? label + 2 : label, scores[best]};
}

typedef struct {
  const char *name;
  stretch span;
  size_t order;
} entity;

/* Tokens of one kind. */
typedef struct {
  tag first;
  stretch span; /* its score is the tokens' sum */
  int tokens;
} run;

static void close_run(run *r, bd_buffer *entities) {
  if (!r->tokens) return;
  const char *dash = strchr(r->first.label, '-');
  entity found = {dash ? dash + 1 : r->first.label, r->span, entities->size};
  found.span.score /= r->tokens;
  if (strcmp(found.name, "O") != 0) bd_buffer_append(entities, &found, sizeof found);
  *r = (run){0};
}

/* As transformers' "simple" strategy: a run of tokens of one kind is an entity, and "B-" starts a new one. */
void bd_find_entities(const bd_model *model, const bd_outcome *window, bd_buffer *entities) {
  run r = {0};
  for (int token = 0; token < window->length; token++) {
    const bd_span *at = &window->places[token];
    if (at->word < 0) continue;
    const tag t = best_tag(model, window, token);
    if (r.tokens && (strcmp(t.kind, r.first.kind) != 0 || strncmp(t.label, "B-", 2) == 0)) close_run(&r, entities);
    if (!r.tokens) r = (run){.first = t, .span.start = at->start};
    r.tokens++;
    r.span.end = at->end;
    r.span.score += t.score;
  }
  close_run(&r, entities);
}

static int by_place(const void *left, const void *right) {
  const entity *a = left, *b = right;
  if (a->span.start != b->span.start) return a->span.start - b->span.start;
  return (a->order > b->order) - (a->order < b->order);
}

static bool outdoes(stretch a, stretch b) {
  const int32_t lead = (a.end - a.start) - (b.end - b.start);
  return lead > 0 || (lead == 0 && a.score > b.score);
}

/* As the pipeline: of two that overlap, the longer stays, since a window's edge may have cut the other. */
void bd_merge_entities(bd_buffer *entities) {
  entity *all = (entity *)entities->data, *last = all;
  const size_t count = entities->size / sizeof *all;
  if (!count) return;
  qsort(all, count, sizeof *all, by_place);
  for (const entity *next = all + 1; next < all + count; next++) {
    if (next->span.start >= last->span.end)
      *++last = *next;
    else if (outdoes(next->span, last->span))
      *last = *next;
  }
  entities->size = (last + 1 - all) * sizeof *all;
}

void bd_format_entities(bd_buffer *line, const bd_buffer *entities, bd_text text) {
  const entity *all = (const entity *)entities->data;
  place p = {.text = text};
  BD_APPEND(line, ",\"entities\":[");
  for (size_t i = 0; i < entities->size / sizeof *all; i++) {
    bd_buffer_printf(line, "%s{\"label\":", i ? "," : "");
    bd_json_append_string(line, (bd_text){all[i].name, strlen(all[i].name)});
    BD_APPEND(line, ",\"text\":");
    append_span(line, &p, all[i].span);
    BD_APPEND(line, "}");
  }
  BD_APPEND(line, "]");
}

typedef struct {
  stretch span;
  uint64_t wording; /* a hash of its text in lower case */
  size_t order;
} candidate;

/* The softmax runs over the context and the first token, which is how a model says that there is no answer here. */
void bd_find_answers(const bd_outcome *window, bd_buffer *candidates) {
  const bd_span *places = window->places;
  float(*scores)[2] = (float(*)[2])window->values;
  for (int token = 1; token < window->length; token++)
    if (places[token].word < 0) scores[token][0] = scores[token][1] = -INFINITY;
  for (int side = 0; side < 2; side++) bd_score(BD_SOFTMAX, window->values + side, window->length, 2);

  stretch best[CANDIDATES_PER_WINDOW + 1] = {0}; /* in tokens, from the top */
  for (int start = 0; start < window->length; start++) {
    if (places[start].word < 0) continue;
    for (int end = start; end < bd_min(start + LONGEST_ANSWER_TOKENS, window->length) && places[end].word >= 0; end++) {
      const stretch span = {scores[start][0] * scores[end][1], start, end};
      int at = CANDIDATES_PER_WINDOW;
      for (; at > 0 && span.score > best[at - 1].score; at--) best[at] = best[at - 1];
      best[at] = span;
    }
  }
  for (const stretch *span = best; span < best + CANDIDATES_PER_WINDOW && span->score > 0; span++) {
    int first = span->start, last = span->end; /* An answer is whole words. */
    while (first > 0 && places[first - 1].word == places[span->start].word) first--;
    while (last + 1 < window->length && places[last + 1].word == places[span->end].word) last++;
    const candidate found = {{span->score, places[first].start, places[last].end}, .order = candidates->size};
    bd_buffer_append(candidates, &found, sizeof found);
  }
}

static int by_start(const void *a, const void *b) {
  return ((const candidate *)a)->span.start - ((const candidate *)b)->span.start;
}

static int by_wording(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  return a->wording != b->wording ? (a->wording < b->wording ? -1 : 1) : (a->order > b->order) - (a->order < b->order);
}

static void hash_wordings(candidate *all, size_t count, bd_text context) {
  place p = {.text = context};
  qsort(all, count, sizeof *all, by_start);
  for (candidate *c = all; c < all + count; c++) {
    const char *next = context.data + move_to(&p, c->span.start);
    for (int32_t i = c->span.start; i < c->span.end && next < context.data + context.size; i++)
      c->wording = bd_random_bits(c->wording, utf8proc_tolower(bd_utf8_next(&next)));
  }
}

/* Candidates with the same wording add up, and the one that was found first stands for them. */
void bd_format_answer(bd_buffer *line, bd_buffer *candidates, bd_text context) {
  candidate *all = (candidate *)candidates->data;
  const size_t count = candidates->size / sizeof *all;
  stretch best = {0}, merged = {0};
  if (count) hash_wordings(all, count, context);
  if (count) qsort(all, count, sizeof *all, by_wording);
  for (size_t i = 0; i < count; i++) {
    if (i && all[i].wording == all[i - 1].wording) {
      merged.score += all[i].span.score;
    } else {
      merged = all[i].span;
    }
    if (merged.score > best.score) best = merged;
  }
  BD_APPEND(line, ",\"answer\":");
  append_span(line, &(place){.text = context}, best);
}
