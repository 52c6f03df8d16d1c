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
  tag first;
  stretch span; /* its score is the tokens' sum */
  int tokens;
} entity;

static void close_entity(bd_buffer *line, place *p, entity *e) {
  const char *dash = e->tokens ? strchr(e->first.label, '-') : NULL, *name = dash ? dash + 1 : e->first.label;
  if (e->tokens && strcmp(name, "O") != 0) {
    bd_buffer_printf(line, "%s{\"label\":", !line->failed && line->data[line->size - 1] == '[' ? "" : ",");
    bd_json_append_string(line, (bd_text){name, strlen(name)});
    BD_APPEND(line, ",\"text\":");
    e->span.score /= e->tokens;
    append_span(line, p, e->span);
    BD_APPEND(line, "}");
  }
  *e = (entity){0};
}

/* As transformers' "simple" strategy: a run of tokens of one kind is an entity, and "B-" starts a new one. */
void bd_format_entities(bd_buffer *line, const bd_model *model, const bd_outcome *outcome, bd_text text) {
  place p = {.text = text};
  entity e = {0};
  BD_APPEND(line, ",\"entities\":[");
  for (int token = 0; token < outcome->length; token++) {
    const bd_span *at = &outcome->places[token];
    if (at->word < 0) continue;
    const tag t = best_tag(model, outcome, token);
    if (e.tokens && (strcmp(t.kind, e.first.kind) != 0 || strncmp(t.label, "B-", 2) == 0)) close_entity(line, &p, &e);
    if (!e.tokens++) e.first = t, e.span.start = at->start;
    e.span.end = at->end;
    e.span.score += t.score;
  }
  close_entity(line, &p, &e);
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
