#include "text/wordpiece.h"

static bool starts_with(bd_text text, bd_text prefix) {
  return text.size >= prefix.size && memcmp(text.data, prefix.data, prefix.size) == 0;
}

bd_status bd_wordpiece_init(bd_wordpiece *model, bd_arena *arena, const bd_vocabulary *vocabulary,
                            const bd_wordpiece_options *options) {
  const bd_token *const end = vocabulary->tokens + vocabulary->count;
  const bd_text prefix = options->prefix;
  size_t continuations = 0;
  for (const bd_token *token = vocabulary->tokens; token < end; token++)
    continuations += starts_with(token->spelling, prefix);
  model->tokens = vocabulary->ids;
  BD_CHECK(bd_lexicon_init(&model->continuations, arena, continuations));

  for (const bd_token *token = vocabulary->tokens; token < end; token++) {
    const bd_text whole = token->spelling;
    if (starts_with(whole, prefix))
      bd_lexicon_put(&model->continuations, (bd_text){whole.data + prefix.size, whole.size - prefix.size}, token->id);
  }
  model->longest_word = options->longest_word;
  model->unknown = bd_lexicon_get(&model->tokens, options->unknown);
  if (model->unknown >= 0) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "the vocabulary of %zu tokens lacks the unknown token %.*s", vocabulary->count,
                 (int)options->unknown.size, options->unknown.data);
}

static bool has_more_characters(const char *word, size_t size, size_t most) {
  if (size <= most) return false;
  size_t characters = 0;
  for (size_t i = 0; i < size && characters <= most; i++) characters += !bd_utf8_continues(word[i]);
  return characters > most;
}

static bool push_pieces(const bd_wordpiece *model, bd_text text, size_t size, bd_ids *ids, bd_trace *trace) {
  const bd_lexicon *pieces = &model->tokens;
  for (size_t done = 0; done < size; pieces = &model->continuations) {
    const bd_lexicon_slot *piece =
        bd_lexicon_longest(pieces, (bd_text){text.data + done, text.size - done}, size - done);
    if (!piece) return false;
    bd_ids_push(ids, trace, piece->value, (bd_text){text.data + done, piece->size});
    done += piece->size;
  }
  return true;
}

static void encode(const bd_wordpiece *model, bd_text text, size_t size, bd_ids *ids, bd_trace *trace) {
  const int64_t before = ids->count;
  if (!has_more_characters(text.data, size, model->longest_word) && push_pieces(model, text, size, ids, trace)) return;
  ids->count = before;
  bd_ids_push(ids, trace, model->unknown, (bd_text){text.data, size});
}

BD_OWN_COPY void bd_wordpiece_encode(const bd_wordpiece *model, bd_text text, size_t size, bd_ids *ids) {
  encode(model, text, size, ids, NULL);
}

BD_OWN_COPY void bd_wordpiece_trace(const bd_wordpiece *model, bd_text text, size_t size, bd_ids *ids,
                                    bd_trace *trace) {
  encode(model, text, size, ids, trace);
}
