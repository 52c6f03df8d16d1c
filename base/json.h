/* JSON as a tree in an arena, parsed by simdjson; and writers for scalars. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

BD_BEGIN_C

enum { BD_JSON_MAX_DEPTH = 200, BD_JSON_SCAN_BYTES = 64 };

typedef enum {
  BD_JSON_NULL,
  BD_JSON_BOOL,
  BD_JSON_NUMBER, /* of any size; NaN and Infinity too, since Python writes them */
  BD_JSON_STRING,
  BD_JSON_BROKEN_STRING, /* has a lone surrogate or an unknown escape: an error only for whoever needs it */
  BD_JSON_ARRAY,
  BD_JSON_OBJECT,
} bd_json_type;

typedef struct bd_json {
  bd_json_type type;
  bool boolean;
  double number;
  bd_text key;    /* within an object; unescaped, and followed by NUL */
  bd_text string; /* unescaped, and followed by NUL */
  bd_text source; /* a scalar exactly as it was written */
  size_t count;   /* of an array's or object's children */
  const struct bd_json *first, *next;
  const int32_t *ids; /* in place of the children, from bd_json_parse_packed */
} bd_json;

/* Visits the children of `parent`, which may be NULL. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `child` is declared here. */
#define BD_JSON_EACH(child, parent) for (const bd_json *child = bd_json_first(parent); (child); (child) = (child)->next)

static inline const bd_json *bd_json_first(const bd_json *parent) { return parent ? parent->first : NULL; }

/* Fails with BD_ERR_INPUT and a reason that names no place: the caller adds it. Safe on several threads. */
bd_status bd_json_parse(bd_arena *arena, bd_text text, const bd_json **root);

/* As bd_json_parse, but an array that bd_json_scan_ids accepts has `ids` and no children. */
bd_status bd_json_parse_packed(bd_arena *arena, bd_text text, const bd_json **root);

typedef enum {
  BD_JSON_DROP,    /* its syntax is checked all the same */
  BD_JSON_OUTLINE, /* its key, type and count; a string is not read, so none is broken */
  BD_JSON_WHOLE,
} bd_json_detail;

typedef struct {
  bd_json_detail (*detail_of)(void *context, bd_text key);
  void *context;
} bd_json_filter;

/* As bd_json_parse_packed, with as much of each member of the root as the filter asks for. A tree takes many times the
 * memory of its text. If the root is an array, it is an outline. */
bd_status bd_json_parse_filtered(bd_arena *arena, bd_text text, bd_json_filter filter, const bd_json **root);

/* Reads the array that opens at `list`, if it has only numbers of up to seven plain digits, each but the last followed
 * by "," or ", ". Gives their count, or else 0. BD_JSON_SCAN_BYTES readable bytes must follow the first "]". */
size_t bd_json_scan_ids(const char *list, int32_t *ids);

#define BD_JSON_COMMENT_ERROR "not valid JSON: it has a comment, which JSON does not allow"

/* As JavaScript or a shell writes one. */
bool bd_json_opens_comment(bd_text text);

/* Errors name the file. */
bd_status bd_json_read(bd_arena *arena, const char *path, const bd_json **root);

/* The last member with this key, as in Python. NULL if there is none, or if `object` is NULL or no object. */
const bd_json *bd_json_member(const bd_json *object, const char *key);

/* "a string", "null" and so on, for messages. */
const char *bd_json_type_name(bd_json_type type);

/* `text` is UTF-8. */
void bd_json_append_string(bd_buffer *buffer, bd_text text);

void bd_json_append_integer(bd_buffer *buffer, int64_t value);

/* An array, with its brackets. It is fastest with numbers from 0 to 10^8 - 1. */
void bd_json_append_ids(bd_buffer *buffer, const int32_t *ids, size_t count);

/* The shortest decimal that reads back as `value`, which is finite. */
void bd_json_append_float(bd_buffer *buffer, float value);

BD_END_C
