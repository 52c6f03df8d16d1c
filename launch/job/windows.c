/* Sequences that know where their tokens came from: a long text's windows, each within the same frame. */
#include "launch/job/sequence.h"

enum { MOST_WINDOWS = 65536, MOST_ROW_VALUES = 1 << 26, USUAL_OVERLAP_TOKENS = 128 };

typedef struct {
  const bd_draft *draft;
  int count;
} builder;

static void add(builder *b, int32_t id, int32_t type, const bd_span *place) {
  b->draft->ids[b->count] = id;
  b->draft->types[b->count] = type;
  if (b->draft->places) b->draft->places[b->count] = place ? *place : (bd_span){.id = id, .word = -1};
  b->count++;
}

static void add_specials(builder *b, bd_specials specials) {
  for (int i = 0; i < specials.count; i++) add(b, specials.ids[i], specials.types[i], NULL);
}

/* The lead is the prompt or the question. It comes before the text in every window. */
typedef struct {
  const bd_frame *frame;
  const bd_span *lead, *text;
  int64_t lead_count, text_count;
  int32_t text_type;
  bool lead_is_cut;
} parts;

static bd_status add_window(bd_chunk *chunk, int64_t row, const parts *p, bd_range window) {
  bd_draft draft;
  builder b = {.draft = &draft};
  const bd_span *text = p->text + window.begin;
  BD_CHECK(bd_draft_start(chunk, &draft));
  add_specials(&b, p->frame->before);
  for (int64_t i = 0; i < p->lead_count; i++) add(&b, p->lead[i].id, p->frame->first_type, NULL);
  add_specials(&b, p->frame->between);
  for (int64_t i = 0; i < window.count; i++) add(&b, text[i].id, p->text_type, &text[i]);
  add_specials(&b, p->frame->after);
  bd_model_number(&chunk->job->model, draft.ids, b.count, draft.positions);
  const bd_piece piece = {row, .start = window.count ? text[0].start : 0,
                          .end = window.count ? text[window.count - 1].end : 0,
                          .truncated = p->lead_is_cut && !window.begin};
  return bd_draft_commit(chunk, piece, &draft, b.count);
}

static int64_t span_count(const bd_chunk *chunk) { return (int64_t)(chunk->spans.size / sizeof(bd_span)); }

/* A prompt is tokenised with its text, since its last space may belong to the text's first token.
 * Gives how many tokens are the prompt's alone, and makes the others' offsets count within the text. */
static int64_t split_off_prompt(bd_chunk *chunk) {
  const bd_text prompt = chunk->job->model.prompt;
  bd_span *spans = (bd_span *)chunk->spans.data;
  int32_t characters = 0;
  int64_t own = 0;
  for (size_t i = 0; i < prompt.size; i++) characters += (prompt.data[i] & 0xc0) != 0x80;
  while (characters && own < span_count(chunk) && spans[own].end <= characters) own++;
  for (int64_t i = own; i < span_count(chunk); i++) {
    spans[i].start = bd_max(spans[i].start - characters, 0);
    spans[i].end -= characters;
  }
  return own;
}

static bd_status find_parts(bd_chunk *chunk, const bd_row *row, parts *p) {
  const bd_model *model = &chunk->job->model;
  const bd_tokenizer *tokenizer = model->checkpoint->tokenizer;
  const bool is_pair = model->task == BD_ANSWER;
  if (is_pair && !row->pair.data) return bd_fail(BD_ERR_INPUT, "the row has no context");
  bd_text first;
  chunk->spans.size = 0;
  BD_CHECK(bd_model_prompted(&chunk->job->model, row->text, &chunk->prompted, &first));
  BD_CHECK(bd_tokenize_spans(tokenizer, first, &chunk->scratch, &chunk->spans));
  p->lead_count = is_pair ? span_count(chunk) : split_off_prompt(chunk);
  if (is_pair) BD_CHECK(bd_tokenize_spans(tokenizer, row->pair, &chunk->scratch, &chunk->spans));
  if (!bd_buffer_reserve(&chunk->spans, 0)) return bd_fail(BD_ERR_MEMORY, "out of memory for tokens");
  p->lead = (const bd_span *)chunk->spans.data;
  p->text = p->lead + p->lead_count;
  p->text_count = span_count(chunk) - p->lead_count;
  p->frame = bd_tokenizer_frame(tokenizer, is_pair);
  p->text_type = is_pair ? p->frame->second_type : p->frame->first_type;
  return BD_OK;
}

/* A row's results are all held at once. */
static int64_t most_windows(const bd_model *model) {
  const bd_dim *shape = bd_info(&model->graph, model->graph.results[0])->shape;
  const int64_t values = shape[1].size * (shape[0].symbol == BD_TOKENS ? model->max_length : 1);
  return bd_max(bd_min(MOST_WINDOWS, MOST_ROW_VALUES / values), 1);
}

bd_status bd_encode_windows(bd_chunk *chunk, int64_t row) {
  const bd_model *model = &chunk->job->model;
  parts p;
  BD_CHECK(find_parts(chunk, &chunk->rows[row], &p));
  const int64_t space = model->max_length - bd_special_count(p.frame);
  const int64_t most_lead = model->task == BD_ANSWER ? space / 2 : space - 1;
  const int64_t room = space - bd_min(p.lead_count, most_lead);
  const int64_t stride = model->stride ? bd_min(model->stride, room) : room - bd_min(USUAL_OVERLAP_TOKENS, room / 2);
  if (p.text_count - room > (most_windows(model) - 1) * stride)
    return bd_fail(BD_ERR_INPUT, "the text has more than the limit of %d windows; split it, or use a larger --stride",
                   (int)most_windows(model));
  p.lead_is_cut = p.lead_count > most_lead;
  p.lead_count = space - room;
  for (bd_range window = {0};; window.begin += stride) {
    window.count = bd_min(room, p.text_count - window.begin);
    BD_CHECK(add_window(chunk, row, &p, window));
    if (window.begin + window.count == p.text_count) return BD_OK;
  }
}
