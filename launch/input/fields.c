#include "launch/input/fields.h"

#include "launch/input/bytes.h"
#include "launch/input/field_messages.h"
#include "text/unicode.h"

const char *const bd_token_fields[] = {"input_ids", "token_type_ids", "position_ids", "attention_mask"};

static const char *const usual_text_names[] = {"text",    "content",  "contents", "sentence",
                                               "passage", "document", "body"};

/* The first text of a pair, and its second. */
static const char *const usual_pair_names[][2] = {
    {"question", "context"}, {"query", "document"}, {"query", "passage"}, {"query", "text"},
    {"question", "passage"}, {"text", "text_pair"}, {"text", "pair"},     {"sentence1", "sentence2"}};

/* Beside any text, these may be the other half of a pair. */
static const char *const usual_partner_names[] = {"question", "query", "premise", "hypothesis"};

static const char *const output_keys[] = {
    "row",   "id",    "embedding", "masks",  "input_ids", "start",  "end",       "error",    "token_type_ids", "values",
    "label", "score", "scores",    "logits", "entities",  "answer", "truncated", "token_id", "indices"};

static bool is_usual_text_name(const char *name) {
  for (size_t i = 0; i < BD_COUNT(usual_text_names); i++)
    if (bd_are_alike(name, usual_text_names[i])) return true;
  return false;
}

static int most_kept_names(const bd_input_options *options) {
  return options->keep_fields ? bd_count_byte(bd_text_of(options->keep_fields), ',') + 1 : 0;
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

static void expect(bd_names *expected, const char *const *names, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (names[i]) bd_names_add(expected, bd_text_of(names[i]), 0);
}

bd_status bd_expected_names(bd_arena *arena, const bd_input_options *options, bd_names *out) {
  const char *const single[] = {options->text_field, options->pair_field, options->id_field, "id",
                                bd_token_fields[BD_INPUT_IDS]};
  const size_t pairs = options->needs_pair || options->takes_pair ? BD_COUNT(usual_pair_names) : 0;
  const int fixed = BD_COUNT(single) + BD_COUNT(usual_text_names) + 2 * pairs;
  BD_CHECK(bd_names_start(arena, BD_ALIKE_NAMES, fixed + options->joined_count + most_kept_names(options), out));
  expect(out, single, BD_COUNT(single));
  expect(out, usual_text_names, BD_COUNT(usual_text_names));
  expect(out, options->joined_fields, options->joined_count);
  for (size_t i = 0; i < pairs; i++) expect(out, usual_pair_names[i], 2);
  const char *list = options->keep_fields;
  for (bd_text name; take_name(&list, &name);) bd_names_add(out, name, 0);
  bd_names_sort(out);
  return BD_OK;
}

typedef struct {
  bd_arena *arena;
  const char *path;
  const bd_input_options *options;
  bd_seen_fields seen;
  bd_names exact, alike; /* of the seen fields */
  bd_row_layout *layout;
} chooser;

static bd_status index_seen(const chooser *c, bd_name_match match, bd_names *out) {
  BD_CHECK(bd_names_start(c->arena, match, c->seen.count, out));
  for (int i = 0; i < c->seen.count; i++) bd_names_add(out, bd_text_of(c->seen.fields[i].name), i);
  bd_names_sort(out);
  return BD_OK;
}

static int only(int found, int another) { return found == BD_ABSENT ? another : BD_SEVERAL; }

/* The exact spelling wins. */
static int find(const chooser *c, const char *name) {
  const int exact = bd_names_only(&c->exact, bd_text_of(name));
  return exact != BD_ABSENT ? exact : bd_names_only(&c->alike, bd_text_of(name));
}

static bd_used_field use(const chooser *c, int column, const char *name_if_absent, const char *key) {
  return (bd_used_field){column >= 0 ? c->seen.fields[column].name : name_if_absent, key, column};
}

/* `option` is NULL for a field that may be absent. */
static bd_status use_named(const chooser *c, const char *option, const char *name, const char *key,
                           bd_used_field *out) {
  const int column = find(c, name);
  *out = use(c, column, name, key);
  if (column == BD_SEVERAL)
    bd_set_error("%s has several fields named like \"%s\"; rename one, or give %s exactly", c->path, name,
                 option ? option : "--id-field");
  else if (column == BD_ABSENT && option && c->seen.count)
    bd_set_error("%s has no field \"%s\" for %s", c->path, name, option);
  else
    return BD_OK;
  return bd_list_fields(c->seen);
}

/* The field that has a text's usual name, or BD_ABSENT, or BD_SEVERAL. */
static int find_usual_text(const chooser *c) {
  int column = find(c, usual_text_names[0]);
  if (column != BD_ABSENT) return column;
  for (int i = 0; i < c->seen.count; i++)
    if (i != c->layout->fields[BD_ID_FIELD].column && is_usual_text_name(c->seen.fields[i].name))
      column = only(column, i);
  return column;
}

/* Each rule applies only where those before it found nothing. */
static bd_status find_text(const chooser *c) {
  bd_row_layout *layout = c->layout;
  int column = find_usual_text(c);
  const bool tokenised = layout->syntax == BD_ROWS_JSON && find(c, bd_token_fields[BD_INPUT_IDS]) != BD_ABSENT;
  const bool needs_none = column == BD_ABSENT && (tokenised || !c->seen.count);
  if (column == BD_ABSENT && !needs_none)
    for (int i = 0; i < c->seen.count; i++)
      if (i != layout->fields[BD_ID_FIELD].column && c->seen.fields[i].holds_text) column = only(column, i);
  layout->fields[BD_TEXT_FIELD] = use(c, column, usual_text_names[0], "");
  if (column >= 0 || needs_none) return BD_OK;
  bd_set_error("%s: cannot tell which field is the text; give --text-field", c->path);
  return bd_list_fields(c->seen);
}

static bool fits(const chooser *c, const char *given, const char *usual) {
  return given ? bd_are_alike(given, usual) : find(c, usual) >= 0;
}

static bd_status ask_text_or_pair(const chooser *c, const char *text, const char *pair) {
  bd_set_error(
      "%s: a row may be one text, or the pair of \"%s\" and \"%s\"; give --text-field, and for a pair also "
      "--pair-field",
      c->path, text, pair);
  return bd_list_fields(c->seen);
}

static bd_status check_text_is_alone(const chooser *c) {
  const int text = find_usual_text(c);
  for (size_t i = 0; i < BD_COUNT(usual_partner_names) && text >= 0; i++)
    if (find(c, usual_partner_names[i]) != BD_ABSENT)
      return ask_text_or_pair(c, usual_partner_names[i], c->seen.fields[text].name);
  return BD_OK;
}

/* Names whichever of the two texts the options leave open. */
static bd_status name_pair(const chooser *c, bool needed, const char **text, const char **pair) {
  if (*text && *pair) return BD_OK;
  int found = BD_ABSENT;
  for (int i = 0; i < (int)BD_COUNT(usual_pair_names) && !c->options->joined_count; i++)
    if (fits(c, *text, usual_pair_names[i][0]) && fits(c, *pair, usual_pair_names[i][1])) found = only(found, i);
  if (found >= 0 && !*text) *text = usual_pair_names[found][0];
  if (found >= 0 && !*pair) *pair = usual_pair_names[found][1];
  /* Only "text_pair" is sure to be a second text. A "query" beside a "text" may be how the text was collected. */
  if (!needed && *pair && strcmp(*pair, "text_pair") != 0 && find_usual_text(c) != BD_ABSENT)
    return ask_text_or_pair(c, *text, *pair);
  if (!needed && found == BD_ABSENT) BD_CHECK(check_text_is_alone(c));
  const bool is_tokenised = find(c, bd_token_fields[BD_INPUT_IDS]) >= 0;
  if (*pair || !c->seen.count || (found == BD_ABSENT && (is_tokenised || !needed))) return BD_OK;
  bd_set_error("%s: cannot tell which two fields are the pair; give --text-field and --pair-field", c->path);
  return bd_list_fields(c->seen);
}

static bd_status choose_texts(const chooser *c) {
  const bd_input_options *options = c->options;
  const char *text_name = options->text_field, *pair_name = options->pair_field;
  bd_used_field *fields = c->layout->fields;
  fields[BD_PAIR_FIELD] = (bd_used_field){"", "", BD_ABSENT};
  const bool needs_pair = options->needs_pair || pair_name;
  if (needs_pair || (options->takes_pair && !text_name)) BD_CHECK(name_pair(c, needs_pair, &text_name, &pair_name));
  if (pair_name) BD_CHECK(use_named(c, "--pair-field", pair_name, "", &fields[BD_PAIR_FIELD]));
  BD_CHECK(text_name ? use_named(c, "--text-field", text_name, "", &fields[BD_TEXT_FIELD]) : find_text(c));
  for (int i = 0; i < options->joined_count; i++)
    BD_CHECK(use_named(c, "--text-field", options->joined_fields[i], "", &fields[c->layout->field_count++]));
  return BD_OK;
}

/* Each text has a field of its own, and token ids are a whole row. */
static bd_status check_texts(const chooser *c) {
  const bd_used_field *fields = c->layout->fields;
  const bool has_several = *fields[BD_PAIR_FIELD].name || c->options->joined_count;
  for (int i = 0; has_several && i < c->layout->field_count; i++) {
    if (*fields[i].key) continue;
    if (strcmp(fields[i].name, bd_token_fields[BD_INPUT_IDS]) == 0)
      return bd_fail(BD_ERR_USAGE, "%s: input_ids cannot be joined or paired with a text", c->path);
    for (int earlier = 0; earlier < i; earlier++) {
      if (*fields[earlier].key || strcmp(fields[earlier].name, fields[i].name) != 0) continue;
      if (i == BD_PAIR_FIELD || earlier == BD_PAIR_FIELD)
        return bd_fail(BD_ERR_USAGE, "%s: \"%s\" would be both texts of the pair; give --text-field", c->path,
                       fields[i].name);
      return bd_fail(BD_ERR_USAGE, "--text-field names \"%s\" twice", fields[i].name);
    }
  }
  return BD_OK;
}

static bd_status keep(const chooser *c, bd_text given) {
  const char *name, *key;
  if (!bd_utf8_is_valid(given)) return bd_fail(BD_ERR_USAGE, "--keep-fields is not valid UTF-8");
  BD_CHECK(bd_arena_printf(c->arena, &name, "%.*s", (int)given.size, given.data));
  bool taken = false;
  for (size_t i = 0; i < BD_COUNT(output_keys); i++) taken |= strcmp(name, output_keys[i]) == 0;
  BD_CHECK(bd_arena_printf(c->arena, &key, "%s%s", taken ? "source_" : "", name));

  bd_row_layout *layout = c->layout;
  bd_used_field field;
  BD_CHECK(use_named(c, "--keep-fields", name, key, &field));
  const bd_used_field *id = &layout->fields[BD_ID_FIELD];
  if (strcmp(name, id->key) != 0 || strcmp(field.name, id->name) != 0) layout->fields[layout->field_count++] = field;
  return BD_OK;
}

/* A field that is named twice is written once. */
static bd_status choose_kept(const chooser *c) {
  bd_row_layout *layout = c->layout;
  const char *list = c->options->keep_fields;
  for (bd_text name; take_name(&list, &name);) BD_CHECK(keep(c, name));

  const int count = layout->field_count - BD_FIRST_KEPT_FIELD;
  bd_used_field *named;
  bd_names keys;
  BD_CHECK(BD_NEW(c->arena, named, count));
  memcpy(named, layout->fields + BD_FIRST_KEPT_FIELD, count * sizeof *named);
  BD_CHECK(bd_names_start(c->arena, BD_EXACT_NAMES, count, &keys));
  for (int i = 0; i < count; i++) bd_names_add(&keys, bd_text_of(named[i].key), i);
  bd_names_sort(&keys);
  layout->field_count = BD_FIRST_KEPT_FIELD;
  for (int i = 0; i < count; i++) {
    const int first = bd_names_first(&keys, bd_text_of(named[i].key));
    if (first == i) layout->fields[layout->field_count++] = named[i];
    if (strcmp(named[first].name, named[i].name) != 0)
      return bd_fail(BD_ERR_USAGE, "--keep-fields would write two fields as \"%s\"", named[i].key);
  }
  return BD_OK;
}

bd_status bd_choose_fields(bd_arena *arena, const char *path, const bd_input_options *options, bd_seen_fields seen,
                           bd_row_layout *layout) {
  chooser c = {arena, path, options, seen, .layout = layout};
  BD_CHECK(index_seen(&c, BD_EXACT_NAMES, &c.exact));
  BD_CHECK(index_seen(&c, BD_ALIKE_NAMES, &c.alike));
  layout->field_count = BD_FIRST_KEPT_FIELD;
  BD_CHECK(BD_NEW(arena, layout->fields, BD_FIRST_KEPT_FIELD + most_kept_names(options) + options->joined_count));
  bd_used_field *id = &layout->fields[BD_ID_FIELD];
  BD_CHECK(options->id_field ? use_named(&c, "--id-field", options->id_field, "id", id)
                             : use_named(&c, NULL, "id", "id", id));
  BD_CHECK(choose_kept(&c));
  BD_CHECK(choose_texts(&c));
  return check_texts(&c);
}

bool bd_reads_token_ids(const bd_input_options *options, const bd_row_layout *layout) {
  const bd_used_field *text = &layout->fields[BD_TEXT_FIELD];
  return options->text_field ? strcmp(text->name, bd_token_fields[BD_INPUT_IDS]) == 0 : text->column < 0;
}

bd_status bd_find_used_fields(bd_arena *arena, const bd_input_options *options, bd_seen_fields seen,
                              const bd_row_layout *layout, bool **used) {
  BD_CHECK(BD_NEW(arena, *used, seen.count));
  for (int i = 0; i < layout->field_count; i++)
    if (layout->fields[i].column >= 0) (*used)[layout->fields[i].column] = true;
  if (!bd_reads_token_ids(options, layout)) return BD_OK;
  for (int i = 0; i < seen.count; i++)
    for (int token = 0; token < BD_TOKEN_FIELD_COUNT; token++)
      (*used)[i] |= strcmp(seen.fields[i].name, bd_token_fields[token]) == 0;
  return BD_OK;
}
