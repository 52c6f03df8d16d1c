#include "text/load_added.h"

#include <stdio.h>
#include <stdlib.h>

const char *const bd_role_keys[BD_ROLE_COUNT] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                 "pad_token", "cls_token", "mask_token"};

enum { T5_SENTINELS = 100, MOST_SENTINELS = 1 << 16 };

/* A token as a file states it. Until it is added, its id is the stated one, which only sets the order. */
typedef struct {
  bd_added_token token;
  size_t place; /* in the order of reading */
} entry;

typedef struct {
  const bd_tokenizer_files *files;
  const bd_tokenizer_class *class;
  bd_arena *arena;
  bd_text role_contents[BD_ROLE_COUNT];
  bd_buffer entries;
} reader;

static entry *entries(const reader *r) { return (entry *)r->entries.data; }
static size_t entry_count(const reader *r) { return r->entries.size / sizeof(entry); }

static bd_status append(reader *r, bd_added_token token) {
  BD_CHECK(bd_keep_text(r->arena, &token.content));
  const entry added = {token, entry_count(r)};
  bd_buffer_append(&r->entries, &added, sizeof added);
  return bd_buffer_status(&r->entries);
}

static const bd_json *stated_role(const bd_tokenizer_files *files, bd_role role) {
  const bd_json *mapped = bd_json_member(files->special_tokens_map.root, bd_role_keys[role]);
  return mapped ? mapped : bd_json_member(files->config.root, bd_role_keys[role]);
}

/* A token is written as its content, or as an object that has it. NULL for anything else. */
static const bd_json *content_of(const bd_json *token) {
  const bd_json *content = token && token->type == BD_JSON_OBJECT ? bd_json_member(token, "content") : token;
  return content && content->type == BD_JSON_STRING ? content : NULL;
}

bd_status bd_role_read(const bd_tokenizer_files *files, const bd_tokenizer_class *class, bd_role role,
                       bd_text *content) {
  const bd_json *stated = stated_role(files, role);
  if (!stated && class->id == BD_CLASS_GENERIC && role == BD_PAD)
    stated = bd_json_member(bd_json_member(files->tokenizer.root, "padding"), "pad_token");
  const char *fallback = stated ? NULL : class->roles[role];
  *content = content_of(stated) ? content_of(stated)->string : (bd_text){fallback, fallback ? strlen(fallback) : 0};
  if (content->data || !stated || stated->type == BD_JSON_NULL) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s: %s is neither a string nor an object with content",
                 stated == bd_json_member(files->config.root, bd_role_keys[role]) ? "tokenizer_config.json"
                                                                                  : "special_tokens_map.json",
                 bd_role_keys[role]);
}

/* `place` names the token's file or list in errors. */
static bd_status read_token(reader *r, const char *place, const bd_json *stated, bool special, int32_t id) {
  if (!content_of(stated))
    return bd_fail(BD_ERR_MODEL, "%s: a token is neither a string nor an object with content", place);
  bd_settings flags = {place, stated, BD_OK};
  bd_added_token token = {content_of(stated)->string, .id = id};
  if (!special) special = bd_settings_flag(&flags, "special", false);
  for (bd_role role = 0; role < BD_ROLE_COUNT; role++) special |= bd_same_text(token.content, r->role_contents[role]);
  token.normalized = !special && stated->type == BD_JSON_OBJECT;
  bd_settings_update_flag(&flags, "normalized", &token.normalized);
  token.single_word = bd_settings_flag(&flags, "single_word", false);
  token.lstrip = bd_settings_flag(&flags, "lstrip", false);
  token.rstrip = bd_settings_flag(&flags, "rstrip", false);
  BD_CHECK(flags.status);
  return append(r, token);
}

static bd_status read_numbered_token(reader *r, bd_settings *file, const bd_json *stated, const bd_json *number) {
  const int32_t id = bd_settings_as_id(file, "an added token", number);
  BD_CHECK(file->status);
  return read_token(r, file->path, stated, false, id);
}

static bd_status read_tokenizer_json(reader *r) {
  bd_settings file = r->files->tokenizer;
  BD_JSON_EACH (token, bd_settings_get(&file, "added_tokens", BD_JSON_ARRAY))
    BD_CHECK(read_numbered_token(r, &file, token, bd_json_member(token, "id")));
  return file.status;
}

static bd_status read_decoder(reader *r) {
  bd_settings file = r->files->config;
  BD_JSON_EACH (token, bd_settings_get(&file, "added_tokens_decoder", BD_JSON_OBJECT)) {
    char *end;
    const bd_json key = {BD_JSON_NUMBER, .number = strtod(token->key.data, &end)};
    BD_CHECK(read_numbered_token(r, &file, token, *end || !token->key.size ? NULL : &key));
  }
  return file.status;
}

/* The config's special tokens that have no role: a list, or an object that names them. */
static const bd_json *config_extras(const bd_tokenizer_files *files) {
  const bd_json *extras = bd_json_member(files->config.root, "extra_special_tokens");
  return extras ? extras : bd_json_member(files->config.root, "additional_special_tokens");
}

static bool is_list(const bd_json *value) { return value && value->type == BD_JSON_ARRAY; }

static bool list_has(const bd_json *list, bd_text content) {
  BD_JSON_EACH (token, is_list(list) ? list : NULL)
    if (content_of(token) && bd_same_text(content_of(token)->string, content)) return true;
  return false;
}

static bd_status read_added_tokens_json(reader *r) {
  bd_settings file = r->files->added_tokens;
  BD_JSON_EACH (member, file.root) {
    bool special = list_has(config_extras(r->files), member->key) ||
                   list_has(bd_json_member(r->files->special_tokens_map.root, "extra_special_tokens"), member->key);
    for (bd_role role = 0; role < BD_ROLE_COUNT; role++)
      special |= stated_role(r->files, role) && bd_same_text(member->key, r->role_contents[role]);
    const int32_t id = bd_settings_as_id(&file, member->key.data, member);
    BD_CHECK(append(r, (bd_added_token){member->key, id, .normalized = !special}));
  }
  return file.status;
}

static int by_id_then_place(const void *left, const void *right) {
  const entry *a = left, *b = right;
  return a->token.id != b->token.id ? a->token.id - b->token.id : (a->place > b->place) - (a->place < b->place);
}

/* Sorts the entries from `first` on by id, and keeps the last that was read for each. */
static void keep_one_per_id(reader *r, size_t first) {
  const size_t count = entry_count(r);
  if (first == count) return;
  entry *all = entries(r);
  qsort(all + first, count - first, sizeof *all, by_id_then_place);
  size_t kept = first;
  for (size_t i = first; i < count; i++)
    if (i + 1 == count || all[i + 1].token.id != all[i].token.id) {
      all[kept] = (entry){all[i].token, kept};
      kept++;
    }
  r->entries.size = kept * sizeof *all;
}

static bd_status read_numbered_tokens(reader *r) {
  const size_t first = entry_count(r);
  if (bd_json_member(r->files->config.root, "added_tokens_decoder")) {
    BD_CHECK(read_decoder(r));
  } else {
    BD_CHECK(read_added_tokens_json(r));
    BD_CHECK(read_tokenizer_json(r));
  }
  keep_one_per_id(r, first);
  return BD_OK;
}

/* A model's own kind of special token, such as image_token. */
static bool is_custom_role(const bd_json *member) {
  for (bd_role role = 0; role < BD_ROLE_COUNT; role++)
    if (strcmp(member->key.data, bd_role_keys[role]) == 0) return false;
  const size_t suffix = strlen("_token");
  return member->key.size >= suffix && !strcmp(member->key.data + member->key.size - suffix, "_token") &&
         content_of(member);
}

static bd_status read_each(reader *r, const bd_json *tokens, bool special) {
  BD_JSON_EACH (token, tokens) BD_CHECK(read_token(r, tokens->key.data, token, special, 0));
  return BD_OK;
}

static bd_status add_plain(reader *r, const char *content) {
  return append(r, (bd_added_token){.content = {content, strlen(content)}});
}

/* The special tokens that a class adds if no file lists any. */
static bd_status add_class_extras(reader *r) {
  static const char *const unused[] = {"<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"};
  for (size_t i = 0; r->class->id == BD_CLASS_CAMEMBERT && i < BD_COUNT(unused); i++) BD_CHECK(add_plain(r, unused[i]));
  if (r->class->id != BD_CLASS_T5) return BD_OK;
  const bd_json *count = bd_json_member(r->files->config.root, "extra_ids");
  if (count && !bd_is_whole_number(count, 0, MOST_SENTINELS))
    return bd_fail(BD_ERR_MODEL, "%s: extra_ids is not a whole number from 0 to %d", r->files->config.path,
                   MOST_SENTINELS);
  for (int i = 0; i < (count ? count->number : T5_SENTINELS); i++) {
    char sentinel[32];
    snprintf(sentinel, sizeof sentinel, "<extra_id_%d>", i);
    BD_CHECK(add_plain(r, sentinel));
  }
  return BD_OK;
}

static bd_status read_special_tokens(reader *r) {
  const bd_json *config = r->files->config.root, *map = r->files->special_tokens_map.root;
  for (bd_role role = 0; role < BD_ROLE_COUNT; role++) {
    const bd_json *stated = stated_role(r->files, role);
    const bool lstrip = role == BD_MASK && r->class->mask_takes_spaces;
    if (stated && stated->type == BD_JSON_OBJECT)
      BD_CHECK(read_token(r, bd_role_keys[role], stated, true, 0));
    else if (r->role_contents[role].data)
      BD_CHECK(append(r, (bd_added_token){r->role_contents[role], .lstrip = lstrip}));
  }
  BD_JSON_EACH (member, map) {
    if (!is_custom_role(member)) continue;
    const bd_json *rival = bd_json_member(config, member->key.data);
    BD_CHECK(read_token(r, member->key.data, rival && rival->type == BD_JSON_STRING ? rival : member, true, 0));
  }
  BD_JSON_EACH (member, config)
    if (is_custom_role(member) && !bd_json_member(map, member->key.data))
      BD_CHECK(read_token(r, member->key.data, member, true, 0));

  const bd_json *extras = config_extras(r->files), *mapped = bd_json_member(map, "extra_special_tokens");
  BD_CHECK(read_each(r, extras, !is_list(extras)));
  BD_CHECK(read_each(r, mapped, true));
  const bool listed = (extras && extras->type != BD_JSON_OBJECT) || is_list(mapped);
  if (listed) return BD_OK;
  const bd_json *older = bd_json_member(map, "additional_special_tokens");
  return older ? read_each(r, older, true) : add_class_extras(r);
}

/* Whatever id a file states, a token has the vocabulary's, or else the next free one. Of the entries that have the
 * same content the last sets the flags, but a special token does not override a numbered one. */
static bd_status assign_ids(reader *r, size_t numbered, const bd_vocabulary *vocabulary,
                            int32_t role_ids[BD_ROLE_COUNT]) {
  entry *all = entries(r);
  bd_lexicon first_places;
  BD_CHECK(bd_lexicon_init(&first_places, r->arena, entry_count(r)));
  int32_t next_id = vocabulary->next_id;
  for (size_t i = 0; i < entry_count(r); i++) {
    bd_added_token *token = &all[i].token;
    const int32_t first = bd_lexicon_get(&first_places, token->content);
    if (first >= 0) {
      token->id = all[first].token.id;
      if (i < numbered || (size_t)first >= numbered) all[first].token = *token;
      token->id = -1;
    } else if (token->content.size) {
      bd_lexicon_put(&first_places, token->content, i);
      token->id = bd_lexicon_get(&vocabulary->ids, token->content);
      if (token->id < 0) token->id = next_id++;
    } else {
      token->id = -1;
    }
  }
  for (bd_role role = 0; role < BD_ROLE_COUNT; role++) {
    const int32_t place = r->role_contents[role].data ? bd_lexicon_get(&first_places, r->role_contents[role]) : -1;
    role_ids[role] = place < 0 ? -1 : all[place].token.id;
  }
  return BD_OK;
}

bd_status bd_added_read(const bd_tokenizer_files *files, const bd_tokenizer_class *class,
                        const bd_vocabulary *vocabulary, bd_arena *arena, bd_added_list *list,
                        int32_t role_ids[BD_ROLE_COUNT]) {
  bd_status status = BD_OK;
  reader r = {files, class, .arena = arena};
  for (bd_role role = 0; role < BD_ROLE_COUNT; role++) BD_TRY(bd_role_read(files, class, role, &r.role_contents[role]));
  if (class->id == BD_CLASS_GENERIC) BD_TRY(read_tokenizer_json(&r));
  BD_TRY(read_numbered_tokens(&r));
  const size_t numbered = entry_count(&r);
  BD_TRY(read_special_tokens(&r));
  if (class->id == BD_CLASS_QWEN2) /* which adds its special tokens again, with no flags */
    for (entry *e = entries(&r) + numbered; e < entries(&r) + entry_count(&r); e++)
      e->token = (bd_added_token){.content = e->token.content};
  BD_TRY(assign_ids(&r, class->id == BD_CLASS_QWEN2 ? 0 : numbered, vocabulary, role_ids));
  keep_one_per_id(&r, 0);

  *list = (bd_added_list){0};
  BD_TRY(BD_NEW(arena, list->tokens, entry_count(&r)));
  for (size_t i = 0; i < entry_count(&r); i++)
    if (entries(&r)[i].token.id >= 0) list->tokens[list->count++] = entries(&r)[i].token;
done:
  bd_buffer_free(&r.entries);
  return status;
}
