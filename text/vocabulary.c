#include "text/vocabulary.h"

#include <math.h>

bd_status bd_keep_text(bd_arena *arena, bd_text *text) {
  char *copy;
  BD_CHECK(BD_NEW(arena, copy, text->size + 1));
  text->data = text->size ? memcpy(copy, text->data, text->size) : copy;
  return BD_OK;
}

static bd_status index_tokens(bd_vocabulary *vocabulary, bd_arena *arena) {
  BD_CHECK(bd_lexicon_init(&vocabulary->ids, arena, vocabulary->count));
  for (bd_token *token = vocabulary->tokens; token < vocabulary->tokens + vocabulary->count; token++) {
    BD_CHECK(bd_keep_text(arena, &token->spelling));
    bd_lexicon_put(&vocabulary->ids, token->spelling, token->id);
  }
  vocabulary->next_id = vocabulary->count;
  return BD_OK;
}

/* Where the reference keeps a map, a spelling that repeats loses its earlier ids. */
static bd_status index_as_map(bd_vocabulary *vocabulary, bd_arena *arena) {
  BD_CHECK(index_tokens(vocabulary, arena));
  if (vocabulary->ids.count == vocabulary->count) return BD_OK;
  bd_token *kept = vocabulary->tokens;
  for (const bd_token *token = kept; token < vocabulary->tokens + vocabulary->count; token++)
    if (bd_lexicon_get(&vocabulary->ids, token->spelling) == token->id) *kept++ = *token;
  vocabulary->count = kept - vocabulary->tokens;
  vocabulary->next_id = vocabulary->ids.count;
  return BD_OK;
}

bd_status bd_vocabulary_from_lines(bd_vocabulary *vocabulary, bd_arena *arena, bd_text lines) {
  if (bd_utf8_check(lines) != BD_OK) return BD_ERR_MODEL;
  size_t most_lines = 1;
  for (size_t i = 0; i < lines.size; i++) most_lines += lines.data[i] == '\n';
  BD_CHECK(BD_NEW(arena, vocabulary->tokens, most_lines));
  for (size_t at = 0; at < lines.size; vocabulary->count++) {
    const char *newline = memchr(lines.data + at, '\n', lines.size - at);
    const bd_text line = {lines.data + at, (newline ? (size_t)(newline - lines.data) : lines.size) - at};
    vocabulary->tokens[vocabulary->count] =
        (bd_token){{line.data, bd_skip_spaces_back(line, line.size)}, vocabulary->count};
    at += line.size + 1;
  }
  return index_as_map(vocabulary, arena);
}

bd_status bd_vocabulary_from_object(bd_vocabulary *vocabulary, bd_arena *arena, bd_settings *model) {
  const bd_json *object = bd_settings_require(model, "vocab", BD_JSON_OBJECT);
  BD_CHECK(BD_NEW(arena, vocabulary->tokens, object->count));
  BD_JSON_EACH (member, object)
    vocabulary->tokens[vocabulary->count++] =
        (bd_token){member->key, bd_settings_as_id(model, member->key.data, member)};
  BD_CHECK(model->status);
  return index_as_map(vocabulary, arena);
}

static bool is_scored_token(const bd_json *pair) {
  if (pair->type != BD_JSON_ARRAY || pair->count != 2) return false;
  const bd_json *score = pair->first->next;
  return pair->first->type == BD_JSON_STRING && score->type == BD_JSON_NUMBER && isfinite(score->number);
}

/* Rust's JSON parser divides a decimal's digits by a power of ten, and so rounds twice. The last bit decides ties. */
static double rounded_twice(const bd_json *number) {
  enum { MOST_DIGITS = 19 };
  const bd_text text = number->source;
  uint64_t digits = 0;
  double scale = 0;
  int count = 0;
  for (size_t i = text.data[0] == '-'; i < text.size; i++) {
    if (text.data[i] == '.') {
      scale = 1;
      continue;
    }
    if (text.data[i] < '0' || text.data[i] > '9' || ++count > MOST_DIGITS) return number->number;
    digits = 10 * digits + (text.data[i] - '0');
    scale *= 10;
  }
  return scale ? copysign((double)digits / scale, number->number) : number->number;
}

bd_status bd_vocabulary_from_scored_list(bd_vocabulary *vocabulary, bd_arena *arena, bd_settings *model, bool as_rust,
                                         double **scores) {
  const bd_json *list = bd_settings_require(model, "vocab", BD_JSON_ARRAY);
  BD_CHECK(BD_NEW(arena, vocabulary->tokens, list->count));
  BD_CHECK(BD_NEW(arena, *scores, list->count));
  BD_JSON_EACH (pair, list) {
    const int32_t id = vocabulary->count++;
    if (!is_scored_token(pair)) bd_settings_fail(model, "entry %d of vocab is not a token and its score", id);
    BD_CHECK(model->status);
    vocabulary->tokens[id] = (bd_token){pair->first->string, id};
    (*scores)[id] = as_rust ? rounded_twice(pair->first->next) : pair->first->next->number;
  }
  BD_CHECK(model->status);
  return index_tokens(vocabulary, arena);
}
