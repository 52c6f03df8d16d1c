#include "launch/input/fields.h"

#include <utf8proc.h>

#include "launch/input/bytes.h"
#include "text/unicode.h"

enum { ABSENT = -1, SEVERAL = -2, LISTED_NAMES = 30 };

const char *const bd_token_fields[] = {"input_ids", "token_type_ids", "position_ids", "attention_mask"};

static const char *const usual_text_names[] = {"text",    "content",  "contents", "sentence",
                                               "passage", "document", "body"};

/* The first text of a pair, and its second. */
static const char *const usual_pair_names[][2] = {
    {"question", "context"}, {"query", "document"}, {"query", "passage"}, {"query", "text"},
    {"question", "passage"}, {"text", "text_pair"}, {"text", "pair"},     {"sentence1", "sentence2"}};

static const char *const output_keys[] = {"row",   "id",    "embedding",      "masks",    "input_ids", "start",
                                          "end",   "error", "token_type_ids", "token_id", "indices",   "values",
                                          "label", "score", "scores",         "logits",   "entities",  "answer"};

static bool is_separator(char byte) { return bd_is_space(byte) || byte == '_' || byte == '-'; }

/* The next letter that counts, in lower case; negative at the end. */
static int32_t take_letter(const char **at, const char *end) {
  while (*at < end && is_separator(**at)) ++*at;
  return *at < end ? utf8proc_tolower(bd_utf8_next(at)) : -1;
}

/* "Doc ID" is like "doc_id". */
static bool is_like(bd_text a, bd_text b) {
  if (!bd_utf8_is_valid(a) || !bd_utf8_is_valid(b)) return false;
  for (const char *in_a = a.data, *in_b = b.data;;) {
    const int32_t letter = take_letter(&in_a, a.data + a.size);
    if (letter != take_letter(&in_b, b.data + b.size)) return false;
    if (letter < 0) return true;
  }
}

/* Takes the next name from a list with commas, which may be NULL. */
static bool take_name(const char **list, bd_text *name) {
  while (*list && **list) {
    const char *end = strchrnul(*list, ',');
    *name = bd_trim((bd_text){*list, end - *list});
    *list = *end ? end + 1 : end;
    if (name->size) return true;
  }
  return false;
}

static bool is_usual_text_name(bd_text name) {
  for (size_t i = 0; i < BD_COUNT(usual_text_names); i++)
    if (is_like(name, bd_text_of(usual_text_names[i]))) return true;
  return false;
}

bool bd_is_expected_name(const bd_input_options *options, bd_text name) {
  const char *const names[] = {options->text_field, options->pair_field, options->id_field, "id",
                               bd_token_fields[BD_INPUT_IDS]};
  for (size_t i = 0; i < BD_COUNT(names); i++)
    if (names[i] && is_like(name, bd_text_of(names[i]))) return true;
  bd_text kept;
  for (const char *list = options->keep_fields; take_name(&list, &kept);)
    if (is_like(name, kept)) return true;
  for (size_t i = 0; (options->needs_pair || options->takes_pair) && i < BD_COUNT(usual_pair_names); i++)
    if (is_like(name, bd_text_of(usual_pair_names[i][0])) || is_like(name, bd_text_of(usual_pair_names[i][1])))
      return true;
  return is_usual_text_name(name);
}

static int only(int found, int another) { return found == ABSENT ? another : SEVERAL; }

/* The exact spelling wins. */
static int find(bd_seen_fields seen, const char *name) {
  int exact = ABSENT, alike = ABSENT;
  for (int i = 0; i < seen.count; i++) {
    if (strcmp(seen.fields[i].name, name) == 0) exact = only(exact, i);
    if (is_like(bd_text_of(seen.fields[i].name), bd_text_of(name))) alike = only(alike, i);
  }
  return exact != ABSENT ? exact : alike;
}

bd_status bd_list_fields(bd_seen_fields seen) {
  bool readable = true;
  for (int i = 0; i < bd_min(seen.count, LISTED_NAMES); i++) {
    const bool valid = bd_utf8_is_valid(bd_text_of(seen.fields[i].name));
    bd_set_error("%s%s \"%s\"", bd_error(), i ? "," : ". Its fields are", valid ? seen.fields[i].name : "?");
    readable &= valid;
  }
  if (seen.count > LISTED_NAMES) bd_set_error("%s and %d more", bd_error(), seen.count - LISTED_NAMES);
  return bd_fail(BD_ERR_INPUT, "%s%s", bd_error(), readable ? "" : "; some are not UTF-8, so give --encoding");
}

static bd_used_field use(bd_seen_fields seen, int column, const char *name_if_absent, const char *key) {
  return (bd_used_field){column >= 0 ? seen.fields[column].name : name_if_absent, key, column};
}

/* `option` is NULL for a field that may be absent. */
static bd_status use_named(const char *path, bd_seen_fields seen, const char *option, const char *name, const char *key,
                           bd_used_field *out) {
  const int column = find(seen, name);
  *out = use(seen, column, name, key);
  if (column == SEVERAL)
    bd_set_error("%s has several fields named like \"%s\"; rename one, or give %s exactly", path, name,
                 option ? option : "--id-field");
  else if (column == ABSENT && option && seen.count)
    bd_set_error("%s has no field \"%s\" for %s", path, name, option);
  else
    return BD_OK;
  return bd_list_fields(seen);
}

/* Each rule applies only where those before it found nothing. */
static bd_status find_text(const char *path, bd_seen_fields seen, int id, bd_row_layout *layout) {
  int usual = ABSENT, textual = ABSENT;
  for (int i = 0; i < seen.count; i++) {
    if (i != id && is_usual_text_name(bd_text_of(seen.fields[i].name))) usual = only(usual, i);
    if (i != id && seen.fields[i].holds_text) textual = only(textual, i);
  }
  int column = find(seen, usual_text_names[0]);
  if (column == ABSENT) column = usual;
  const bool tokenised = layout->syntax == BD_ROWS_JSON && find(seen, bd_token_fields[BD_INPUT_IDS]) != ABSENT;
  const bool needs_none = column == ABSENT && (tokenised || !seen.count);
  if (column == ABSENT && !needs_none) column = textual;
  layout->fields[BD_TEXT_FIELD] = use(seen, column, usual_text_names[0], "");
  if (column >= 0 || needs_none) return BD_OK;
  bd_set_error("%s: cannot tell which field is the text; give --text-field", path);
  return bd_list_fields(seen);
}

/* Names whichever of the two texts the options leave open. */
static bd_status name_pair(const char *path, bd_seen_fields seen, bool needed, const char **text, const char **pair) {
  if (*text && *pair) return BD_OK;
  int found = ABSENT;
  for (int i = 0; i < (int)BD_COUNT(usual_pair_names); i++) {
    const char *const *names = usual_pair_names[i];
    const bool first_fits = *text ? is_like(bd_text_of(*text), bd_text_of(names[0])) : find(seen, names[0]) >= 0;
    const bool second_fits = *pair ? is_like(bd_text_of(*pair), bd_text_of(names[1])) : find(seen, names[1]) >= 0;
    if (first_fits && second_fits) found = only(found, i);
  }
  if (found >= 0 && !*text) *text = usual_pair_names[found][0];
  if (found >= 0 && !*pair) *pair = usual_pair_names[found][1];
  const bool is_tokenised = find(seen, bd_token_fields[BD_INPUT_IDS]) >= 0;
  if (*pair || !seen.count || (found == ABSENT && (is_tokenised || !needed))) return BD_OK;
  bd_set_error("%s: cannot tell which two fields are the pair; give --text-field and --pair-field", path);
  return bd_list_fields(seen);
}

static bd_status keep(bd_arena *arena, const char *path, bd_seen_fields seen, bd_text given, bd_row_layout *layout) {
  const char *name, *key;
  if (!bd_utf8_is_valid(given)) return bd_fail(BD_ERR_USAGE, "--keep-fields is not valid UTF-8");
  BD_CHECK(bd_arena_printf(arena, &name, "%.*s", (int)given.size, given.data));
  bool taken = false;
  for (size_t i = 0; i < BD_COUNT(output_keys); i++) taken |= strcmp(name, output_keys[i]) == 0;
  BD_CHECK(bd_arena_printf(arena, &key, "%s%s", taken ? "source_" : "", name));

  bd_used_field field;
  BD_CHECK(use_named(path, seen, "--keep-fields", name, key, &field));
  for (int i = BD_ID_FIELD; i < layout->field_count; i++) {
    const bd_used_field *earlier = &layout->fields[i];
    const bool same_key = strcmp(earlier->key, key) == 0;
    if (strcmp(earlier->name, field.name) == 0 && (same_key || strcmp(earlier->key, name) == 0)) return BD_OK;
    if (same_key) return bd_fail(BD_ERR_USAGE, "--keep-fields would write two fields as \"%s\"", key);
  }
  layout->fields[layout->field_count++] = field;
  return BD_OK;
}

bd_status bd_choose_fields(bd_arena *arena, const char *path, const bd_input_options *options, bd_seen_fields seen,
                           bd_row_layout *layout) {
  const char *kept = options->keep_fields;
  layout->field_count = BD_FIRST_KEPT_FIELD;
  BD_CHECK(BD_NEW(arena, layout->fields, BD_FIRST_KEPT_FIELD + (kept ? bd_count_byte(bd_text_of(kept), ',') + 1 : 0)));
  bd_used_field *text = &layout->fields[BD_TEXT_FIELD], *id = &layout->fields[BD_ID_FIELD];
  BD_CHECK(options->id_field ? use_named(path, seen, "--id-field", options->id_field, "id", id)
                             : use_named(path, seen, NULL, "id", "id", id));
  const char *text_name = options->text_field, *pair_name = options->pair_field;
  bd_used_field *pair = &layout->fields[BD_PAIR_FIELD];
  *pair = (bd_used_field){"", "", ABSENT};
  const bool needs_pair = options->needs_pair || pair_name;
  if (needs_pair || (options->takes_pair && !text_name))
    BD_CHECK(name_pair(path, seen, needs_pair, &text_name, &pair_name));
  if (pair_name) BD_CHECK(use_named(path, seen, "--pair-field", pair_name, "", pair));
  BD_CHECK(text_name ? use_named(path, seen, "--text-field", text_name, "", text)
                     : find_text(path, seen, id->column, layout));
  if (pair_name && strcmp(text->name, pair->name) == 0)
    return bd_fail(BD_ERR_USAGE, "%s: \"%s\" would be both texts of the pair; give --text-field", path, pair->name);
  for (bd_text name; take_name(&kept, &name);) BD_CHECK(keep(arena, path, seen, name, layout));
  return BD_OK;
}
